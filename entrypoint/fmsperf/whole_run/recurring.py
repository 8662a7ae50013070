"""What a run does between its steps and after them, by name: evaluation, checkpoints, epoch turns, the final save."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from fmsperf import protocol
from fmsperf.channel import emit
from fmsperf.probe.meters import HostMeter

PEAKS = ("peak_host_memory", "peak_gpu_memory")
_ENOUGH = {"checkpoints": 2, "evaluation": 3, "epoch_turns": 2}
"""The first may warm up, and the second rotates a checkpoint away. A third tells kept memory from a cache."""
_ENOUGH_WHILE_GROWING, _GROWING = 6, 0.1
"""A part that takes a tenth longer each time is followed further. Noise seldom rises five times in a row."""
_CHEAP, _MOST_WHILE_CHEAP = 10, 12
"""While a part has cost less than so many steps it is repeated, up to a dozen times, as some errors come only then."""


def steady_growth(values: Sequence[float], noise: float = 0) -> float:
    """The least rise from one value to the next, if all are beyond `noise`. A step or a filled cache gives 0."""
    least = min((after - before for before, after in zip(values, values[1:])), default=0)
    return least if least > noise else 0


class Recurring:
    def __init__(self, meter: HostMeter) -> None:
        self.left_out: Counter[str] = Counter()
        self._meter = meter
        self._seconds: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        """By part, and by the step after which it happened."""
        self._held: dict[str, dict[int, dict[str, int]]] = defaultdict(dict)
        """Likewise, the memory that was in use afterwards."""
        self._peaks: dict[str, Any] = {}
        self._raised: dict[str, dict[str, int]] = defaultdict(dict)

    def add(self, part: str, step: int, seconds: float) -> None:
        self._seconds[part][step] += seconds

    def times(self, part: str) -> int:
        return len(self._seconds[part])

    def happened(self, part: str, step: int) -> bool:
        return step in self._seconds[part]

    def move(self, step: int, part: str, to: str) -> None:
        self.add(to, step, self._seconds[part].pop(step, 0))

    def is_known(self, part: str, step_time: float) -> bool:
        """Whether its repeats can be left out, and that is worth it."""
        if sum(self._seconds[part].values()) < _CHEAP * step_time and self.times(part) < _MOST_WHILE_CHEAP:
            return False
        return self.times(part) >= (_ENOUGH_WHILE_GROWING if self._growth(part) else _ENOUGH[part])

    def look_at_memory(self, part: str, step: int | None = None) -> None:
        """Credits the part with the peaks that have risen since the last call."""
        before, self._peaks = self._peaks, self._meter.peaks()
        raised = (name for name in PEAKS if name in before and self._peaks[name] > before[name])
        self._raised[part].update({name: self._peaks[name] for name in raised})
        if step is not None:
            self._held[part][step] = self._meter.in_use()

    def report(
        self, rank: int, part: str, seconds: float = 0, kept: dict[str, float] | None = None, **more: Any
    ) -> None:
        """`seconds` and `kept` bytes come on top of what happened and what was left out."""
        times, left_out, peaks = list(self._seconds[part].values()), self.left_out[part], dict(self._raised[part])
        seconds += sum(times) + left_out * statistics.median(times[1:] or times or [0])
        if self.times(part) >= _ENOUGH_WHILE_GROWING:
            seconds += self._growth(part) * left_out * (left_out + len(times)) / 2
        held = list(self._held[part].values())
        for name in self._peaks.keys() & PEAKS:
            each = steady_growth([memory[name] for memory in held]) if len(held) > 2 else 0
            if added := (kept or {}).get(name, 0) + each * left_out:
                peaks[name] = self._peaks[name] + round(added)
        emit(protocol.Part(rank, part, len(times) + left_out, seconds, **peaks, **more))

    def report_outside_allocator(self, rank: int) -> None:
        if held := self._meter.outside_allocator():
            emit(protocol.Part(rank, protocol.OUTSIDE_ALLOCATOR, peak_gpu_memory=held))

    def _growth(self, part: str) -> float:
        times = list(self._seconds[part].values())
        return steady_growth(times, _GROWING * times[0]) if times else 0
