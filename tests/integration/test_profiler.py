"""The profiler and the experiments under the real entrypoint and real releases of the Trainer.

benchmarks/planted_causes.py runs whole comparisons, of more faults.
"""

import json
import subprocess

import pytest

from fms_perf import redaction
from fms_perf.backends import environments
from fms_perf.judge.causes import lines
from fms_perf.result.changes import Finding, MetricChange
from fms_perf.result.full_run import FullRun
from fms_perf.result.model import Comparison
from fms_perf.spec.variant import Variant
from tests.entry import ENTRYPOINT, Node

FAULTY = ENTRYPOINT.parent / "benchmarks" / "faulty_trainer.py"
TRACED = """
import json, torch, torch.utils.checkpoint
from fmsperf.profiler import kernels, sites
weight = torch.ones(8, 8, requires_grad=True)
tracer = kernels.Tracer(gpu=None)
def head(x):
    return x @ weight
loss = HEAD.exp().sum()
loss.backward()
events, marks = tracer.stop()
# No GPU ran, so each product and exponential is given a kernel, as CUDA's part of the trace would.
for n, op in enumerate([event for event in events if event.get("name") in ("aten::mm", "aten::exp")]):
    launch = {**op, "ts": op["ts"] + op["dur"] / 2, "dur": 0, "args": {"correlation": n}}
    events += [{**launch, "cat": "cuda_runtime"}, {**launch, "cat": "kernel", "dur": 1e6}]
phases = kernels.device_time(events, marks).kernels
lines = {(sites.own_frames(stack)[0][2], phase == "backward") for phase in phases for stack in phases[phase]}
print(json.dumps(sorted(lines)))
"""


def environment(release="4.37.2"):
    return environments.for_variant(Variant(name=release, packages=[f"transformers=={release}"]))


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    def run(release, workload, wanted, **env):
        python = environment(release)
        settings = {"steps": 12, "profile": wanted, "whole_run": "checkpoints" in wanted}
        env["PYTHONPATH"] = python.overlay
        return Node(tmp_path_factory.mktemp("profiled"), workload, python=python.python, env=env, **settings).ok()

    return run


def first_cause(metric, before, after, *, part=None, leak=False):
    comparison = Comparison(
        **{"baseline": "a", "candidate": "b", "verdict": "regression", "pairs": 3},
        metrics={metric: MetricChange(baseline=1, candidate=2, change=1, verdict="regression")},
        full_run=FullRun(steps=(1, 1), parts={part: (1, 2)}, grew=part) if part else None,
        findings=[Finding(kind="memory-growth", message="")] * leak,
    )
    return lines.causes(comparison, metric, before, after)[0]


def test_the_mask_of_transformers_4_38_comes_first_for_time_and_for_memory(profiled):
    sides = [profiled(release, {"trainer": "builtin"}, ["steps", "host_memory"]) for release in ("4.37.2", "4.38.2")]
    for metric in "step_time", "host_memory":
        cause = first_cause(metric, *sides)
        assert (cause.file, "mask" in cause.source) == ("transformers/models/llama/modeling_llama.py", True)
    assert not any(file.startswith("fmsperf") for file, *_ in sides[1].profile["frames"])


def test_planted_lines_come_first_and_a_scripts_arguments_can_be_overridden(profiled):
    def run(faults, **env):
        wanted = ["steps", "host_memory", "checkpoints"]
        return profiled("4.37.2", {"command": ["python", str(FAULTY)]}, wanted, FAULT=faults, WORKERS=1, **env)

    values = {"logging_steps": 7, "lr_scheduler_type": "cosine"}
    sides = run(""), run("slow-worker hungry-worker tensor-leak checkpoint", FMS_PERF_ARGUMENTS=json.dumps(values))
    causes = {
        "slow-worker": first_cause("step_time", *sides),
        "hungry-worker": first_cause("host_memory", *sides),
        "tensor-leak": first_cause("host_memory", *sides, leak=True),
        "checkpoint": first_cause("full_run_time", *sides, part="checkpoints"),
    }
    for fault, cause in causes.items():
        line = FAULTY.read_text().splitlines()[cause.line - 1].strip()
        assert line.endswith(f"# {fault}") and cause.source == redaction.source_line(line)
    assert values.items() <= sides[1].arguments.items()


@pytest.mark.parametrize(
    "head",
    ["head(torch.ones(8, 8))", "torch.utils.checkpoint.checkpoint(head, weight + 1, use_reentrant=True)"],
    ids=["plain", "reentrant checkpointing"],
)
def test_in_a_real_trace_forward_and_backward_operators_belong_to_their_forward_lines(tmp_path, head):
    (tmp_path / "traced.py").write_text(TRACED.replace("HEAD", head))
    command = [environment().python, tmp_path / "traced.py"]
    printed = subprocess.check_output(command, env={"PYTHONPATH": str(ENTRYPOINT)})
    assert json.loads(printed) == [[7, False], [7, True], [8, False]]
