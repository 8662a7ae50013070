"""Which Python line launched each kernel, from a trace of torch's profiler.

The profiler's own Python stacks know functions but not lines. So whenever the training thread comes to another line,
an empty, numbered span goes into the trace. A kernel belongs to the last such mark before its launch, and a kernel of
the backward pass to the mark of the forward operator with the same sequence number.
"""

from __future__ import annotations

import bisect
import itertools
import json
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from fmsperf.profiler.sites import MAX_TEXT, Stack, Tally, file_of, own_frames, phase_of, stack_of

MARK = "fms-perf line "
Event = dict[str, Any]
"""In Chrome's trace format. Times are in microseconds."""

_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_CUDA_CALLS = ("cuda_runtime", "cuda_driver")
_BACKWARD = "autograd::engine::evaluate_function"
_UPDATES = ("aten::_foreach", "aten::_fused_adam")
_COMMUNICATION = re.compile("[nr]ccl", re.IGNORECASE)
_ALLOCATES = re.compile("(cuda|hip)Malloc$|(cu|hip)Mem(Create|Map|SetAccess)")
_FREES = re.compile("(cuda|hip)Free$|(cu|hip)Mem(Unmap|Release)")
_ATTENTION = {
    "FlashAttention": r"flash_attn::|FlashAttn\w*Func",
    "SDPA's flash kernel": r"aten::_scaled_dot_product_flash_attention",
    "SDPA's memory-efficient kernel": r"aten::_scaled_dot_product_efficient_attention",
    "SDPA's cuDNN kernel": r"aten::_scaled_dot_product_cudnn_attention",
    "SDPA's math kernel": r"aten::_scaled_dot_product_attention_math",
    "FlexAttention": r"(triton_\w+)?flex_attention|FlexAttention",
}
_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm")
_TYPES = {"float": "float32", "double": "float64", "c10::BFloat16": "bfloat16", "c10::Half": "float16"}


