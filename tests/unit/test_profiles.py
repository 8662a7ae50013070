import json
import sys
import time
from types import SimpleNamespace

import pytest

from entrypoint import fmsperf_profiler
from fms_perf.judge.causes import profiles
from fms_perf.report import profiles as section
from fms_perf.report.blocks import Code, Table
from fms_perf.result.model import Comparison, Result
from fms_perf.trial import Measurement


def recorded(*sites, qualified=True, **more):
    """A profile of ten steps from (callers innermost first, line, source, seconds a step)."""
    names = list(dict.fromkeys(name for callers, *_ in sites for name in callers))
    rows = [
        {"stack": [names.index(name) for name in callers], "line": line, "source": source, "seconds": seconds * 10}
        | {"inside": None, "phase": "forward"}
        for callers, line, source, seconds in sites
    ]
    record = {"steps": 10, "qualified": qualified, "functions": [["model.py", name] for name in names], "sites": rows}
    return Measurement(profile=record | {"phases": {"forward": sum(row["seconds"] for row in rows)}} | more)


def profiled(step, trainer=None, steps=8):
    profiler = fmsperf_profiler.Profiler(trainer and trainer.args.device)
    profiler.start()
    for _ in range(steps):
        step()
        profiler.step()
    return Measurement(profile=json.loads(json.dumps(profiler.stop(steps))))


def test_functions_and_lines_are_matched_although_line_numbers_move():
    before = recorded((["Big.forward"], 10, "x = matmul(x)", 0.5), (["Mask.make"], 50, "m = ones()", 0.01))
    after = recorded(
        (["Big.forward"], 90, "x = matmul(x)", 0.5),
        (["Mask.make"], 130, "m = ones()", 0.01),
        (["Mask.make"], 131, "m = m.repeat(n)", 0.1),
    )
    (top,) = profiles.compare(before, after).functions
    assert (top.name, top.added) == ("Mask.make", pytest.approx(0.1))
    assert [(line.number, line.name) for line in top.lines] == [(131, "m = m.repeat(n)")]


def test_code_that_was_only_renamed_or_split_off_does_not_come_first():
    before = recorded(
        (["Old.attend", "Layer.forward"], 1, "a()", 0.5),
        (["Mlp.forward"], 2, "b()", 0.4),
        (["collate"], 3, "c()", 0.01),
    )
    after = recorded(
        (["attend", "Layer.forward"], 1, "a()", 0.5),
        (["helper", "Mlp.forward"], 2, "b()", 0.4),
        (["collate"], 3, "c()", 0.11),
    )
    assert [top.name for top in profiles.compare(before, after).functions] == ["collate"]


def test_a_secret_in_a_source_line_is_not_shown():
    diff = profiles.compare(recorded((["f"], 1, "a()", 0.1)), recorded((["f"], 1, "upload(token='hunter2')", 0.5)))
    assert diff.functions[0].lines[0].name == "upload(token=***)"


def test_an_old_python_without_class_names_still_matches():
    before = recorded((["forward"], 1, "a()", 0.5), qualified=False)
    (top,) = profiles.compare(before, recorded((["Layer.forward"], 1, "a()", 0.6))).functions
    assert (top.baseline, top.new) == (pytest.approx(0.5), False)


@pytest.mark.parametrize("damage", [{"steps": 0}, {"functions": []}, {"sites": "text"}])
def test_a_missing_or_damaged_record_gives_no_profile(damage):
    whole = recorded((["f"], 1, "a()", 0.5))
    assert profiles.compare(whole, Measurement()) is None
    assert profiles.compare(whole, Measurement(profile=whole.profile | damage)) is None


def test_plain_python_is_sampled_although_it_keeps_the_interpreter_lock():
    def spin():
        assert sys.getswitchinterval() < interval
        end = time.perf_counter() + 0.25
        while time.perf_counter() < end:
            pass

    interval = sys.getswitchinterval()
    diff = profiles.compare(profiled(lambda: time.sleep(0.003)), profiled(spin, steps=3))
    assert diff.functions[0].name.endswith("spin")
    assert sys.getswitchinterval() == interval


