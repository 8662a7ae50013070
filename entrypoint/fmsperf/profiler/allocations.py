"""What is alive at the peak of memory, and what accumulates, by the stack that allocated it."""

from __future__ import annotations

import os
import re
import sys
import tracemalloc
import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmsperf.profiler.sites import Stack, Tally, file_of, own_frames, stack_of, summed

_SMALLEST_TENSOR = 256
_TRACED_FRAMES = 6
_LONGEST_HISTORY = 500_000
# Python's objects are listed again once they have grown by this share and this many bytes.
_GROWN, _GROWN_BYTES = 1.1, 2**22


class Allocations:
    def __init__(self) -> None:
        self.total = self.highest = 0
        self._blocks: dict[Hashable, tuple[Stack, int]] = {}
        self._alive: Tally = defaultdict(float)
        self._peak: Tally | None = None
        """None while the present is the peak."""

    def __contains__(self, key: Hashable) -> bool:
        return key in self._blocks

    def add(self, key: Hashable, stack: Stack, size: int) -> None:
        self.free(key)
        self._blocks[key] = stack, size
        self._alive[stack] += size
        self.total += size
        if self.total > self.highest:
            self.highest, self._peak = self.total, None

    def free(self, key: Hashable) -> tuple[Stack, int]:
        stack, size = self._blocks.pop(key, ((), 0))
        if size:
            self._peak = self.peak()
            self._alive[stack] -= size
            self.total -= size
        return stack, size

    def alive(self) -> Tally:
        return self._alive.copy()

    def peak(self) -> Tally:
        return self.alive() if self._peak is None else self._peak


class Resident(Allocations):
    """The process's resident memory, credited to the stack that was sampled when it rose.

    It is rough, but it sees every allocator and costs nothing, which suits start-up. A fall is taken to free what
    came last.
    """

    def __init__(self) -> None:
        super().__init__()
        self._count = 0

    @staticmethod
    def now() -> int:
        with suppress(OSError):
            return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return 0

    def sample(self, stack: Stack) -> None:
        size = self.now()
        while self.total > size:
            self._count -= 1
            stack, _ = self.free(self._count)
        if size > self.total:
            self.add(self._count, stack, size - self.total)
            self._count += 1


class HostMemory:
    """Tensors on the CPU, seen as torch's operators return them, and Python's and NumPy's objects."""

    def __init__(self) -> None:
        self._tensors = Allocations()
        self._mode: Any = None
        self._objects_peak: Tally = {}
        self._listed_at = 0

    def start(self) -> None:
        if not self._mode:
            self._mode = _watching_tensors(self._add)
            self._mode.__enter__()
            self._listed_at = 0
            tracemalloc.start(_TRACED_FRAMES)

    def pause(self) -> None:
        if self._mode:
            self.alive()
            tracemalloc.stop()
            self._mode.__exit__(None, None, None)
            self._mode = None

    def forget(self) -> None:
        """In a forked process, which shares what its parent had."""
        self._tensors, self._objects_peak, self._listed_at = Allocations(), {}, 0
        tracemalloc.clear_traces()

    def sample(self) -> None:
        if tracemalloc.get_traced_memory()[0] > self._listed_at * _GROWN + _GROWN_BYTES:
            self._objects()

    def alive(self) -> Tally:
        return summed(self._tensors.alive(), self._objects())

    def peak(self) -> Tally:
        return summed(self._tensors.peak(), self._objects_peak)

    def _objects(self) -> Tally:
        size = tracemalloc.get_traced_memory()[0]
        try:
            statistics = tracemalloc.take_snapshot().statistics("traceback")
        except RuntimeError:  # paused
            return {}
        objects: Tally = {
            tuple((frame.filename, "", frame.lineno) for frame in reversed(entry.traceback)): entry.size
            for entry in statistics
        }
        objects = {stack: size for stack, size in objects.items() if not _is_our_bookkeeping(stack)}
        self._listed_at = max(self._listed_at, size)
        if sum(objects.values()) > sum(self._objects_peak.values()):
            self._objects_peak = objects
        return objects

    def _add(self, storage: Any) -> None:
        if storage._cdata not in self._tensors:
            self._tensors.add(storage._cdata, own_frames(stack_of(sys._getframe())), storage.nbytes())
            weakref.finalize(storage, self._tensors.free, storage._cdata).atexit = False


