"""Where the time of a step goes: a thread samples the training thread's stack, so the image needs nothing installed.

A GPU runs behind the Python code, which catches up with it at whichever line next needs a value. Blaming that line
would be wrong. So a sample counts against a line only while the GPU has nothing to do, and the rest of the time is
explained by operator times from torch's profiler.
"""

from __future__ import annotations

import bisect
import itertools
import json
import linecache
import re
import sys
import sysconfig
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import PurePath
from types import CodeType
from typing import Any, NamedTuple

INTERVAL = 0.002
# The sampler gets the interpreter lock this soon after asking. With Python's 5 ms, a stretch of plain Python would
# be blamed on the next call that lets go of the lock.
SWITCH_INTERVAL = 0.00005
# torch's profiler slows the host down, so it gets the first steps and the sampler gets the rest.
OPERATOR_STEPS = 2
MAX_RECORD, MAX_SITES, MAX_CALLERS, MAX_OPERATORS, MAX_TEXT = 90_000, 400, 24, 100, 160

# Matched against `file:function`, from the outermost frame inwards. The first match names the phase.
_PHASES = {
    "data loading": r"torch/utils/data/|/data_loader\.py|[:.](get_batch_samples|_prepare_inputs)$|:.*[Cc]ollat",
    "backward": r"[:.]backward$",
    "optimizer": r"torch/optim/|/optimizer\.py|[:.](clip_grad_\w+|zero_grad|optimizer_step)$|Optimizer\w*\.step$",
    "forward": r"[:.](compute_loss|forward)$",
}
_COUNTERS = ("num_device_alloc", "num_device_free", "num_alloc_retries", "num_sync_all_streams", "num_ooms")


class Function(NamedTuple):
    file: str
    """Relative to its import root, so that it is the same in both images."""
    name: str
    plumbing: bool
    """In torch or the standard library: its time belongs to the line that called it."""


def _function(code: CodeType) -> Function:
    path = PurePath(code.co_filename)
    roots = [PurePath(root) for root in sys.path if root and path.is_relative_to(root)]
    file = path.relative_to(max(roots, key=lambda root: len(root.parts))).as_posix() if roots else path.name
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    standard = file.startswith("<frozen") or (path.is_relative_to(sysconfig.get_path("stdlib")) and not installed)
    name = getattr(code, "co_qualname", code.co_name)
    return Function(file[-MAX_TEXT:], name[-MAX_TEXT:], standard or file.startswith("torch/"))


def _phase(outermost_first: Iterable[Function]) -> str:
    names = (f"{function.file}:{function.name}" for function in outermost_first)
    return next((phase for name in names for phase, marks in _PHASES.items() if re.search(marks, name)), "other")


