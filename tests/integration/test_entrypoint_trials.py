"""The entrypoint and the probe, around the stand-in trainer."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fms_perf import logs
from tests.entry import ENTRYPOINT, STANDIN, Node, eventually, script
from tests.harmful import free_port

PATCHED_STANDIN = f"import sys; sys.path.insert(0, {str(Path(STANDIN[1]).parent)!r})\nimport train\n"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"
STRAY = """
import os, subprocess, sys, time
stray = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"], start_new_session=sys.argv[1] == "new")
with open("pids.new", "w") as file:
    print(os.getpid(), stray.pid, file=file)
os.rename("pids.new", "pids")
time.sleep(100)
"""


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state) and not state.startswith("Z")


def test_a_trial_stops_at_its_steps_and_leaves_a_complete_record(tmp_path):
    node = Node(tmp_path, {"gpus": 2, "args": {"memory": 50}}, env={"NODE_NAME": "n7"})
    measured = node.ok()
    assert (measured.probed, measured.steps, measured.planned_steps) == (True, 5, 1000)
    assert [rank.rank for rank in measured.ranks] == [0, 1]
    for rank in measured.ranks:
        assert (rank.tokens, rank.padded_tokens, rank.loss) == ([100] * 5, [125] * 5, [2.0] * 5)
        assert all(0.01 <= part <= whole for part, whole in zip(rank.compute_seconds, rank.seconds, strict=True))
        assert rank.began < rank.ended[0] < rank.ended[-1]
        assert min(rank.host_memory) > 50 * 2**20 < rank.peak_host_memory
        assert (rank.gpu_memory, rank.peak_gpu_memory) == ([], None)
    assert (measured.environment.node, measured.environment.gpu, measured.gpu) == ("n7", None, [])
    assert measured.packages["pytest"] == pytest.__version__
    assert set(measured.phases) == {"dataset", "imports", "model", "setup"}
    assert measured.arguments["memory"] == "50"
    kinds = [record["kind"] for record in node.records()]
    assert (kinds[0], kinds.count("done"), kinds[-1]) == ("start", 1, "exit")
    assert [record["n"] for record in node.records()] == list(range(1, len(kinds) + 1))
    assert list(node.work.iterdir()) == []


def test_it_runs_on_python_3_9(tmp_path):
    candidates = [*Path.home().glob(".pyenv/versions/3.9*/bin/python"), *filter(None, [shutil.which("python3.9")])]
    if not candidates:
        pytest.skip("this machine has no Python 3.9")
    workload = {"gpus": 2, "args": {"data": "{dataset}"}, "dataset": {"rows": 10}}
    assert Node(tmp_path, workload, python=candidates[0], profile=["steps"]).ok().environment.python.startswith("3.9.")
    modules = [".".join(file.relative_to(ENTRYPOINT).with_suffix("").parts) for file in ENTRYPOINT.glob("*/**/*.py")]
    modules = set(modules) - {"fmsperf.trainer.feed", "fmsperf.confinement.patches"}  # need torch, or a trial
    subprocess.run([candidates[0], "-B", "-c", f"import {', '.join(modules)}"], cwd=ENTRYPOINT, check=True)


def test_the_entrypoint_does_not_need_the_package():
    sources = [file.read_text() for file in ENTRYPOINT.rglob("*.py")]
    assert not any("import fms_perf" in source or "from fms_perf" in source for source in sources)


def test_a_full_run_leaves_its_output_folder_alone_and_reports_its_results(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "all_results.json").write_text('{"stale": 1}')
    measured = Node(
        tmp_path, {"args": {"steps": 7, "output_dir": "old"}}, env={"FMS_PERF_ALLOW": None}, steps=None
    ).ok()
    assert (measured.steps, measured.metrics["train_loss"], "stale" in measured.metrics) == (7, 2.0, False)
    assert (tmp_path / "old" / "all_results.json").read_text() == '{"stale": 1}'


def test_a_command_without_a_trainer_gets_its_flags_and_data_and_says_so(tmp_path):
    text = """
