"""What the skipped steps show: the loader's pace, and work on a schedule of its own, such as a callback's."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from fmsperf.whole_run.recurring import steady_growth

BLOCK = 20
"""Steps are added up in blocks of the fewest that a trial times, so what recurs in every block is in its step time."""
_NEIGHBOURS = 5
"""A block's usual time is the median of so many around it, and the rest is a spike."""
_QUARTERS, _NOISE = 4, 0.1
"""Growth must show from each quarter of the blocks to the next. That of time must pass this share of the first."""


class Block(NamedTuple):
    work: float
    waiting: float
    usual_work: float
    """Of a median step."""
    fetched: bool
    memory: dict[str, int]


class Overhead:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.strays: list[float] = []
        """What steps outside the blocks took beyond their due."""
        self._steps: list[tuple[float, float]] = []

    def add(self, work: float, waiting: float) -> bool:
        """Takes a skipped step. True if that fills a block."""
        self._steps.append((work, waiting))
        return len(self._steps) == BLOCK

    def end_block(self, fetched: bool, memory: dict[str, int]) -> None:
        (work, waiting), self._steps = zip(*self._steps), []
        self.blocks.append(Block(sum(work), sum(waiting), statistics.median(work), fetched, memory))

    def flush(self) -> None:
        """Steps that fill no block."""
        self.strays += [work - self.pace() for work, _ in self._steps]
        self._steps = []

    def pace(self) -> float:
        """The usual seconds of a skipped step of late."""
        return _median([block.work + block.waiting for block in self.blocks[-_NEIGHBOURS:]]) / BLOCK

    def added_to_a_step(self) -> float:
        """The work that a usual step has gained since the first blocks."""
        usual = [block.usual_work for block in self.blocks if block.fetched]
        return _median(usual[-3:]) - _median(usual[:3])

    def seconds(self, steps: int, step_time: float) -> dict[str, float]:
        """By part, what so many steps spend beyond what the timed steps did."""
        fetched, others = ([block for block in self.blocks if block.fetched == kind] for kind in (True, False))
        if not fetched:
            return {"other_work": sum(max(0.0, stray) for stray in self.strays)}
        first, last = (_median([block.work for block in part]) for part in (fetched[:3], fetched[-_NEIGHBOURS:]))
        # Blocks that fetched nothing lack the loader's work, so they go on from the last that did.
        offset = last - _median([block.work for block in others[:3]])
        work = [block.work for block in fetched] + [block.work + offset for block in others]
        paces = _usual([block.waiting for block in fetched])
        levels = _usual(work)
        spikes = [time - level for time, level in zip(work, levels)]
        spikes[: len(paces)] = [spike + block.waiting - pace for spike, block, pace in zip(spikes, fetched, paces)]
        # A spike recurs only if another comes near it.
        *_, second, largest = sorted([0.0, 0.0, *spikes])
        recurring = sum(spikes) - (largest if largest > 2 * second else 0)
        unseen = max(0.0, steps / BLOCK - len(work))
        growth = _growth(levels, _NOISE * first)
        strays = sum(max(0.0, stray - second) for stray in self.strays)
        waits = [max(0.0, pace + first - BLOCK * step_time) for pace in paces]
        return {
            "later_steps": sum(levels) - first * len(work) + unseen * (levels[-1] - first + growth * unseen / 2),
            "other_work": sum(spikes) + strays + unseen * recurring / len(work),
            "data_loading": sum(waits) + _median(waits[-_NEIGHBOURS:]) * max(0.0, steps / BLOCK - len(waits)),
        }

    def kept(self, steps: int) -> dict[str, float]:
        """By peak, the bytes that so many more steps would keep."""
        names = self.blocks[0].memory if self.blocks else ()
        return {name: _growth([block.memory[name] for block in self.blocks]) * steps / BLOCK for name in names}


def _median(values: Sequence[float]) -> float:
    return statistics.median(values) if values else 0


def _usual(values: Sequence[float]) -> list[float]:
    starts = (max(0, min(place - _NEIGHBOURS // 2, len(values) - _NEIGHBOURS)) for place in range(len(values)))
    return [_median(values[start : start + _NEIGHBOURS]) for start in starts]


def _growth(values: Sequence[float], noise: float = 0) -> float:
    """From one block to the next."""
    size = len(values) // _QUARTERS
    quarters = [_median(values[place * size : (place + 1) * size]) for place in range(_QUARTERS)]
    return steady_growth(quarters, noise) / size if size else 0
