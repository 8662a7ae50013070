"""How one step of a search is settled.

An ordinary comparison asks whether there is any change. A step asks only which of the two ends a candidate is like,
and the ends have shown how far apart those are and how noisy a run is. That takes far fewer runs.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fms_perf.result.bisection import Answer

# A step is settled at these odds. A wrong one is caught when the culprit is confirmed, so it costs time, not truth.
_ODDS = 100
# A few runs can agree by chance: the noise of a log ratio is never taken to be less.
_LEAST_NOISE = 0.01
# A run without a partner is exposed to drift, so it counts only if the ends are this many deviations apart, taking a
# deviation to be at least this, and it lies within this share of their distance from one of them.
_FAR_APART, _LEAST_DRIFT, _NEAR = 8, 0.03, 0.25


@dataclass(frozen=True)
class Yardstick:
    """What is known of one metric, as log ratios to the good end, one for each pair."""

    ends: tuple[float, ...]
    others: tuple[tuple[float, ...], ...] = ()
    """Those of each earlier step, which tell more about the noise."""

    @property
    def effect(self) -> float:
        return statistics.fmean(self.ends)

    @property
    def far_apart(self) -> bool:
        """Whether one run can be judged against an earlier run of the good end."""
        return self.effect >= _FAR_APART * max(_LEAST_DRIFT, _noise([self.ends, *self.others])[0])

    def alone(self, ratio: float) -> Answer:
        share = ratio / self.effect
        return "good" if abs(share) <= _NEAR else "bad" if abs(share - 1) <= _NEAR else "unclear"

    def paired(self, ratios: Sequence[float]) -> Answer:
        """By the odds of a mean of `effect` against a mean of 0, under Student's t."""
        noise, freedom = _noise([self.ends, *self.others, ratios])
        variance = max(noise, _LEAST_NOISE) ** 2 / len(ratios)
        mean = statistics.fmean(ratios)
        as_good, as_bad = (1 + distance**2 / variance / freedom for distance in (mean, self.effect - mean))
        odds = (freedom + 1) / 2 * math.log(as_good / as_bad)
        return "unclear" if abs(odds) < math.log(_ODDS) else "bad" if odds > 0 else "good"


def _noise(groups: Sequence[Sequence[float]]) -> tuple[float, int]:
    """The pooled standard deviation, and its degrees of freedom."""
    freedom = max(1, sum(len(group) - 1 for group in groups if group))
    squares = sum(math.fsum(x * x for x in group) - math.fsum(group) ** 2 / len(group) for group in groups if group)
    return math.sqrt(max(0.0, squares) / freedom), freedom
