"""Logs that real releases of the Trainer write under torchrun, against the files that the same runs save."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fms_perf import logs, store
from fms_perf.backends import environments
from fms_perf.cli.app import execute
from fms_perf.logs import folders
from fms_perf.spec.variant import Variant

SCRIPT = Path(__file__).with_name("logging_trainer.py")


def train(folder, release, fate, *options):
    python = environments.for_variant(Variant(name=release, packages=(f"transformers=={release}",)))
    env = {"PYTHONPATH": str(python.overlay), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    torchrun = [python.python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    with (folder / "train.log").open("wb") as log:
        command = [*torchrun, "--nproc-per-node=2", *options, SCRIPT, folder, fate]
        subprocess.run(command, env=os.environ | env, stdout=log, stderr=log)
    (run,) = logs.read_file(folder / "train.log")
    return run


@pytest.mark.parametrize(("release", "options", "precision"), [("4.41.2", [], 1e-9), ("5.17.0", ["--tee=3"], 1e-3)])
def test_a_log_gives_what_the_run_saved(tmp_path, release, options, precision):
    run = train(tmp_path, release, "well", *options)

    assert (run.outcome, run.steps, run.planned_steps) == ("ok", 6, 12), (tmp_path / "train.log").read_text()
    saved = json.loads((tmp_path / "train_results.json").read_text())
    assert {name: run.metrics[name] for name in saved} == pytest.approx(saved, rel=precision)
    (state,) = logs.read_file(tmp_path / "trainer_state.json")
    assert (state.outcome, state.steps, state.metrics["train_loss"]) == ("ok", 6, saved["train_loss"])
    assert len(folders.read(tmp_path).runs) == 1


def test_the_rank_that_failed_first_gives_the_cause(tmp_path):
    run = train(tmp_path, "4.41.2", "full-disk")

    assert (run.outcome, run.evidence) == ("storage", "OSError: [Errno 28] No space left on device")


def test_the_log_of_a_trial_gives_what_the_engine_stored(tmp_path):
    command = f"python {Path(__file__).parents[1] / 'standin_trainer' / 'train.py'}"
    flags = ["--command", command, "--max-runs", "1", "--results", str(tmp_path)]
    execute(["compare-images", sys.executable, sys.executable, *flags])

    (stored,) = store.runs(tmp_path)
    trial = stored.trials()[0]
    (run,) = logs.read_file(stored.trial_folder / f"{trial.name}.0.log")
    assert (run.outcome, run.probed, run.ranks, run.packages) == ("ok", True, trial.ranks, trial.packages)
