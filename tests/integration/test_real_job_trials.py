"""The entrypoint with someone's real job: what it runs, where it writes, and what it leaves."""

import json
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from fms_perf.judge.rules.unused import unused_packages
from tests.commands import STANDIN, start
from tests.entry import Node, eventually, script
from tests.integration.test_entrypoint_gpus import LAUNCHER, NVML

SHOW = """
import json, os, sys, time
json.dump({"argv": sys.argv[1:], "env": dict(os.environ)}, open("seen.new", "w"))
os.rename("seen.new", "seen.json")
time.sleep(float(os.environ.get("NAP", 0)))
"""


def seen(folder):
    return json.loads((folder / "seen.json").read_text())


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume/run/checkpoint-9").mkdir(parents=True)
    yield tmp_path / "volume"
    assert sorted(path.name for path in (tmp_path / "volume").rglob("*")) == ["checkpoint-9", "run"]


def test_a_config_that_the_pod_names_is_trained_as_it_is(tmp_path, volume):
    (tmp_path / "rows.jsonl").write_text('{"output": "x"}\n')
    config = {"model_name_or_path": "org/real", "training_data_path": str(tmp_path / "rows.jsonl"), "bf16": True}
    harmful = {"output_dir": f"{volume}/run", "save_model_dir": f"{volume}/final", "push_to_hub": True}
    (tmp_path / "job.json").write_text(json.dumps(config | harmful | {"resume_from_checkpoint": "true"}))
    env = {"FMS_PERF_LAUNCHER": script(tmp_path, LAUNCHER)[1], "SFT_TRAINER_CONFIG_JSON_PATH": tmp_path / "job.json"}
    measured = Node(tmp_path, {"trainer": "fms", "args": {"max_steps": 9}}, env=env).wait()
    used = seen(tmp_path)["config"]
    assert used.items() >= (config | harmful | {"max_steps": 9}).items()
    assert not used.keys() & {"save_strategy", "learning_rate", "optim"}
    assert (measured.ran["model"], measured.ran["data"]) == ("org/real", config["training_data_path"])


def test_a_jobs_shell_script_runs_once_as_written_with_its_variables_and_without_its_trackers(tmp_path):
    flags = "--output_dir out --rank=$RANK --resume --nodes $(PET_NNODES) --name '{model}'"
    env = {"RANK": "$(PET_NODE_RANK)", "WANDB_MODE": "online", "MLFLOW_RUN_ID": "real"}
    command = ["sh", "-c", f"python {script(tmp_path, SHOW)[1]} {flags}"]
    Node(tmp_path, {"origin": "Job/real", "command": command, "env": env, "gpus": 2}).wait()
    argv, env = seen(tmp_path).values()
    assert argv == ["--output_dir", "out", "--rank=0", "--resume", "--nodes", "1", "--name", "{model}"]
    assert (env["WANDB_MODE"], env["MLFLOW_TRACKING_URI"][:5], "MLFLOW_RUN_ID" in env) == ("disabled", "file:", False)


def test_our_trainers_folder_goes_when_it_is_stopped_with_what_a_killed_one_left(tmp_path, volume):
    left = volume / ".fms-perf-0123456789ab"
    (left / "output").mkdir(parents=True)
    os.utime(left, (0, 0))
    env = {"FMS_PERF_LAUNCHER": script(tmp_path, SHOW)[1], "NAP": 60}
    node = Node(
        tmp_path, {"trainer": "fms", "args": {"output_dir": f"{volume}/run", "save_model_dir": "real"}}, env=env
    )
    eventually((tmp_path / "seen.json").exists)
    [output] = volume.glob(".fms-perf-*/output")
    config = json.loads(Path(seen(tmp_path)["env"]["SFT_TRAINER_CONFIG_JSON_PATH"]).read_text())
    assert config["save_model_dir"] == f"{output}/final"
    node.process.terminate()
    node.wait()


def test_a_carried_file_is_used_only_where_the_trial_has_none(tmp_path):
    (tmp_path / "own.txt").write_text("the image's")
    files = {
        "t.py": "import pytest, sys; print(*(open(name).read() for name in sys.argv[1:]))",
        "../a.txt": "A",
        "own.txt": "B",
        "pytest/__init__.py": "raise SystemExit('a checkout hid the installed package')",
    }
    node = Node(tmp_path, {"command": ["python", "t.py", "../a.txt", "own.txt"], "files": files})
    measured = node.wait()
    assert "A the image's" in node.text and "own-file" in [note.kind for note in measured.notes]
    assert (measured.ran["trainer"], measured.ran["files"]) == ("python t.py", "t.py, ../a.txt")


