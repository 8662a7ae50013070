"""The noise that a comparison expects, from earlier ones of the same workload on the same hardware."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, Self

from fms_perf.judge.rules.sequential import RUNS_TO_FORGIVE_ONE, Prior
from fms_perf.trial import Record

_FEWEST, _ENOUGH = 4, 20
"""Degrees of freedom: those that make a history, and those after which older comparisons are passed over."""
_LEAST = 0.004**2
"""No smaller variance is believed."""
_GUESS_FOR_A_TIME, _GUESS = 0.1, 0.03
"""Without a history: the deviation of a log ratio on a very busy machine."""
_REMEMBERED = 3
"""An erratic candidate casts doubt on so many comparisons after it, or until one passes."""


class Scatter(Record):
    """The variances of one metric over the pairs of one comparison, on a log scale."""

    freedom: int
    ratios: float
    levels: float
    """Of what both sides of a pair have in common, which shows how calm the machine is."""
    steps: float = 0
    """What the noise from step to step adds to a ratio."""

    @classmethod
    def of(cls, before: Sequence[float], after: Sequence[float], steps: float) -> Self:
        both = list(zip(before, after, strict=True))
        ratios = _variance([math.log(now / was) for was, now in both])
        levels = _variance([math.log(now * was) / 2 for was, now in both])
        return cls(freedom=len(both) - 1, ratios=ratios, levels=levels, steps=steps)


class Precedent(Record):
    """What a finished comparison leaves to later ones."""

    workload: str
    hardware: str
    end: Literal["passed", "erratic", "other"]
    """`erratic`: the candidate had fast and slow runs, or good and failed ones."""
    scatter: dict[str, Scatter]


def prior(metric: str, now: Scatter, history: Sequence[Precedent]) -> Prior:
    """`history` has the latest first. It is widened by as much as the machine or the steps are noisier now."""
    past: list[Scatter] = []
    for each in history:
        if metric in each.scatter and each.end != "erratic" and sum(old.freedom for old in past) < _ENOUGH:
            past.append(each.scatter[metric])
    weights = [old.freedom for old in past]
    if sum(weights) < _FEWEST:
        guess = _GUESS_FOR_A_TIME if metric.endswith("_time") else _GUESS
        return Prior(math.sqrt(guess**2 + now.steps), is_measured=False)
    ratios, levels, steps = (
        statistics.fmean([getattr(old, name) for old in past], weights) for name in ("ratios", "levels", "steps")
    )
    noisier = max(1, now.levels / max(levels, _LEAST), now.steps / max(steps, _LEAST))
    return Prior(math.sqrt(max(noisier * ratios, now.steps, _LEAST)), is_measured=True)


def pairs_to_clear(history: Sequence[Precedent]) -> int:
    """A fault in every second run escapes three pairs one time in eight. It tends to stay in the next image, so
    once it has been seen, a pass needs as many good runs as after a failure."""
    ends = [each.end for each in history[:_REMEMBERED] if each.end != "other"]
    return RUNS_TO_FORGIVE_ONE if ends[:1] == ["erratic"] else 0


def _variance(values: Sequence[float]) -> float:
    """Many times faster than the standard library's, which works in fractions."""
    mean = statistics.fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)
