"""Two ranks over gloo, of which one is slow, fails or leaves."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fms_perf.backends import environments
from fms_perf.judge.rules import findings
from fms_perf.spec.variant import Variant
from fms_perf.trial import Placement, Slot, Trial
from tests.entry import STANDIN, Node
from tests.integration.test_entrypoint_training import PACKAGES

JOB = str(Path(__file__).with_name("ranks_job.py"))
FORKED = ["env", "python", JOB]
ACCELERATE = ["accelerate", "launch", "--multi_gpu", "--num_processes=2", "--no_python", "sh", "-c"]
SIDE = {"args": {}, "env": {"FMS_PERF_ALLOW": "all"}, "packages": [], "pauses": [2, 4]}
# The command, the engine, the faults and further settings. The longest comes first.
CASES = {
    "zero": (["deepspeed", JOB], "zero", "1:forward:dawdle", {}),
    "tracker": (FORKED, "trainer", "0:log-1:track 1:forward:dawdle", {}),
    "evaluation": (FORKED, "trainer", "1:evaluation-3:fail", {}),
    "leaves": (["python", JOB], "ddp", "1:log-40:leave", {"real_steps": [40]}),
    "fsdp2": (FORKED, "fsdp2", "1:log:dawdle", {}),
    "start-up": (FORKED, "ddp", "1:start-up:fail", {}),
    "timed steps": (FORKED, "ddp", "1:forward-5:fail", {}),
    "checkpoint": (FORKED, "fsdp2", "0:checkpoint:fail", {"real_steps": [25]}),
    "after training": (FORKED, "ddp", "1:after:fail", {"real_steps": [60]}),
    "sides": (
        [*ACCELERATE, f"echo meets at port $MASTER_PORT; exec {' '.join(STANDIN)}"],
        *("", "", {"sides": [SIDE] * 2, "whole_run": False}),
    ),
}


def run(folder, command, engine, faults, settings):
    packages = ("deepspeed==0.20.4",) if engine == "zero" else PACKAGES["5.17"]
    environment = environments.for_variant(Variant(name=engine or "standin", packages=packages))
    env = {"PYTHONPATH": environment.overlay, "PATH": f"{environment.overlay}/bin:{os.environ['PATH']}"}
    env |= {"PYTHONDONTWRITEBYTECODE": None, "FMS_PERF_OVERLAY": environment.overlay}
    workload = {"command": command, "gpus": 2, "env": {"ENGINE": engine, "FAULTS": faults}}
    node = Node(folder, workload, python=environment.python, env=env, **{"steps": 8, "whole_run": True} | settings)
    node.process.wait(600)
    return node


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """Each spends most of its time on one core, importing torch, so two run at a time."""
    with ThreadPoolExecutor(2) as pool:
        yield {name: pool.submit(run, tmp_path_factory.mktemp("ranks"), *case) for name, case in CASES.items()}


@pytest.mark.parametrize("case", ["tracker", "fsdp2", "zero"])
def test_the_whole_run_is_covered_and_the_slow_rank_is_named(trials, case):
    measured = trials[case].result().ok()
    assert (measured.coverage.steps, measured.coverage.end, measured.probe_error) == (60, "ended", None)
    trial = Trial(**dict(measured), name=case, slot=Slot(variant="new"), placement=Placement())
    [finding] = findings.about("new", [trial])
    assert finding.message.startswith("Under new, rank 1 holds the others up")


def test_ranks_evaluate_and_save_together_although_one_waited_for_its_tracker(trials):
    ranks = trials["tracker"].result().ok().ranks
    assert [(rank.parts["evaluation"].count, rank.parts["checkpoints"].count) for rank in ranks] == [(6, 3)] * 2


def test_one_ranks_error_in_a_shortened_evaluation_ends_the_trial_and_is_in_the_log(trials):
    node = trials["evaluation"].result()
    measured = node.wait()
    assert (measured.coverage.end, measured.probe_error) == ("skipped", None)  # The next pair makes real steps there.
    assert "CUDA out of memory" in measured.coverage.error and measured.coverage.error in node.text


@pytest.mark.parametrize("case", ["start-up", "timed steps", "checkpoint", "after training"])
def test_one_ranks_error_is_the_trials_outcome(trials, case):
    measured = trials[case].result().wait()
    assert (measured.outcome, measured.probe_error) == ("gpu-oom", None)


def test_a_rank_that_leaves_the_fast_forward_is_no_fault_of_the_probe(trials):
    measured = trials["leaves"].result().wait()
    assert (measured.outcome, measured.coverage.end, measured.probe_error) == ("communication", "failed", None)
    assert "A rank has left by step 41" in measured.evidence


def test_launchers_meet_at_their_trials_own_port(trials):
    sides, zero = (trials[case].result().text for case in ("sides", "zero"))
    ports = set(re.findall(r"meets at port (\d+)", sides + zero))
    assert (len(ports), "29500" in ports, sides.count('"kind": "done"')) == (3, False, 2)