import json, os, sys
print(sys.argv[3:], os.environ["GREETING"])
rows = len(open(sys.argv[1]).readlines())
json.dump({"rows": rows, "name": "x"}, open(sys.argv[2] + "/all_results.json", "w"))
"""
    workload = {
        "command": [*script(tmp_path, text), "{dataset}", "{output_dir}"],
        "args": {"a": True, "b": None, "c": [1, "$(x) y"], "d": {"k": 1}, "e": "{unknown}"},
        "env": {"GREETING": "seed {seed}"},
        "dataset": {"rows": 100, "replication": 9},
    }
    node = Node(tmp_path, workload, env={"DATASET_REPLICATION": "1.15"})
    measured = node.ok()
    assert (measured.metrics, measured.probed) == ({"rows": 115}, False)
    assert [note.kind for note in measured.notes] == ["no-probe"]
    flags = ["--a", "true", "--b", "--c", "1", "$(x) y", "--d", '{"k": 1}', "--e", "{unknown}"]
    assert f"{flags} seed 42" in node.text


def test_a_launcher_is_started_once_and_its_redirection_loses_no_record(tmp_path):
    one = f"WORLD_SIZE=$PET_NPROC_PER_NODE python {STANDIN[1]} >/dev/null 2>&1"
    measured = Node(tmp_path, {"gpus": 2, "command": ["sh", "-c", f"RANK=0 {one} & RANK=1 {one}; wait"]}).ok()
    assert ([len(rank.seconds) for rank in measured.ranks], measured.notes) == ([5, 5], [])


@pytest.mark.parametrize(
    ("workload", "kind"),
    [({"args": {"resume": 900}}, "resumed"), ({"gpus": 2, "command": ["env", *STANDIN]}, "process-count")],
)
def test_notes(tmp_path, workload, kind):
    assert [note.kind for note in Node(tmp_path, workload).ok().notes] == [kind]


@pytest.mark.parametrize(
    ("workload", "env", "outcome", "evidence"),
    [
        ({"args": {"fail": OUT_OF_MEMORY}}, {}, "gpu-oom", "2 GiB"),
        ({"args": {"loss": "nan"}}, {}, "diverged", ""),
        ({"command": ["no-such-program"]}, {}, "invalid-config", "no-such-program"),
        ({}, {"DATASET_REPLICATION": "0"}, "invalid-config", "DATASET_REPLICATION is '0'"),
        ({}, {"DATASET_REPLICATION": "nan"}, "invalid-config", "DATASET_REPLICATION is 'nan'"),
        ({"trainer": "fms", "dataset": {"source": "gone.jsonl"}}, {}, "invalid-config", "gone.jsonl"),
        ({"trainer": "fms", "args": {"num_train_epochs": "two"}}, {}, "invalid-config", "num_train_epochs"),
        ({"nodes": 2}, {}, "invalid-config", "PET_NODE_RANK"),
    ],
)
def test_failures_get_their_cause(tmp_path, workload, env, outcome, evidence):
    node = Node(tmp_path, workload, env=env)
    measured = node.wait()
    assert measured.outcome == outcome
    assert evidence in measured.evidence
    assert "Traceback" not in node.text
    assert node.records()[-1]["code"] == node.process.returncode


def test_a_failed_trial_keeps_its_steps_and_memory(tmp_path):
    (rank,) = Node(tmp_path, {"args": {"fail": "boom", "fail_at": 3}}).wait().ranks
    assert len(rank.seconds) == 2
    assert rank.peak_host_memory


def test_a_killed_rank_ends_the_trial(tmp_path):
    node = Node(tmp_path, {"args": {"fail": "bye", "code": -9}})
    assert node.wait().outcome != "ok"
    assert node.process.returncode == 137


def test_a_command_that_fails_after_training_has_failed(tmp_path):
    command = script(tmp_path, PATCHED_STANDIN + "train.main()\nraise ValueError('evaluation')")
    assert Node(tmp_path, {"command": command, "args": {"steps": 3}}, steps=None).wait().outcome != "ok"


def test_readings_that_fail_cost_only_themselves(tmp_path):
    text = "train.SET.loss = object()\ntrain.Tensor = lambda *size: 'no tensor'\ntrain.main()"
    measured = Node(tmp_path, {"command": script(tmp_path, PATCHED_STANDIN + text), "gpus": 2}).ok()
    assert [(len(rank.seconds), rank.tokens, rank.loss) for rank in measured.ranks] == [(5, [], [])] * 2
    assert {note.kind for note in measured.notes} == {"probe-error"}


def test_an_error_in_the_probe_is_reported_as_ours(tmp_path):
    command = script(tmp_path, PATCHED_STANDIN + "del train.Trainer.add_callback\ntrain.main()")
    measured = Node(tmp_path, {"command": command, "args": {"steps": 8}}).ok()
    assert (measured.probed, measured.metrics["train_loss"]) == (False, 2.0)
    assert measured.probe_error


def test_the_images_pythonpath_and_sitecustomize_stay(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.CUSTOM = 'theirs'")
    command = script(tmp_path, PATCHED_STANDIN + "assert CUSTOM == 'theirs'\ntrain.main()")
    workload = {"command": command, "env": {"PYTHONPATH": "/the/users/own"}}
    assert Node(tmp_path, workload, env={"PYTHONPATH": tmp_path}).ok().probed


@pytest.mark.parametrize("planned", [1000, 6])
def test_the_gate_holds_all_ranks_and_the_load_lasts_until_sigterm(tmp_path, planned):
    node = Node(tmp_path, {"gpus": 2, "args": {"steps": planned}}, gate=2)
    node.until("waiting")
    assert sorted(record["step"] for record in node.records("step")) == [1, 1, 2, 2]
    release = time.time() + 1
    node.gate.write_text(str(release))
    node.until("done")
    time.sleep(0.3)
    assert node.process.poll() is None
    node.process.terminate()
    for rank in node.ok().ranks:
        assert len(rank.seconds) == 5
        assert rank.ended[1] < release - 0.9
        assert rank.ended[2] - rank.seconds[2] > release - 0.005
    assert len(node.records("waiting")) == len(node.records("done")) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
def test_sigterm_stops_every_descendant(tmp_path):
    node = Node(tmp_path, {"command": [*script(tmp_path, STRAY), "new"]}, env={"FMS_PERF_HOLD": 600})
    eventually((tmp_path / "pids").exists)
    node.process.terminate()
    assert node.process.wait(60) == node.records()[-1]["code"] == 143
    assert not any(map(running, (tmp_path / "pids").read_text().split()))


def test_ranks_do_not_outlive_a_killed_entrypoint(tmp_path):
    command = script(tmp_path, PATCHED_STANDIN + "print(train.os.getpid(), file=open('pid', 'w'))\ntrain.main()")
    node = Node(tmp_path, {"command": ["sh", "-c", " ".join(command) + "; true"]}, gate=1)
    node.until("waiting")
    node.process.kill()
    node.process.wait()
    eventually(lambda: not running(int((tmp_path / "pid").read_text())))


def test_it_stops_when_its_parent_is_gone(tmp_path):
    node = Node(tmp_path, {"args": {"step": 100}}, env={"FMS_PERF_PARENT": os.getppid()})
    assert node.process.wait(60) == 143


def test_a_failed_trial_is_held_with_its_files(tmp_path):
    node = Node(tmp_path, {"args": {"fail": "boom", "code": 7}}, env={"FMS_PERF_HOLD": 600})
    node.until("exit")
    time.sleep(0.2)
    assert (node.process.poll(), len(list(node.work.glob("*/settings.json")))) == (None, 1)
    node.process.send_signal(signal.SIGTERM)
    assert node.process.wait(60) == 7
    assert len(node.records("exit")) == 1


def test_a_hold_ends_by_itself(tmp_path):
    node = Node(tmp_path, {"args": {"fail": "boom", "code": 7}}, env={"FMS_PERF_HOLD": 1})
    assert node.process.wait(60) == 7 and "Held for debugging" in node.text


def test_the_logs_of_two_nodes_are_one_trial(tmp_path):
    job = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": free_port(), "RANK": 9, "WORLD_SIZE": 9}
    nodes = [Node(tmp_path / str(n), {"gpus": 2, "nodes": 2}, env=job | {"PET_NODE_RANK": n}) for n in range(2)]
    assert [node.process.wait(60) for node in nodes] == [0, 0]
    measured = logs.read([node.log for node in nodes])
    assert (measured.outcome, [rank.rank for rank in measured.ranks]) == ("ok", [0, 1, 2, 3])
    assert logs.read([nodes[0].log]).outcome == "incomplete"


def test_an_error_of_the_probe_that_reaches_the_program_is_ours_too(tmp_path):
    text = "from fmsperf.probe import trainer\ndel trainer.TrainerAdapter._batch\ntrain.main()"
    measured = Node(tmp_path, {"command": script(tmp_path, PATCHED_STANDIN + text)}).wait()
    assert "_batch" in measured.probe_error


def test_a_patch_that_cannot_attach_is_reported_and_one_that_protects_ends_the_trial(tmp_path):
    (tmp_path / "transformers").mkdir()
    (tmp_path / "transformers/trainer.py").write_text("class Trainer: pass")
    node = Node(tmp_path, {"command": script(tmp_path, "import transformers.trainer\nprint('went' + ' on')")})
    measured = node.wait()
    assert measured.attached["confinement.resuming:never_resume"] is False
    assert measured.probe_error and "went on" not in node.text


def test_no_record_lands_inside_a_line_of_the_programs(tmp_path):
    text = "print('begun', end='', flush=True)\n"
    text += "train.spend = lambda _: print('.', end='', flush=True)\ntrain.main()"
    node = Node(tmp_path, {"command": script(tmp_path, PATCHED_STANDIN + text)})
    assert node.ok().steps == 5 and "begun......" in node.text
