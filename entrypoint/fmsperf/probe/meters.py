"""Readings that the probe takes at every step. They must be cheap, and must never make the CPU wait for the GPU."""

from __future__ import annotations

import os
import resource
import sys
from time import perf_counter
from typing import Any, Callable

from fmsperf.system import memory

ALLOCATOR_COUNTERS = ("num_alloc_retries", "num_ooms", "num_device_alloc", "num_device_free", "num_sync_all_streams")


class HostMeter:
    """For training on any device whose memory and queue we cannot see."""

    queued = False
    """Whether the values of `fetch` arrive later."""

    def __init__(self) -> None:
        self._children = 0
        self._page = resource.getpagesize()
        self._statm = os.open("/proc/self/statm", os.O_RDONLY) if sys.platform == "linux" else None

    def fetch(self, scalars: list[Any]) -> Callable[[], list[float]]:
        """Starts to read these tensors or numbers, and returns the function that gives their values."""
        return lambda: list(map(float, scalars))

    def settled_time(self) -> float:
        """The present, once the device has done all that it was given. Never for a timed step."""
        return perf_counter()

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


class CudaMeter(HostMeter):
    queued = True

    def __init__(self, device: Any) -> None:
        super().__init__()
        self._torch = sys.modules["torch"]
        self._device = device
        self._allocated = self._reserved = 0

    def fetch(self, scalars: list[Any]) -> Callable[[], list[float]]:
        if not scalars or not all(getattr(scalar, "is_cuda", False) for scalar in scalars):
            return super().fetch(scalars)
        copy = self._torch.stack(scalars).to("cpu", non_blocking=True)
        copied = self._torch.cuda.Event()
        copied.record(self._torch.cuda.current_stream(scalars[0].device))

        def values() -> list[float]:
            copied.synchronize()
            return list(map(float, copy.flatten().tolist()))

        return values

    def settled_time(self) -> float:
        self._torch.cuda.synchronize(self._device)
        return perf_counter()

    def memory(self) -> dict[str, Any]:
        return {**super().memory(), "gpu_memory": self._statistics()["allocated_bytes"]["all"]["current"]}

    def in_use(self) -> dict[str, int]:
        return {**super().in_use(), "peak_gpu_memory": self.memory()["gpu_memory"]}

    def peaks(self) -> dict[str, Any]:
        statistics = self._statistics()
        return {
            **super().peaks(),
            "peak_gpu_memory": self._allocated,
            "peak_gpu_reserved": self._reserved,
            "allocator": {name: statistics[name] for name in ALLOCATOR_COUNTERS if name in statistics},
        }

    def _statistics(self) -> Any:
        # memory_allocated() and its like flatten and sort this whole tree on each call. We keep the peaks ourselves,
        # since a trainer may reset torch's.
        statistics = self._torch.cuda.memory.memory_stats_as_nested_dict(self._device)
        self._allocated = max(self._allocated, statistics["allocated_bytes"]["all"]["peak"])
        self._reserved = max(self._reserved, statistics["reserved_bytes"]["all"]["peak"])
        return statistics


def count_tokens(batch: Any) -> tuple[list[Any], int]:
    """A micro-batch's real tokens, as terms that may still be on the device, and its tokens with padding."""
    # A batch is often a BatchEncoding, not a dict. A padding-free one has no mask.
    ids = batch.get("input_ids") if hasattr(batch, "get") else None
    if ids is None:
        return [], 0
    mask = batch.get("attention_mask")
    padded = ids.numel()
    return [mask.count_nonzero() if getattr(mask, "shape", None) == ids.shape else padded], padded