class Sampler:
    """Adds up the time under each stack of the thread that makes it, until it is stopped."""

    def __init__(self, gpu_is_idle: Callable[[], bool]) -> None:
        self._target = threading.get_ident()
        self._gpu_is_idle = gpu_is_idle
        self._codes: dict[int, CodeType] = {}
        self._stacks: dict[tuple[tuple[int, int], ...], float] = defaultdict(float)
        self._gpu_busy = 0.0
        self._running = True
        self._switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_INTERVAL)
        self._thread = threading.Thread(target=self._sample, name="fms-perf-profiler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._running = False
        self._thread.join()
        sys.setswitchinterval(self._switch_interval)

    def _sample(self) -> None:
        last = time.perf_counter()
        while True:
            time.sleep(INTERVAL)
            if not self._running:
                return
            stack, idle = self._stack(), self._gpu_is_idle()
            # A call that keeps the interpreter lock delays the sample, so each weighs the time since the last.
            now = time.perf_counter()
            if idle:
                self._stacks[stack] += now - last
            else:
                self._gpu_busy += now - last
            last = now

    def _stack(self) -> tuple[tuple[int, int], ...]:
        stack = []
        frame = sys._current_frames().get(self._target)
        while frame is not None:
            code = frame.f_code
            self._codes[id(code)] = code
            stack.append((id(code), frame.f_lineno or code.co_firstlineno))
            frame = frame.f_back
        return tuple(stack)

    def record(self) -> dict[str, Any]:
        functions = {key: _function(code) for key, code in self._codes.items()}
        phases: dict[str, float] = defaultdict(float)
        sites: dict[tuple[Any, ...], float] = defaultdict(float)
        for stack, seconds in self._stacks.items():
            phase = _phase(functions[key] for key, _ in reversed(stack))
            phases[phase] += seconds
            if own := [(key, line) for key, line in stack if not functions[key].plumbing]:
                (key, line), leaf = own[0], functions[stack[0][0]]
                source = linecache.getline(self._codes[key].co_filename, line).strip()[:MAX_TEXT]
                callers = tuple(dict.fromkeys(functions[key][:2] for key, _ in own))[:MAX_CALLERS]
                sites[callers, line, source, f"{leaf.file}:{leaf.name}" if leaf.plumbing else None, phase] += seconds
        heaviest = sorted(sites.items(), key=lambda site: -site[1])[:MAX_SITES]
        while len(json.dumps(listed := _listed(heaviest))) > MAX_RECORD:
            heaviest = heaviest[: len(heaviest) * 3 // 4]
        return {"qualified": sys.version_info >= (3, 11), "phases": phases, "gpu_busy": self._gpu_busy, **listed}


def _listed(sites: list[tuple[tuple[Any, ...], float]]) -> dict[str, Any]:
    """Sites name their functions, innermost first, by position in one shared list."""
    positions: dict[tuple[str, str], int] = {}
    rows = [
        {
            "stack": [positions.setdefault(function, len(positions)) for function in callers],
            **dict(zip(("line", "source", "inside", "phase"), rest)),
            "seconds": round(seconds, 6),
        }
        for (callers, *rest), seconds in sites
    ]
    return {"sites": rows, "functions": list(positions)}


def operator_times(events: Iterable[Any], steps: int) -> dict[str, Any]:
    """Seconds a step from torch's profiler: each operator's kernels, and each CUDA call while no kernel ran."""
    host: list[Any] = []
    device: list[Any] = []
    for event in events:
        (host if event.device_type.name == "CPU" else device).append(event)
    # Annotations such as Optimizer.step are mirrored on the GPU's timeline, where they span the gaps too.
    annotations = {event.name for event in host}
    busy_until = _coverage((e.time_range.start, e.time_range.end) for e in device if e.name not in annotations)
    operators: dict[tuple[str, str], float] = defaultdict(float)
    phases: dict[str, float] = defaultdict(float)
    for event in host:
        if re.match("cu(da)?[A-Z]", event.name):
            start, end = event.time_range.start, event.time_range.end
            operators[event.name, "host"] += (end - start - busy_until(end) + busy_until(start)) / 1e6 / steps
        elif seconds := sum(k.duration for k in event.kernels if k.name not in annotations) / 1e6 / steps:
            operators[event.name[:MAX_TEXT], "gpu"] += seconds
            phases[_operator_phase(event)] += seconds
    heaviest = sorted(operators.items(), key=lambda operator: -operator[1])[:MAX_OPERATORS]
    rows = [{"name": name, "where": where, "seconds": seconds} for (name, where), seconds in heaviest]
    return {"operators": rows, "gpu_phases": phases}


def _coverage(spans: Iterable[tuple[float, float]]) -> Callable[[float], float]:
    """A function from a moment to how much of the time before it these spans cover."""
    starts: list[float] = []
    ends: list[float] = []
    for start, end in sorted(spans):
        if ends and start <= ends[-1]:
            ends[-1] = max(ends[-1], end)
        else:
            starts.append(start)
            ends.append(end)
    totals = list(itertools.accumulate(end - start for start, end in zip(starts, ends)))

    def until(moment: float) -> float:
        last = bisect.bisect_right(starts, moment) - 1
        return totals[last] - max(0.0, ends[last] - moment) if last >= 0 else 0.0

    return until


def _operator_phase(event: Any) -> str:
    phase = "forward"
    while event is not None:
        if event.name.startswith("autograd::engine"):
            return "backward"
        if event.name.startswith(("Optimizer.", "aten::_foreach")):
            phase = "optimizer"
        event = event.cpu_parent
    return phase


class Profiler:
    """Call `start` after warm-up, `step` after each later optimizer step and then `stop`, on the training thread."""

    def __init__(self, device: Any) -> None:
        torch: Any = sys.modules.get("torch")
        self._torch: Any = torch if torch and getattr(device, "type", None) == "cuda" else None
        self._tracer: Any = None
        self._traced_steps = 0
        self._tracing = False

    def start(self) -> None:
        if self._torch:
            activity = self._torch.profiler.ProfilerActivity
            self._torch.cuda.synchronize()
            self._tracer = self._torch.profiler.profile(activities=[activity.CPU, activity.CUDA])
            self._tracer.start()
            self._tracing = True
        else:
            self._begin_sampling()

    def step(self) -> None:
        if self._tracing:
            self._traced_steps += 1
            if self._traced_steps == OPERATOR_STEPS:
                self._begin_sampling()

    def stop(self, steps: int) -> dict[str, Any]:
        """The record of the `steps` optimizer steps since `start`."""
        if self._tracing:
            self._traced_steps = steps
            self._begin_sampling()
        self._sampler.stop()
        sampled = steps - self._traced_steps
        record = {"steps": sampled, **self._sampler.record()}
        if self._torch:
            counters = self._allocator().items()
            record["allocator"] = {name: count - self._counters[name] for name, count in counters}
            record.update(operator_times(self._tracer.events(), max(1, self._traced_steps)))
        return record

    def _begin_sampling(self) -> None:
        if self._tracing:
            self._torch.cuda.synchronize()
            self._tracer.stop()
            self._tracing = False
        self._counters = self._allocator() if self._torch else {}
        self._sampler = Sampler(self._torch.cuda.current_stream().query if self._torch else lambda: True)

    def _allocator(self) -> dict[str, int]:
        statistics = self._torch.cuda.memory_stats()
        return {name: statistics[name] for name in _COUNTERS if name in statistics}