def test_time_in_the_standard_library_belongs_to_the_line_that_called_it():
    import threading

    def collate():
        threading.Event().wait(0.2)

    top = profiles.compare(profiled(lambda: time.sleep(0.003)), profiled(collate, steps=3)).functions[0]
    assert (top.phase, top.lines[0].name) == ("data loading", "threading.Event().wait(0.2)")
    assert top.lines[0].inside == "threading.py:Condition.wait"


def test_the_record_is_bounded():
    sampler = fmsperf_profiler.Sampler(lambda: True)
    sampler.stop()
    for number in range(3000):
        sampler._codes[number] = compile("", f"{'long' * 60}{number}.py", "exec")
        sampler._stacks[tuple((n, 1) for n in range(number, max(-1, number - 3), -1))] = 1.0
    assert 30_000 < len(json.dumps(sampler.record())) < 100_000


def event(name, start, end, device="CPU", kernels=(), parent=None):
    return SimpleNamespace(
        name=name,
        device_type=SimpleNamespace(name=device),
        time_range=SimpleNamespace(start=start, end=end),
        kernels=[SimpleNamespace(name=kernel, duration=duration) for kernel, duration in kernels],
        cpu_parent=parent,
    )


def test_a_cuda_call_costs_only_the_time_in_which_no_kernel_ran():
    backward = event("autograd::engine::evaluate_function: MmBackward0", 0, 20)
    events = [
        event("aten::mm", 0, 10, kernels=[("gemm", 400)], parent=backward),
        event("gemm", 100, 500, "CUDA"),
        event("Optimizer.step#AdamW.step", 0, 1000, kernels=[("Optimizer.step#AdamW.step", 1000)]),
        event("Optimizer.step#AdamW.step", 0, 1000, "CUDA"),
        event("cudaStreamSynchronize", 150, 300),
        event("cudaFree", 300, 900),
    ]
    found = fmsperf_profiler.operator_times(events, 2)
    assert {row["name"]: round(row["seconds"] * 1e6) for row in found["operators"]} == {
        "aten::mm": 200,
        "cudaFree": 200,
        "cudaStreamSynchronize": 0,
    }
    assert list(found["gpu_phases"]) == ["backward"]


def on_pretend_gpu(monkeypatch, kernel_seconds, flush_seconds):
    """A device that works in the background, behind the few calls that the profiler makes."""
    gpu = SimpleNamespace(free_at=0.0, frees=0)
    events = [event("aten::mm", 0, 1, kernels=[("gemm", kernel_seconds * 2e6)])]
    tracer = SimpleNamespace(start=lambda: None, stop=lambda: None, events=lambda: events)
    cuda = SimpleNamespace(
        synchronize=lambda: None,
        current_stream=lambda: SimpleNamespace(query=lambda: time.monotonic() >= gpu.free_at),
        memory_stats=lambda: {"num_device_free": gpu.frees, "num_ooms": 0},
    )
    profiler = SimpleNamespace(ProfilerActivity=SimpleNamespace(CPU=0, CUDA=1), profile=lambda activities: tracer)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, profiler=profiler))

    def read_loss():
        time.sleep(kernel_seconds)

    def flush():
        time.sleep(flush_seconds)
        gpu.frees += 7

    def step():
        gpu.free_at = float("inf")
        read_loss()
        gpu.free_at = 0.0
        if flush_seconds:
            flush()

    return profiled(step, SimpleNamespace(args=SimpleNamespace(device=SimpleNamespace(type="cuda"))), steps=5)


def test_waiting_for_the_gpu_is_blamed_on_its_operator_and_not_on_the_line(monkeypatch):
    diff = profiles.compare(on_pretend_gpu(monkeypatch, 0.01, 0), on_pretend_gpu(monkeypatch, 0.3, 0.15))
    assert diff.functions[0].name.endswith("flush")
    assert (diff.operators[0].name, diff.operators[0].added) == ("aten::mm", pytest.approx(0.29))
    assert max(diff.phases, key=lambda phase: phase.added).name == "forward"
    assert [(count.name, count.added) for count in diff.allocator] == [("num_device_free", 7)]

    comparison = Comparison(baseline="a", candidate="b", verdict="regression", pairs=3, profile=diff)
    blocks = section.blocks(Result(verdict="regression", comparisons=[comparison]))
    assert "time.sleep(flush_seconds)" in next(block.text for block in blocks if isinstance(block, Code))
    assert len([block for block in blocks if isinstance(block, Table)]) == 4