@pytest.mark.parametrize(
    ("major", "flash", "expected"),
    [
        (9, True, {}),
        (9, False, {"use_flash_attn": False}),
        (7, True, {"use_flash_attn": False, "torch_dtype": "float32", "fp16": True}),
    ],
)
def test_on_a_gpu_the_model_is_large_and_the_images_defaults_stand_where_they_can(tmp_path, major, flash, expected):

    capability = (
        f"int nvmlDeviceGetCudaComputeCapability(long gpu, int *major, int *minor) {{ *major = {major}; return 0; }}"
    )
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libnvidia-ml.so.1"]
    subprocess.run(build, input=NVML + capability, text=True, check=True)
    (tmp_path / ("flash_attn-2.8.3.dist-info" if flash else "other")).mkdir()
    env = {"LD_LIBRARY_PATH": tmp_path, "CUDA_VISIBLE_DEVICES": None, "PYTHONPATH": tmp_path}
    measured = Node(tmp_path, {"trainer": "fms"}, env=env | {"FMS_PERF_LAUNCHER": script(tmp_path, LAUNCHER)[1]}).wait()
    config, rows, _ = seen(tmp_path).values()
    assert {key: config[key] for key in config.keys() & {"use_flash_attn", "torch_dtype", "fp16", "optim"}} == expected
    assert "hidden size 3072" in measured.ran["model"] and sum(len(row["output"].split()) for row in rows) > 1200 * len(
        rows
    )


def test_a_compared_package_that_nothing_imports_is_not_cleared(tmp_path):
    def side(version, imports):
        site = tmp_path / version / "site"
        for name in "used", "unused":
            (site / f"{name}-{version}.dist-info").mkdir(parents=True)
            (site / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
            (site / f"{name}-{version}.dist-info/RECORD").write_text(f"{name}.py,,4\n")
            (site / f"{name}.py").write_text("pass")
        workload = {"command": ["python", "-c", imports]}
        return [Node(site.parent, workload, env={"PYTHONPATH": site}, compared=["unused", "used"]).wait()]

    finding = unused_packages(side("1", "pass"), side("2", "import used"))
    assert "No trial imported unused," in finding.message


def stored(folder):
    return list(folder.glob("fms-perf-results/*/*/trials/*.json"))


@pytest.mark.parametrize("place", ["beside the script", "editable install"])
def test_a_run_does_not_resume_after_a_module_has_changed(tmp_path, place):

    for folder in "code", "library", "work":
        (tmp_path / folder).mkdir()
    venv.create(tmp_path / "env")
    [site] = tmp_path.glob("env/lib/python*/site-packages")
    (site / "editable.pth").write_text(str(tmp_path / "library"))
    module = tmp_path / ("code" if place == "beside the script" else "library") / "model.py"
    module.write_text("")
    (tmp_path / "code/train.py").write_text(f"__import__('model'); exec(open({STANDIN.split()[1]!r}).read())")
    arguments = "compare-images", "../env", "../env", "--command=python ../code/train.py", "--set=decision.steps=40"

    def interrupted():
        before = len(stored(tmp_path / "work"))
        process = start(tmp_path / "work", *arguments)
        eventually(lambda: len(stored(tmp_path / "work")) > before)
        process.terminate()
        return process.communicate()[1]

    interrupted()
    assert "Resuming" in interrupted()
    module.write_text("# edited")
    assert not list(tmp_path.glob("work/*/*/*/result.json")) and "Resuming" not in interrupted()


def test_kill_9_leaves_no_token_in_a_temporary_folder(tmp_path):
    def holders():
        return [path for path in temporary.rglob("*") if path.is_file() and b"made-up" in path.read_bytes()]

    def started():
        (tmp_path / "seen.json").unlink(missing_ok=True)
        process = start(tmp_path, *arguments, env={"TMPDIR": str(temporary), "NAP": "60"})
        eventually((tmp_path / "seen.json").exists)
        return process, int(seen(tmp_path)["env"]["PARENT"])

    (temporary := tmp_path / "tmp").mkdir()
    text = "import os; os.environ['PARENT'] = str(os.getppid())" + SHOW
    tokens = "--set=env.HF_TOKEN=made-up-1", "--set=args.hub_token=made-up-2"
    arguments = (
        "compare-images",
        sys.executable,
        sys.executable,
        f"--command=python {script(tmp_path, text)[1]}",
        *tokens,
    )
    process, entrypoint = started()
    assert not any(b"made-up-1" in path.read_bytes() for path in holders())
    os.kill(entrypoint, signal.SIGSTOP)  # stopped, so that it cannot tidy up when its parent goes
    process.kill()
    process.wait()
    os.kill(entrypoint, signal.SIGKILL)
    process.communicate()
    eventually(lambda: not list(temporary.iterdir()))

    process, _ = started()
    process.kill()
    process.communicate()
    eventually(lambda: not list(temporary.iterdir()))
