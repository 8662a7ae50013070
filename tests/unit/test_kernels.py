"""Kernel time and GPU memory to lines. The events are made up, in the formats that torch writes."""

import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.entry import ENTRYPOINT

sys.path.append(str(ENTRYPOINT))
from fmsperf.profiler import allocations, kernels

FORWARD, VIEW, BACKWARD, FLUSH = MARKS = [(("/job/train.py", "forward", line),) for line in range(4)]
AUTOGRAD_THREAD = 2


def span(category, name, start, length, thread=1, **args):
    arguments = {name.replace("_", " "): value for name, value in args.items()}
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length, "tid": thread, "args": arguments}


def mark(stack, at):
    return span("user_annotation", f"{kernels.MARK}{MARKS.index(stack)}", at, 0.5)


def launch(kernel, at, start, length, thread=1):
    return [
        span("cuda_runtime", "cudaLaunchKernel", at, 1, thread, correlation=at),
        span("kernel", kernel, start, length, 7, correlation=at),
    ]


def microseconds(tally):
    return {stack: round(seconds * 1e6) for stack, seconds in tally.items()}


def test_a_kernel_belongs_to_the_line_that_launched_it_and_a_backward_kernel_to_its_forward_line():
    events = [
        mark(VIEW, 0),
        span("cpu_op", "aten::to", 1, 2, Sequence_number=5),
        mark(FORWARD, 10),
        span("cpu_op", "aten::mm", 11, 8, Sequence_number=5),
        *launch("gemm", 12, 100, 300),
        mark(BACKWARD, 20),
        span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 30, 20, AUTOGRAD_THREAD, Sequence_number=5),
        span("cpu_op", "aten::mm", 31, 8, AUTOGRAD_THREAD),
        *launch("gemm", 32, 400, 600, AUTOGRAD_THREAD),
        span("cpu_op", "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad", 60, 9, AUTOGRAD_THREAD),
        *launch("add", 61, 1000, 50, AUTOGRAD_THREAD),
    ]
    times = kernels.device_time(reversed(events), MARKS)
    assert microseconds(times.kernels["forward"]) == {FORWARD: 300}
    assert microseconds(times.kernels["backward"]) == {FORWARD: 600, BACKWARD: 50}
    assert times.operators["aten::mm", "gpu"] == pytest.approx(900e-6)


@pytest.mark.parametrize("runtime", ["cuda", "hip"])
def test_reallocation_is_credited_to_the_call_that_emptied_the_cache(runtime):
    allocating = [
        mark(FORWARD, 0),
        *launch("gemm", 1, 10, 200),
        span("cuda_runtime", f"{runtime}Malloc", 110, 400, correlation=2),
        mark(BACKWARD, 600),
        span("cuda_runtime", f"{runtime}Malloc", 610, 500, AUTOGRAD_THREAD, correlation=3),
    ]
    flushing = [mark(FLUSH, 2000), span("cuda_runtime", f"{runtime}Free", 2010, 90, correlation=4)]
    moved = kernels.device_time(allocating + flushing, MARKS).reallocation
    assert microseconds(moved) == {FLUSH: 800, FORWARD: -300, BACKWARD: -500}
    assert not kernels.device_time(allocating, MARKS).reallocation


def test_only_communication_that_nothing_overlaps_counts():
    events = [mark(BACKWARD, 0), *launch("gemm", 1, 100, 400), *launch("ncclDevKernel_AllReduce", 3, 300, 500)]
    times = kernels.device_time(events, MARKS).kernels
    assert (microseconds(times["communication"]), microseconds(times["forward"])) == ({BACKWARD: 300}, {BACKWARD: 400})


def test_attention_precision_and_compilation_are_named():
    before = [
        span("cpu_op", "aten::_scaled_dot_product_flash_attention", 0, 1),
        span("cpu_op", "CompiledFunction", 0, 1),
    ]
    before.append(span("cpu_op", "aten::mm", 0, 1, Input_type=["c10::BFloat16"]))
    after = [span("cpu_op", "aten::_scaled_dot_product_attention_math", 0, 1)]
    after.append(span("cpu_op", "aten::mm", 0, 1, Input_type=["float"]))
    assert list(kernels.traits(before).values()) == ["SDPA's flash kernel", "compiled code", "bfloat16"]
    assert list(kernels.traits(after).values()) == ["SDPA's math kernel", "eager mode", "float32"]


def allocator(monkeypatch, history, backend="native"):
    """The profiler's view of it, and its options at each switch of its history."""
    switches = []

    def record(**options):
        assert backend == "native"
        switches.append(options)
        if "enabled" in options:
            history.clear()

    memory = SimpleNamespace(_snapshot=lambda: {"device_traces": [[], history.copy()]}, _record_memory_history=record)
    memory.get_allocator_backend = lambda: backend
    cuda = SimpleNamespace(memory=memory, current_device=lambda: 1, _lazy_call=lambda start: start())
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    return allocations.GpuMemory(), switches


def test_the_allocators_history_is_bounded_and_switched_off(monkeypatch):
    gpu, switches = allocator(monkeypatch, [])
    gpu.stop()
    assert switches[0]["max_entries"] <= 10**6 and switches[1:] == [{"enabled": None}]


def test_an_allocator_without_a_history_gives_no_lines_and_no_error(monkeypatch):
    gpu, switches = allocator(monkeypatch, [], "cudaMallocAsync")
    assert (gpu.peak(), switches) == ({}, [])


def test_the_allocators_history_gives_the_peak_and_what_is_alive(monkeypatch):
    def alloc(address, size, line):
        frames = [{"filename": "/job/train.py", "name": "forward", "line": line}]
        return {"action": "alloc", "addr": address, "size": size, "frames": frames}

    history = [{"action": "segment_alloc", "addr": 1, "size": 999}, alloc(1, 100, 0), alloc(2, 50, 1)]
    gpu, _ = allocator(monkeypatch, history)
    assert gpu.alive() == {FORWARD: 100, VIEW: 50}
    history += [{"action": action, "addr": 1, "size": 100} for action in ("free_requested", "free_completed")]
    history.append(alloc(1, 20, 1))
    assert (gpu.alive(), gpu.peak()) == ({FORWARD: 0, VIEW: 70}, {FORWARD: 100, VIEW: 50})


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from(MARKS), st.integers(1, 100))))
def test_the_peak_is_what_was_alive_when_the_total_was_highest(changes):
    ledger, blocks, highest = allocations.Allocations(), {}, []
    for key, stack, size in changes:
        if blocks.pop(key, None):
            ledger.free(key)
        else:
            blocks[key] = stack, size
            ledger.add(key, stack, size)
        highest = max(highest, list(blocks.values()), key=lambda alive: sum(size for _, size in alive))
    peak = ledger.peak()
    assert [peak.get(mark, 0) for mark in MARKS] == [sum(n for stack, n in highest if stack == mark) for mark in MARKS]


def test_only_what_grows_in_both_stretches_accumulates():
    marks = {2: {FORWARD: 10, VIEW: 0}, 12: {FORWARD: 30, VIEW: 500}, 22: {FORWARD: 50, VIEW: 500, FLUSH: 900}}
    assert allocations.growth(marks) == {FORWARD: 2}


def test_the_allocation_that_failed_counts_against_its_line():
    with pytest.raises(RuntimeError) as raised:
        raise RuntimeError("CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has a total capacity of 79.10 GiB")
    ((stack, size),) = allocations.refused(raised.value).items()
    assert (stack[0][2], size) == (raised.tb.tb_lineno, 1.5 * 2**30)
