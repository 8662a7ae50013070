"""Readings that the probe takes at every step. They must be cheap, and must never leave the GPU without work."""

from __future__ import annotations

import os
import resource
import sys
from collections import defaultdict
from time import perf_counter
from typing import Any, Callable

from fmsperf.system import accelerator, gpu, memory

ALLOCATOR_COUNTERS = ("num_alloc_retries", "num_ooms", "num_device_alloc", "num_device_free", "num_sync_all_streams")
_LEAST_CALIBRATION_SECONDS = 0.001


class HostMeter:
    """For training on the CPU, or on a device of which we can only `wait` until it is done."""

    queued = False
    """Whether the values of `fetch` arrive later."""

    def __init__(self, wait: Callable[[], None] | None = None) -> None:
        self._wait, self._children = wait or (lambda: None), 0
        self._page = resource.getpagesize()
        self._statm = os.open("/proc/self/statm", os.O_RDONLY) if sys.platform == "linux" else None

    def fetch(self, scalars: list[Any]) -> Callable[[], list[float]]:
        """Starts to read these tensors or numbers, and returns the function that gives their values."""
        return lambda: list(map(float, scalars))

    def settled_time(self) -> float:
        """The present, once the device has done all that it was given. Never for a timed step."""
        self._wait()
        return perf_counter()

    def end_forward(self) -> None:
        """Memory is near its peak."""

    def end_step(self) -> None:
        self._wait()

    def refill(self, seconds: float) -> None:
        """After a pause, gives the device's queue as much as it held before, so that it hides the same host work."""

    def take_filler(self) -> float:
        """Once the device has settled: how long it took for what `refill` gave it."""
        return 0.0

    def outside_allocator(self) -> int | None:
        """What this process holds of its GPU beside torch's tensors: its context, and the buffers of libraries."""
        return None

    def memory(self) -> dict[str, Any]:
        if self._statm is None:
            return {"host_memory": memory.peak(os.getpid())}
        return {"host_memory": int(os.pread(self._statm, 64, 0).split()[1]) * self._page}

    def in_use(self) -> dict[str, int]:
        """What has not been freed, by the peak that it counts towards."""
        return {"peak_host_memory": memory.in_use()}

    def look_at_children(self) -> None:
        """Takes milliseconds for each loader worker."""
        self._children = max(self._children, memory.added_by_children(os.getpid()))

    def peaks(self) -> dict[str, Any]:
        own = memory.peak(os.getpid())
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        graphs = counters.get("stats", {}).get("unique_graphs", 0)
        return {"peak_host_memory": own + self._children, "children_memory": self._children, "compilations": graphs}


class GpuMeter(HostMeter):
    """For a device that works through a queue, while the CPU runs ahead."""

    queued = True

    def __init__(self, module: Any, device: Any) -> None:
        super().__init__()
        self._module, self._device = module, sys.modules["torch"].empty(0, device=device).device  # with its index
        self._allocated: dict[Any, int] = defaultdict(int)
        self._reserved = self._fullest_pass = self._stranded = 0
        self._last_step: Any = None
        self._cycles_a_second = 1e9
        self._filler: tuple[Any, Any, int] | None = None

    def _mark(self, timed: bool = False) -> Any:
        event = self._module.Event(enable_timing=timed)
        event.record(self._module.current_stream(self._device))
        return event

    def fetch(self, scalars: list[Any]) -> Callable[[], list[float]]:
        if not scalars or any(getattr(scalar, "device", None) != self._device for scalar in scalars):
            return super().fetch(scalars)
        copy, copied = sys.modules["torch"].stack(scalars).to("cpu", non_blocking=True), self._mark()

        def values() -> list[float]:
            copied.synchronize()
            return list(map(float, copy.flatten().tolist()))

        return values

    def settled_time(self) -> float:
        for device in self._allocated or [self._device]:
            self._module.synchronize(device)
        return perf_counter()

    def end_forward(self) -> None:
        """The activations have now filled what gaps they can, so the others are lost to fragmentation."""
        statistics = self._statistics(self._device)
        if (used := statistics["allocated_bytes"]["all"]["current"]) >= self._fullest_pass:
            self._fullest_pass = used
            self._stranded = statistics.get("inactive_split_bytes", {}).get("all", {}).get("current", 0)

    def end_step(self) -> None:
        """Waits for the step before. The GPU still has a whole step to do, and our clock keeps to its pace."""
        before, self._last_step = self._last_step, self._mark()
        if before:
            before.synchronize()

    def refill(self, seconds: float) -> None:
        if hasattr(self._module, "_sleep"):
            began, cycles = self._mark(timed=True), int(seconds * self._cycles_a_second)
            self._module._sleep(cycles)
            self._filler = began, self._mark(timed=True), cycles

    def take_filler(self) -> float:
        filler, self._filler = self._filler, None
        seconds: float = filler[0].elapsed_time(filler[1]) / 1000 if filler else 0.0
        if filler and seconds > _LEAST_CALIBRATION_SECONDS:
            self._cycles_a_second = filler[2] / seconds
        return seconds

    def memory(self) -> dict[str, Any]:
        return {**super().memory(), "gpu_memory": self._statistics(self._device)["allocated_bytes"]["all"]["current"]}

    def in_use(self) -> dict[str, int]:
        return {**super().in_use(), "peak_gpu_memory": self.memory()["gpu_memory"]}

    def peaks(self) -> dict[str, Any]:
        """Of the fullest GPU that this process uses."""
        for index in range(self._module.device_count()):
            if self._module.memory_reserved(index):
                self._statistics(index)
        statistics = self._statistics(self._device)
        return {
            **super().peaks(),
            "peak_gpu_memory": min(max(self._allocated.values()) + self._stranded, self._reserved),
            "peak_gpu_reserved": self._reserved,
            "allocator": {name: statistics[name] for name in ALLOCATOR_COUNTERS if name in statistics},
        }

    def outside_allocator(self) -> int | None:
        held = gpu.held_by_this_process(str(getattr(self._module.get_device_properties(self._device), "uuid", "")))
        return held and max(0, held - self._module.memory_reserved(self._device))

    def _statistics(self, device: Any) -> Any:
        # memory_allocated() and its like flatten and sort this whole tree on each call. We keep the peaks ourselves,
        # since a trainer may reset torch's.
        statistics = self._module.memory_stats_as_nested_dict(device)
        self._allocated[device] = max(self._allocated[device], statistics["allocated_bytes"]["all"]["peak"])
        self._reserved = max(self._reserved, statistics["reserved_bytes"]["all"]["peak"])
        return statistics


def meter_for(device: Any) -> HostMeter:
    accelerator.check(device)
    module = accelerator.module_of(device)
    return GpuMeter(module, device) if accelerator.is_gpu(module) else HostMeter(module and module.synchronize)


def count_tokens(batch: Any) -> tuple[list[Any], int]:
    """A micro-batch's real tokens, as terms that may still be on the device, and its tokens with padding."""
    # A batch is often a BatchEncoding, not a dict. A padding-free one has no mask.
    ids = batch.get("input_ids") if hasattr(batch, "get") else None
    if ids is None:
        return [], 0
    mask = batch.get("attention_mask")
    padded = ids.numel()
    return [mask.count_nonzero() if getattr(mask, "shape", None) == ids.shape else padded], padded
