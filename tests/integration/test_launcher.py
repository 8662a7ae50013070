"""When a trial may do without the launcher of fms-hf-tuning's images."""

from pathlib import Path

import pytest

from tests.entry import STANDIN, Node

LAUNCHER = """
import os, subprocess, sys, threading, time
print("the launcher ran", flush=True)
time.sleep(0.2)
os.environ["ACCELERATE_MIXED_PRECISION"] = "bf16"
{also}
subprocess.call([sys.executable, "-m", "tuning.sft_trainer"])
"""


def trial(folder, also="", **settings):
    (folder / "tuning").mkdir(parents=True)
    source = (
        Path(STANDIN[1])
        .read_text()
        .replace("\nDEFAULTS", "\nprint(os.environ['ACCELERATE_MIXED_PRECISION'])\nDEFAULTS")
    )
    (folder / "tuning" / "sft_trainer.py").write_text(source)
    (folder / "launcher.py").write_text(LAUNCHER.format(also=also))
    env = {"PYTHONPATH": folder, "FMS_PERF_LAUNCHER": folder / "launcher.py"}
    node = Node(folder, {"trainer": "fms"}, env=env, steps=20, **settings)
    return node.ok(), node.text


def test_its_variables_and_its_time_stand_in_for_it(tmp_path):
    first, log = trial(tmp_path / "first")
    assert "the launcher ran" in log
    assert (first.handover.variables, first.handover.seconds > 0.15) == ({"ACCELERATE_MIXED_PRECISION": "bf16"}, True)

    later, log = trial(tmp_path / "later", handover=first.handover.model_dump())
    assert "the launcher ran" not in log and "bf16\n" in log
    assert (later.handover, later.phases["launcher"]) == (first.handover, first.handover.seconds)


@pytest.mark.parametrize(
    "also",
    [
        "os.environ['HF_TOKEN'] = 'hf_private'",
        "del os.environ['OMP_NUM_THREADS']",
        "os.nice(1)",
        "os.chdir('/')",
        "subprocess.Popen(['sleep', '60'])",
        "threading.Thread(target=lambda: sum(iter(int, 1)) if time.sleep(0.1) is None else 0, daemon=True).start()",
        "open(os.environ['SFT_TRAINER_CONFIG_JSON_PATH'], 'a').write(' ')",
    ],
    ids=["a secret", "a removed variable", "priority", "folder", "a process", "a busy thread", "the config"],
)
def test_one_that_does_anything_else_has_no_stand_in(tmp_path, also):
    measured, log = trial(tmp_path, also)
    assert measured.handover is None and "hf_private" not in log


def test_a_stored_variable_that_was_blanked_is_not_set(tmp_path):
    _, log = trial(tmp_path, handover={"variables": {"ACCELERATE_MIXED_PRECISION": "***"}, "seconds": 1})
    assert "the launcher ran" in log
