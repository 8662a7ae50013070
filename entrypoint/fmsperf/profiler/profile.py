"""The profile of one process: which instrument runs when, and the record that they make together.

Watching memory slows a process down and so does torch's profiler, so each gets steps of its own: memory first, then
the trace, and the sampler gets the rest.
"""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fmsperf import protocol
from fmsperf.channel import emit
from fmsperf.profiler import kernels, workers
from fmsperf.profiler.allocations import GpuMemory, HostMemory, Resident, growth, refused
from fmsperf.profiler.sampler import Sampler
from fmsperf.profiler.sites import Listing, Stack, Tally, phase_of, sites_of, summed
from fmsperf.system import accelerator

WATCHED_STEPS, TRACED_STEPS = 5, 2
_TIMED, _WATCHED = {"steps", "slowing"}, {"host_memory", "gpu_memory", "leak"}
_UNBOOKED = "unbooked"
_ALSO_IN = {
    "data_preparation": "startup",
    "startup": "warm_up",
    "new_shapes": "warm_up",
    "data_loading": "other_work",
    "later_steps": "other_work",
    "final_save": "checkpoints",
}
"""Where else a part's time is sampled."""
MAX_OPERATORS = 100
_COUNTERS = ("num_device_alloc", "num_device_free", "num_alloc_retries", "num_sync_all_streams", "num_ooms")
_WORKER_SAVES_EVERY = 0.2
# A process that runs out of host memory is killed, so the record is also sent whenever memory has grown this much.
_GROWN, _GROWN_BYTES = 1.25, 2**27