def _is_our_bookkeeping(stack: Stack) -> bool:
    files = (file_of(path) for path, _, _ in stack)
    return next((file.ours for file in files if file.ours or not file.plumbing), True)


def _watching_tensors(add: Any) -> Any:
    """A dispatch mode that passes each new storage on the CPU to `add`."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    def storages(values: Iterable[Any]) -> Iterator[Any]:
        for value in values:
            if isinstance(value, (list, tuple)):
                yield from storages(value)
            elif type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_cpu and value.layout == torch.strided:
                yield value.untyped_storage()

    def dispatch(_: Any, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        # An input's storage is not new, except in the operator through which torch.tensor() hands its result over.
        inputs = () if operator is torch.ops.aten.lift_fresh.default else [*args, *(kwargs or {}).values()]
        given = {storage._cdata for storage in storages(inputs)}
        for storage in storages([result]):
            if storage._cdata not in given and storage.nbytes() >= _SMALLEST_TENSOR:
                add(storage)
        return result

    members = {"__torch_dispatch__": dispatch, "supports_higher_order_operators": True}
    return type("FmsPerfTensors", (TorchDispatchMode,), members)()


class GpuMemory:
    """From the history that torch's CUDA allocator keeps. The backward pass's own tensors have no Python stack."""

    def __init__(self) -> None:
        self._cuda = sys.modules["torch"].cuda
        self._blocks = Allocations()
        self._wanted, self.is_recording = True, False
        # Deferred, since starting CUDA any earlier than the trainer does could change what it can do.
        self._cuda._lazy_call(self._record)

    def _record(self) -> None:
        if self._wanted and self._cuda.memory.get_allocator_backend() == "native":  # No other keeps a history.
            self._cuda.memory._record_memory_history(context="alloc", stacks="python", max_entries=_LONGEST_HISTORY)
            self.is_recording = True

    def stop(self) -> None:
        self._wanted = False
        self.replay()

    def alive(self) -> Tally:
        self.replay()
        return self._blocks.alive()

    def peak(self) -> Tally:
        self.replay()
        return self._blocks.peak()

    def replay(self) -> None:
        """Reads the history, and empties it."""
        if not self.is_recording:
            return
        history: list[Mapping[str, Any]] = self._cuda.memory._snapshot()["device_traces"][self._cuda.current_device()]
        self._cuda.memory._record_memory_history(enabled=None)
        self.is_recording = False
        self._record()
        for entry in history:
            if entry["action"] == "alloc":
                stack = tuple((frame["filename"], frame["name"], frame["line"]) for frame in entry.get("frames", ()))
                self._blocks.add(entry["addr"], stack, entry["size"])
            elif entry["action"] == "free_requested":
                self._blocks.free(entry["addr"])


def growth(marks: Mapping[int, Tally]) -> Tally:
    """Bytes a step, from what was alive after three steps. Only what grew in both stretches accumulates."""
    if len(marks) < 3:
        return {}
    (first, early), (middle, between), (last, late) = sorted(marks.items())
    rates = {
        stack: min(
            (size - (was := between.get(stack, 0))) / (last - middle), (was - early.get(stack, 0)) / (middle - first)
        )
        for stack, size in late.items()
    }
    return {stack: rate for stack, rate in rates.items() if rate > 0}


def refused(error: BaseException | None) -> Tally:
    """The allocation that failed, if this is torch's error for that."""
    asked = re.search(r"[Tt]ried to allocate ([\d.]+) (bytes|[KMG]iB)", str(error))
    if not error or not asked:
        return {}
    trace, frames = error.__traceback__, []
    while trace:
        path, function, _ = stack_of(trace.tb_frame)[0]
        frames.append((path, function, trace.tb_lineno))
        trace = trace.tb_next
    return {own_frames(tuple(reversed(frames))): float(asked[1]) * 1024 ** "bKMG".index(asked[2][0])}