class Tracer:
    """Traces the calling thread from its making until `stop`."""

    def __init__(self, gpu: Any) -> None:
        """`gpu` is torch's module for it, if there is one."""
        self._torch = torch = sys.modules["torch"]
        self._synchronize = gpu.synchronize if gpu else lambda: None
        self._marks: dict[Stack, int] = {}
        kinds = torch.profiler.supported_activities() if gpu else [torch.profiler.ProfilerActivity.CPU]
        self._synchronize()
        self._profiler = torch.profiler.profile(activities=kinds, record_shapes=True)
        self._profiler.start()
        self._earlier = sys.gettrace()
        # Under torch.compile, every Python function that runs is a candidate for compiling, ours too.
        dynamo = sys.modules.get("torch._dynamo")
        self._follow: Any = dynamo.disable(self._on_event) if dynamo else self._on_event
        self._follow_running(self._follow)
        sys.settrace(self._follow)

    def stop(self) -> tuple[list[Event], list[Stack]]:
        """The trace, and the stack of each mark."""
        sys.settrace(self._earlier)
        self._follow_running(None)
        self._synchronize()
        self._profiler.stop()
        with tempfile.TemporaryDirectory() as folder:
            self._profiler.export_chrome_trace(f"{folder}/trace.json")
            trace = json.loads(Path(folder, "trace.json").read_text(errors="replace"), strict=False)
        return trace["traceEvents"], list(self._marks)

    def _follow_running(self, follow: Any) -> None:
        frame: FrameType | None = sys._getframe()
        while frame:
            if not file_of(frame.f_code.co_filename).plumbing:
                frame.f_trace = follow
            frame = frame.f_back

    def _on_event(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "call":
            return None if file_of(frame.f_code.co_filename).plumbing else self._follow
        if event != "exception":
            stack = stack_of(frame if event == "line" else frame.f_back)
            autograd = self._torch.autograd
            name = f"{MARK}{self._marks.setdefault(stack, len(self._marks))}"
            autograd._record_function_with_args_exit(autograd._record_function_with_args_enter(name))
        return self._follow


@dataclass
class DeviceTime:
    """Seconds in a trace."""

    kernels: dict[str, Tally] = field(default_factory=lambda: defaultdict(lambda: defaultdict(float)))
    """By phase. `communication` has only the time in which no other kernel ran."""
    reallocation: Tally = field(default_factory=lambda: defaultdict(float))
    """Takes the GPU's idle time in allocations from the lines that allocate, and gives it to those that freed."""
    operators: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    """An operator's kernels (`gpu`), and a CUDA call while no kernel ran (`host`)."""


def device_time(events: Iterable[Event], marks: Sequence[Stack]) -> DeviceTime:
    spans = sorted((e for e in events if e.get("ph") == "X"), key=lambda e: (e["ts"], -e["dur"]))
    launched: dict[int, list[Event]] = defaultdict(list)
    for event in spans:
        if event.get("cat") in _ON_DEVICE:
            launched[event["args"]["correlation"]].append(event)
    on_device = list(itertools.chain(*launched.values()))
    busy, computing = _covered(on_device), _covered(e for e in on_device if not _COMMUNICATION.search(e["name"]))
    times = DeviceTime()
    allocating: Tally = defaultdict(float)
    freeing: Tally = defaultdict(float)
    for call, operator, running, blamed, phase in _calls(spans, marks):
        idle = (call["dur"] - busy(call)) / 1e6
        times.operators[call["name"], "host"] += idle
        if _ALLOCATES.match(call["name"]):
            allocating[running] += idle
        elif _FREES.match(call["name"]):
            freeing[running] += 1
        for kernel in launched.get(call["args"].get("correlation"), ()):
            communicates = _COMMUNICATION.search(kernel["name"])
            seconds = (kernel["dur"] - (computing(kernel) if communicates else 0)) / 1e6
            times.kernels["communication" if communicates else phase][blamed] += seconds
            times.operators[(operator or kernel["name"])[:MAX_TEXT], "gpu"] += seconds
    for stack, count in freeing.items():
        times.reallocation[stack] += sum(allocating.values()) * count / sum(freeing.values())
    for stack, seconds in allocating.items() if freeing else ():
        times.reallocation[stack] -= seconds
    return times


def _calls(spans: Sequence[Event], marks: Sequence[Stack]) -> Iterator[tuple[Event, str | None, Stack, Stack, str]]:
    """Each CUDA call, with its operator, the stack that was running, the stack that is blamed and the phase."""
    running: Stack = ()
    forward: dict[int, Stack] = {}
    began_at: dict[int, Stack] = {}
    open_operators: dict[Any, list[Event]] = defaultdict(list)
    for event in spans:
        if event["name"].startswith(MARK):
            running = marks[int(event["name"][len(MARK) :])] if event["cat"] == "user_annotation" else running
        elif event.get("cat") in ("cpu_op", *_CUDA_CALLS):
            around = open_operators[event["tid"]]
            while around and around[-1]["ts"] + around[-1]["dur"] <= event["ts"]:
                around.pop()
            if event["cat"] == "cpu_op":
                around.append(event)
                began_at[id(event)] = running
            node = next((outer for outer in reversed(around) if outer["name"].startswith(_BACKWARD)), None)
            phase = "backward" if node else None
            # Python code that a node calls answers for itself, such as a forward pass that checkpointing repeats.
            if node and own_frames(running) != own_frames(began_at[id(node)]):
                node = None
            number = (node or event).get("args", {}).get("Sequence number")
            if event["cat"] != "cpu_op":
                blamed = forward.get(number, running) if node else running
                updates = any(outer["name"].startswith(_UPDATES) for outer in around)
                phase = phase or ("optimizer" if updates else phase_of(running))
                yield event, around[-1]["name"] if around else None, running, blamed, phase
            elif not node and number is not None:
                forward[number] = running  # operators that make no node share the number of the next that does


def _covered(events: Iterable[Event]) -> Callable[[Event], float]:
    """A function from an event to how much of its time these cover."""
    starts: list[float] = []
    ends: list[float] = []
    for start, end in sorted((event["ts"], event["ts"] + event["dur"]) for event in events):
        if ends and start <= ends[-1]:
            ends[-1] = max(ends[-1], end)
        else:
            starts.append(start)
            ends.append(end)
    totals = list(itertools.accumulate(end - start for start, end in zip(starts, ends)))

    def until(moment: float) -> float:
        last = bisect.bisect_right(starts, moment) - 1
        return totals[last] - max(0.0, ends[last] - moment) if last >= 0 else 0.0

    return lambda event: until(event["ts"] + event["dur"]) - until(event["ts"])


def traits(events: Sequence[Event]) -> dict[str, str]:
    """How the model is computed, in words."""
    names = {event.get("name", "") for event in events}
    attention = [words for words, mark in _ATTENTION.items() if any(re.match(mark, name) for name in names)]
    compiled = any(name.startswith(("Torch-Compiled Region", "CompiledFunction")) for name in names)
    words = {
        "attention": " and ".join(attention) or "plain operators",
        "execution": "compiled code" if compiled else "eager mode",
    }
    counts: dict[str, int] = defaultdict(int)
    for event in events:
        if event.get("name") in _PRODUCTS and (types := event["args"].get("Input type")):
            counts[_TYPES.get(types[0], types[0])] += 1
    if counts:
        usual = max(counts, key=counts.__getitem__)
        tensor_cores = usual == "float32" and any(re.search("tf32|s1688gemm_[0-9]", name) for name in names)
        words["precision"] = "TF32" if tensor_cores else usual
    return words
