"""The engine, the store and the local backend, through the command line, on the stand-in trainer."""

import json
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

import fms_perf as package
from tests.commands import ROOT, fms_perf, standins, start


def stored(folder):
    return sorted(folder.glob("fms-perf-results/*/*/trials/*.json"))


def wait_for(condition):
    deadline = time.time() + 60
    while not condition():
        assert time.time() < deadline
        time.sleep(0.02)


def running(marker):
    def mentions(path):
        try:
            return marker.encode() in path.read_bytes()
        except OSError:
            return False

    return [path for path in Path("/proc").glob("[0-9]*/environ") if mentions(path)]


def test_a_regression_is_stored_and_shown_again(tmp_path):
    done = fms_perf(tmp_path, *standins("-o=json", step=0.04, memory=60))
    result = json.loads(done.stdout)
    [comparison] = result["comparisons"]
    assert (done.returncode, result["verdict"]) == (1, "regression")
    assert comparison["metrics"]["step_time"]["change"] > 1 and comparison["metrics"]["host_memory"]["change"] > 1
    trials = package.load(tmp_path / "fms-perf-results")
    assert len(trials[trials.stage == ""]) == 2 * comparison["pairs"]
    assert trials.device_seconds.sum() == pytest.approx(result["device_seconds"])

    again = fms_perf(tmp_path, "report", "-o", "json")
    assert (again.returncode, json.loads(again.stdout)) == (1, result)
    assert fms_perf(tmp_path, "report", result["run"], "-o", "html").stdout.startswith("<!doctype html>")
    assert "regression" in fms_perf(tmp_path, "history", "benchmark").stdout
    assert fms_perf(tmp_path, "report", "another").returncode == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_running_and_resumes_and_a_finished_one_starts_afresh(tmp_path, stop):
    arguments = standins("--max-runs=2", "--set=decision.profile=never", step=0.03)
    marker = f"MARK={tmp_path}"
    process = start(tmp_path, *arguments, env={"MARK": str(tmp_path)})
    wait_for(lambda: stored(tmp_path) and len(running(marker)) > 2)
    process.send_signal(stop)
    _, stderr = process.communicate()
    assert stop == signal.SIGKILL or (process.returncode == 130 and "resumes" in stderr)
    wait_for(lambda: not running(marker))
    before = {path: path.read_bytes() for path in stored(tmp_path)}
    assert all(json.loads(text)["outcome"] == "ok" for text in before.values())
    assert "no result" in fms_perf(tmp_path, "report").stderr

    assert "Resuming" in fms_perf(tmp_path, *arguments).stderr
    assert len(stored(tmp_path)) == 4 and all(path.read_bytes() == text for path, text in before.items())
    assert "Resuming" not in fms_perf(tmp_path, *arguments).stderr
    assert len(stored(tmp_path)) == 8


def test_a_run_does_not_resume_after_its_script_has_changed(tmp_path):
    script = Path(shutil.copy(ROOT / "tests/standin_trainer/train.py", tmp_path))
    arguments = "compare-images", sys.executable, sys.executable, "--command", "python train.py", "--max-runs=2"
    process = start(tmp_path, *arguments, "--set=args.step=0.03")
    wait_for(lambda: stored(tmp_path))
    process.terminate()
    process.communicate()
    script.write_text(script.read_text() + "# edited")
    assert "Resuming" not in fms_perf(tmp_path, *arguments, "--set=args.step=0.03").stderr
    assert len({path.parent for path in stored(tmp_path)}) == 2


def test_a_candidate_that_fails_or_hangs_is_a_regression(tmp_path):
    done = fms_perf(tmp_path, *standins(fail="'RuntimeError: CUDA out of memory. Tried to allocate 2 GiB'"))
    assert done.returncode == 1 and "gpu-oom" in done.stdout
    done = fms_perf(tmp_path, *standins("--timeout=3s", "--set=decision.steps=3", step=60))
    assert done.returncode == 1 and "timed-out" in done.stdout


@pytest.mark.parametrize("step", [0.03, 60])
def test_the_budget_caps_device_time(tmp_path, step):
    done = fms_perf(tmp_path, *standins("--budget=2.5s", "-o=json", f"--set=args.step={step}"))
    result = json.loads(done.stdout)
    assert (done.returncode, result["findings"][0]["kind"]) == (4, "budget")
    assert result["device_seconds"] < 5


def test_a_command_without_a_trainer_is_timed_whole(tmp_path):
    nap = "python -c 'import os, time; time.sleep(float(os.environ.get(\"NAP\", 0.3)))'"
    done = fms_perf(
        tmp_path,
        "compare-images",
        sys.executable,
        sys.executable,
        "--command",
        nap,
        "--set=variants.1.env.NAP=1",
        "--max-runs=1",
        "-o=json",
    )
    [comparison] = json.loads(done.stdout)["comparisons"]
    assert list(comparison["metrics"]) == ["run_time", "host_memory"]
    assert comparison["metrics"]["run_time"]["candidate"] > 1
    assert comparison["findings"][0]["kind"] == "no-probe"


def test_concurrent_jobs_are_measured_while_all_are_training(tmp_path):
    done = fms_perf(tmp_path, *standins("--concurrency=3", "--max-runs=1", "-o=json", "--set=args.step=0.04"))
    entries = json.loads(done.stdout)["interference"]
    assert [(entry["jobs"], entry["rounds"]) for entry in entries] == [(3, 1), (3, 1)]
    assert all(entry["overlap"] > 0.8 and abs(entry["slowdown"]["change"]) < 0.5 for entry in entries)


def test_no_secret_is_stored_or_reported(tmp_path):
    secret = "hf_" + "Ab1" * 11
    flags = "--max-runs=1", "-o=markdown", f"--set=env.HF_TOKEN={secret}", f"--set=args.hub_token={secret}"
    done = fms_perf(tmp_path, *standins(*flags, "--set=env.PIP_INDEX_URL=https://me:hunter22@index.invalid/simple"))
    texts = [done.stdout, done.stderr, *(path.read_text() for path in tmp_path.rglob("*") if path.is_file())]
    assert len(texts) > 6 and not any(secret in text or "hunter22" in text for text in texts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare-images", "a", "b", "--dataset-replication", "0"], "replication"),
        (["compare-images", "a", "b", "--set", "workload.modle=x"], "unknown field"),
        (["-n", "x", "compare-images", "localhost:1/a:1", "localhost:1/a:2"], "kubeconfig"),
        (["compare-images", "./nowhere", sys.executable], "./nowhere is not a Python"),
        (["compare-images", "transformers==0.0.0.1", sys.executable], "transformers==0.0.0.1"),
        (["compare-images", "a"], "Name a candidate"),
        (["compare-images", "a", "b", "--max-run", "3"], "--max-run"),
        (["run", "-f", "nothing.yaml"], "Cannot read"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_run(tmp_path, arguments, message):
    done = fms_perf(tmp_path, *arguments)
    ours = done.stderr.partition("error: No solution found")[0]  # the installer's own lines may follow
    errors = [line for line in ours.splitlines() if not line.startswith("Installing")]
    assert (done.returncode, done.stdout, len(errors)) == (2, "", 1) and message in errors[0]
    assert not list(tmp_path.rglob("benchmark.json"))