def _last_untimed(wanted: set[str], steps: int) -> int:
    """The last of the steps that warm up, and in which memory is watched."""
    if not wanted & _TIMED:
        return steps
    if wanted & {"slowing", "leak"}:
        return steps // 2
    return max(steps // 5, min(WATCHED_STEPS, steps // 2) if wanted & _WATCHED else 1)


class Profiler:
    """Make it as the process starts, and call the rest on the training thread."""

    def __init__(self, wanted: Collection[str], steps: int, folder: Path) -> None:
        """`wanted` names what to explain: `host_memory`, `gpu_memory`, `leak`, and parts of the full run."""
        self._wanted, self._folder = set(wanted), folder
        self._host = HostMemory() if "host_memory" in wanted else None
        self._gpu: GpuMemory | None = None
        self._resident = Resident()
        self._highest_in_training = self._sent_at = 0
        self._last_untimed = _last_untimed(self._wanted, steps)
        stretch = (self._last_untimed - 1) // 2
        self._marked_steps = {self._last_untimed - n * stretch for n in range(3)}
        self._marks: dict[str, dict[int, Tally]] = defaultdict(dict)
        self._device: Any = None
        self._tracer: kernels.Tracer | None = None
        self._trace: tuple[list[kernels.Event], list[Stack]] = [], []
        self._traced_steps = self._sampled_steps = 0
        self._counters: list[dict[str, int]] = []
        self._forked: float | None = None
        self._saved = 0.0
        self._sampler = Sampler("startup", self._on_sample)

    def torch_imported(self) -> None:
        if "gpu_memory" in self._wanted:
            self._gpu = GpuMemory()

    def forked(self) -> None:
        self._forked = self._saved = time.time()
        if self._host:
            self._host.forget()
        self._sampler = Sampler("startup", self._on_sample)

    def begin_training(self, device: Any) -> None:
        self._forked = None
        self._sampler.part = "warm_up"
        if accelerator.is_gpu(module := accelerator.module_of(device)):
            self._device = module
            self._sampler.gpu_is_idle = module.current_stream(device).query
            # Backward passes would run on a thread of their own, where neither samples nor marks follow.
            sys.modules["torch"].autograd.set_multithreading_enabled(False)
        if self._host:
            self._host.start()

    def end_step(self, step: int) -> None:
        if self._gpu and step <= self._last_untimed:
            self._gpu.replay()
        for metric, memory in self._memories().items() if step in self._marked_steps else ():
            self._marks[metric][step] = memory.alive()
        if self._sampler.part == "steps":
            self._sampled_steps += 1
            self._counters[1:] = [self._allocator()]
        elif self._tracer:
            self._traced_steps += 1
            if self._traced_steps == (TRACED_STEPS if self._device else 1):
                self._stop_tracing()
                self._sample_steps()
        elif step == self._last_untimed and self._wanted & _TIMED:
            self._sampler.part = ""
            if self._host:
                self._host.pause()
            if "torch" in sys.modules:
                self._tracer = kernels.Tracer(self._device)
            else:
                self._sample_steps()

    def fast_forward(self) -> None:
        self._stop_tracing()
        if self._host and self._wanted - _TIMED - _WATCHED:
            self._host.pause()
        elif self._host:
            self._host.start()
        # A GPU's work in these parts has no trace to explain it, so there a line that waits for it is blamed.
        self._sampler.gpu_is_idle = lambda: True
        self._sampler.part = _UNBOOKED

    def book(self, part: str) -> None:
        for stack, seconds in self._sampler.seconds.pop(_UNBOOKED, {}).copy().items():
            self._sampler.seconds[part][stack] += seconds

    def stop(self) -> None:
        self._sampler.stop()
        self._stop_tracing()
        if self._host:
            self._host.pause()
        if self._gpu:
            self._gpu.stop()

    def record(self, error: BaseException | None = None) -> dict[str, Any]:
        listing, forked = Listing(), workers.load(self._folder)
        seconds = {part: workers.with_waits_explained(t, forked) for part, t in self._sampler.seconds.items()}
        parts = {
            part: summed(seconds.get(part, {}), seconds.get(_ALSO_IN.get(part, "none"), {}))
            for part in self._wanted - _TIMED - _WATCHED
        }
        return {
            "steps": self._steps(listing, seconds.get("steps", {})) if self._sampled_steps else None,
            "parts": {part: listing.rows(sites_of(tally)) for part, tally in parts.items()},
            **self._memory(listing, self._memories(), error),
        }

    def _memory(self, listing: Listing, memories: dict[str, Any], error: BaseException | None) -> dict[str, Any]:
        rows = {}
        for metric, memory in memories.items():
            peak = summed(memory.peak(), refused(error) if (memory is self._gpu) == ("GPU" in str(error)) else {})
            if memory is self._host and self._resident.highest > self._highest_in_training and not error:
                peak = self._resident.peak()
            elif memory is self._host:
                peak = summed(peak, self._resident.alive())
            if memory is self._host:
                peak = summed(peak, workers.memory_together(workers.load(self._folder)))
            accumulating = sites_of(growth(self._marks[metric]))
            rows[metric] = {"peak": listing.rows(sites_of(peak)), "growth": listing.rows(accumulating)}
        return {"memory": rows, "qualified": sys.version_info >= (3, 11), "frames": listing.frames()}

    def _steps(self, listing: Listing, seconds: Tally) -> dict[str, Any]:
        """In seconds a step. The trace shares out the time in which the sampler saw the GPU at work."""
        steps, traced = self._sampled_steps, max(1, self._traced_steps)
        device, busy = kernels.device_time(*self._trace), self._sampler.gpu_busy["steps"] / steps
        scale = busy / (sum(sum(tally.values()) for tally in device.kernels.values()) or 1)
        phases: dict[str, float] = defaultdict(float, {} if device.kernels or not busy else {"GPU": busy})
        for stack, amount in seconds.items():
            phases[phase_of(stack)] += amount / steps
        rows = listing.rows(sites_of(seconds), steps)
        rows += listing.rows(sites_of(device.reallocation, "reallocation"), traced)
        for phase, tally in device.kernels.items():
            phases[phase] += sum(tally.values()) * scale
            rows += listing.rows(sites_of({stack: amount * scale for stack, amount in tally.items()}, phase))
        heaviest = sorted(device.operators.items(), key=lambda operator: -operator[1])[:MAX_OPERATORS]
        before, after = self._counters
        return {
            "sites": rows,
            "phases": phases,
            "gpu_busy": busy,
            "operators": [{"name": name, "where": where, "seconds": s / traced} for (name, where), s in heaviest],
            "allocator": {name: (count - before[name]) / steps for name, count in after.items()},
            "traits": kernels.traits(self._trace[0]) if self._trace[0] else {},
        }

    def _on_sample(self, part: str, stack: Stack) -> None:
        if self._host:
            self._host.sample()
        if self._forked:
            if time.time() > self._saved + _WORKER_SAVES_EVERY:
                memory = self._host.peak() if self._host else {}
                workers.save(self._folder, self._forked, self._sampler.seconds["startup"], memory)
                self._saved = time.time()
        elif self._host and part == "startup":
            self._resident.sample(stack)
        elif self._host:
            self._highest_in_training = size = max(self._highest_in_training, Resident.now())
            if size > max(self._sent_at, self._resident.total) * _GROWN + _GROWN_BYTES:
                self._sent_at = size
                emit(protocol.Profile(profile=self._memory(Listing(), {"host_memory": self._host}, None)))

    def _memories(self) -> dict[str, Any]:
        gpu = self._gpu if self._device else None
        return {name: memory for name, memory in {"host_memory": self._host, "gpu_memory": gpu}.items() if memory}

    def _sample_steps(self) -> None:
        self._counters = [self._allocator()]
        self._sampler.part = "steps"

    def _stop_tracing(self) -> None:
        if self._tracer:
            self._trace, self._tracer = self._tracer.stop(), None

    def _allocator(self) -> dict[str, int]:
        statistics = self._device.memory_stats_as_nested_dict() if self._device else {}
        return {name: statistics[name] for name in _COUNTERS if name in statistics}
