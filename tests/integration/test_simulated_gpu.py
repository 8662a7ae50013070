"""Trials and a whole comparison on a simulated GPU. benchmarks/simulated_gpu.py runs more comparisons on it."""

import json
import statistics
from pathlib import Path

import pytest

from fms_perf.backends import environments
from fms_perf.spec.variant import Variant
from tests.entry import Node, script
from tests.fake_backend import command

TRAIN = str(Path(__file__).parents[1] / "simulated_gpu" / "train.py")
MIB = 2**20
PACKAGES = ["transformers==4.41.2"]


def trial(folder, program, env=(), machine=(), **settings):
    python = environments.for_variant(Variant(name="any", packages=PACKAGES))
    (folder / "gpu").mkdir()
    workload = {"command": program, "env": {"SIMULATED_GPU": str(folder / "gpu"), **dict(env)}}
    return Node(folder, workload, python=python.python, env={"PYTHONPATH": python.overlay, **dict(machine)}, **settings)


def test_slower_work_on_the_gpu_is_found_at_its_size(tmp_path):
    costs = {"old": {}, "slower": {"GPU_SECONDS": "0.066"}}
    spec = {
        "variants": [{"name": name, "packages": PACKAGES, "env": env} for name, env in costs.items()],
        "workload": {"command": ["python", TRAIN, "plain"], "env": {"SIMULATED_GPU": str(tmp_path)}},
        "decision": {"profile": "never", "maxRuns": 3},
    }
    (tmp_path / "benchmark.json").write_text(json.dumps({"spec": spec}))
    done = command("run", "-f", str(tmp_path / "benchmark.json"), "--results", str(tmp_path / "results"), "-o", "json")
    metrics = json.loads(done.stdout)["comparisons"][0]["metrics"]
    assert done.code in (1, 4)  # Three pairs may not settle it on a busy machine.
    assert (metrics["step_time"]["change"], metrics["gpu_memory"]["change"]) == (pytest.approx(0.1, rel=0.25), 0)


def test_a_burst_hides_the_host_work_that_a_run_without_pauses_hides(tmp_path):
    (tmp_path / "turn").write_text("100")  # It is always this side's turn.
    env, turns = {"HOST_SECONDS": "0.05", "GPU_SECONDS": "0.1"}, {"FMS_PERF_TURN": tmp_path / "turn"}
    measured = trial(tmp_path, ["python", TRAIN, "plain"], env, turns, steps=14, pauses=[6, 8, 10, 12, 14]).ok()
    assert statistics.fmean(measured.ranks[0].seconds[6:]) == pytest.approx(0.1, rel=0.12)  # 0.125 with an empty queue


def test_memory_includes_fragmentation_and_the_worst_batch(tmp_path):
    env = {"STRANDED_BYTES": str(300 * MIB), "LONGEST": "2000", "GPU_SECONDS": "0.01"}
    measured = trial(tmp_path, ["python", TRAIN, "plain"], env, steps=10, whole_run=True).ok()
    assert (measured.ranks[0].peak_gpu_memory, measured.coverage.peak_gpu_reserved) == (1300 * MIB, 2300 * MIB)


def test_the_end_of_a_backward_pass_is_not_data_loading_and_its_hooks_are_sampled(tmp_path):
    env = {"ACCUMULATION": "2", "GPU_SECONDS": "0.15", "HOOK_SECONDS": "0.2"}
    program = ["python", TRAIN, "trainer"]
    profiled = trial(tmp_path, program, env, steps=6, profile=["steps"])
    (other := tmp_path / "other").mkdir()
    sections = trial(other, program, env | {"HOOK_SECONDS": "0"}, steps=4).ok().ranks[0].sections
    assert min(loading for loading, *_ in sections) < 0.03 and min(backward for _, _, backward, *_ in sections) > 0.07
    profiled.ok()
    profile = profiled.records("profile")[-1]["profile"]
    heaviest = max(profile["steps"]["sites"], key=lambda site: site["amount"])
    assert profile["frames"][heaviest["stack"][0]][-1].endswith("# hook")


def test_a_side_pauses_before_it_starts_the_gpu(tmp_path):
    program = script(tmp_path, "import torch\nprint('imported')\ntorch.cuda.init()\nprint('started')")
    node = trial(tmp_path, program, machine={"FMS_PERF_TURN": tmp_path / "turn"}, pauses=[0])
    node.until("pause")
    node.process.terminate()
    node.wait()
    assert "started" not in node.text and "Traceback" not in node.text
