"""What the real steps of a fast-forward show: how the arithmetic changes over the run, and with a batch's size."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_CLASS = 1.25
"""Batches whose sizes are within this factor are priced together."""
_SAMPLES = 2
"""Of each class. The first may meet a new shape."""
_LARGER = 1.05
"""A batch must be so much larger than all before it to be trained on for its memory, or sorted data would all be."""


class Step(NamedTuple):
    sizes: Sequence[int]
    """Of its micro-batches."""
    seconds: float


class Window(NamedTuple):
    """A few real steps in a row."""

    step: int
    steps: list[Step]
    follows_a_part: bool
    """If its steps differ from the last window's, they have done so only since that part."""


class Arithmetic:
    def __init__(self, timed: Sequence[Step]) -> None:
        self.windows: list[Window] = []
        self._timed = timed
        self._passes: list[tuple[int, float]] = []
        """The size and seconds of each real forward and backward pass."""
        self._unusual: dict[int, list[int]] = defaultdict(list)
        """By class, the batches that are larger or smaller than all of the timed steps'."""
        self._prices: dict[int, list[float]] = defaultdict(list)
        self._fit()

    def _fit(self) -> None:
        """A straight line through the timed steps, between constant and proportional to their size."""
        sizes, seconds = [sum(step.sizes) for step in self._timed], [step.seconds for step in self._timed]
        self._size, self._seconds = statistics.fmean(sizes), statistics.fmean(seconds)
        covariance = sum((size - self._size) * time for size, time in zip(sizes, seconds))
        slope = covariance / (sum((size - self._size) ** 2 for size in sizes) or 1)
        self._slope = min(max(slope, 0), self._seconds / (self._size or 1))
        every = [size for step in self._timed for size in step.sizes] or [0]
        self._usual, self.largest = (min(every), max(every)), max(every)

    def calibrate(self) -> None:
        """After the first window. Where the timed steps' sizes are unknown, or in another unit, its own stand in."""
        sizes = [size for step in self.windows[0].steps for size in step.sizes]
        if sizes and not self._usual[0] / 2 <= statistics.median(sizes) <= self._usual[1] * 2:
            self._slope, self._usual, self.largest = 0, (min(sizes), max(sizes)), max(sizes)
            self._unusual.clear()

    def wants(self, size: int) -> bool:
        """Whether this batch should really be trained on."""
        return size > _LARGER * self.largest or (
            not self._is_usual(size) and len(self._prices[_class(size)]) < _SAMPLES
        )

    def count(self, size: int) -> None:
        if not self._is_usual(size):
            self._unusual[_class(size)].append(size)

    def trained(self, size: int, seconds: float) -> None:
        self.largest = max(self.largest, size)
        self._passes.append((size, seconds))
        if not self._is_usual(size):
            self._prices[_class(size)].append(seconds / size)

    def unusual_batches(self) -> float:
        """The seconds that those which were counted take beyond as many usual ones."""
        passes = statistics.fmean(len(step.sizes) for step in self._timed)
        usual = [seconds / self._relative(size * passes) for size, seconds in self._passes if self._is_usual(size)]
        priced = [(sizes, min(self._prices[kind])) for kind, sizes in self._unusual.items() if self._prices[kind]]
        return sum(price * sum(sizes) - statistics.median(usual) * len(sizes) for sizes, price in priced if usual)

    def later_steps(self, steps: int, against_first: bool) -> float:
        """The seconds that a run of so many steps takes beyond the timed steps' pace.

        `against_first` where the windows are timed in another way than those, so that only the first is a measure.
        """
        levels = [(window, level) for window in self.windows if (level := self._level(window.steps))]
        usual = levels[0][1] if against_first and levels else self._level(self._timed, True)
        total, step, last = 0.0, self.windows[0].step, 0.0
        for window, level in levels[1:]:
            change = level / usual - 1
            total += (window.step - step) * (last if window.follows_a_part else (last + change) / 2)
            step, last = window.step, change
        return self._seconds * (total + max(0, steps - step) * last)

    def _level(self, steps: Sequence[Step], all_usual: bool = False) -> float:
        usual = [step for step in steps if all_usual or all(map(self._is_usual, step.sizes))]
        # The lower median, since the first steps after a skipped stretch find the processor's caches cold.
        return statistics.median_low([step.seconds / self._relative(sum(step.sizes)) for step in usual] or [0])

    def _relative(self, size: float) -> float:
        """The time of a step of this size, over the mean."""
        return max(1 + self._slope * (size - self._size) / self._seconds, 1 / _CLASS**8)

    def _is_usual(self, size: int) -> bool:
        return not size or self._usual[0] <= size <= self._usual[1]


def _class(size: int) -> int:
    return round(math.log(size, _CLASS))
