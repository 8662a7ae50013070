"""Which sample each iteration trains on. The built-in trainer and `fms-perf dataset` share this code."""

from __future__ import annotations

from collections.abc import Iterable

_MASK = 2**64 - 1


class Skips:
    """--skip-train-iteration-range: on reaching a range, as many global batches as it has iterations are dropped.

    No counter moves, so the iterations of the range are still trained, on later data.
    """

    def __init__(self, ranges: Iterable[str]) -> None:
        self.ranges: list[tuple[int, int]] = []
        for start, end in sorted(tuple(map(int, text.split("-"))) for text in ranges):
            if self.ranges and start <= self.ranges[-1][1]:
                self.ranges[-1] = self.ranges[-1][0], max(end, self.ranges[-1][1])
            else:
                self.ranges.append((start, end))

    def position(self, consumed: int, batch_size: int) -> int:
        """The place in the training order of the sample that is trained on after `consumed` others."""
        iteration = consumed // batch_size + 1
        return consumed + batch_size * sum(end - start + 1 for start, end in self.ranges if start <= iteration)

    def samples(self, iteration: int, batch_size: int) -> range:
        first = self.position((iteration - 1) * batch_size, batch_size)
        return range(first, first + batch_size)


def shuffled(position: int, size: int, seed: int) -> int:
    """The index at this place of an endless order, in which each pass over `size` indices is a new permutation.

    A Feistel network gives one place at a time, so that no list of a replicated dataset is ever made, and gives the
    same order under every Python and torch.
    """
    epoch, index = divmod(position, size)
    half = ((size - 1).bit_length() + 1) // 2
    key = _mix(_mix(seed) + epoch)
    while True:
        left, right = divmod(index, 1 << half)
        for turn in range(4):
            left, right = right, left ^ _mix(key + 4 * right + turn) % (1 << half)
        index = left << half | right
        if index < size:
            return index


def _mix(value: int) -> int:
    """The SplitMix64 finaliser."""
    value = (value + 0x9E3779B97F4A7C15) & _MASK
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & _MASK
    return value ^ value >> 31
