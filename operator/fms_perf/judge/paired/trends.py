"""Whether the candidate's time or memory keeps growing, and how long a trial must be to show what comes of it.

Growth is never taken on trust, since a cache that is filling looks like a leak. Trials get longer until it has levelled
off, or has gone so far that it matters even if it stopped there.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fms_perf import units
from fms_perf.judge.measuring.figures import USUAL_STEPS, Figures
from fms_perf.judge.measuring.growth import LONG_ENOUGH, WHOLE_STEP, Growth, Line
from fms_perf.judge.measuring.pair import Pair
from fms_perf.result.changes import Finding

# In standard deviations. A whole step also drifts with the machine, so there it takes more.
_CERTAIN, _CERTAIN_FOR_A_WHOLE_STEP = 3.5, 4.8
# In thresholds: growth that could reach this is followed; a rise of this is too much for short trials to stand for the
# run; at this, it matters beyond doubt; and trials are planned to show this, so that they need not grow again.
_WORTH_FOLLOWING, _TOO_MUCH_TO_MISS, _BEYOND_DOUBT, _AIM = 0.5, 0.25, 1.25, 1.7
_SETTLING = 0.01
"""Caches and clocks move a step by this share over a trial, however steadily, without anything growing."""
_LONGER = (2, 4)
"""The least and the most that a trial grows by."""
_LONGEST, _LONGEST_SHARE = 1600, 0.1
"""Growth is followed for so many steps, or for this share of the run if that is more."""


@dataclass(frozen=True)
class Trend:
    metric: str
    where: str
    slope: float
    """A step, at the end of the longest trials: in bytes, or in steps of the baseline. 0 once it has levelled off."""
    seen_for: int
    planned: int
    steps_needed: int
    """Only pairs of at least so many steps stand for the full run."""

    @property
    def is_open(self) -> bool:
        return self.steps_needed > self.seen_for

    @property
    def can_be_followed(self) -> bool:
        return self.seen_for < max(_LONGEST, _LONGEST_SHARE * self.planned)

    @property
    def lasting_slope(self) -> float:
        """The slope, once a trial has been long enough to show that it does not level off soon."""
        return self.slope if self.seen_for >= LONG_ENOUGH else 0

    def finding(self, variant: str) -> Finding:
        ahead = self.slope * (self.planned - self.seen_for)
        step = "Run with --full to see how far it goes. " if self.is_open else ""
        if self.metric == "step_time":
            where = "" if self.where == WHOLE_STEP else f", in {self.where}"
            message = (
                f"The steps of {variant} keep getting slower{where}: by {self.slope * 100:.1%} every 100 steps, "
                f"still at step {self.seen_for:,}."
            )
            return Finding(kind="slowing", message=message, next_step=f"{step}Look for work on something that grows.")
        message = (
            f"The {units.label(self.metric)} of {variant} keeps growing: by {self.slope / 2**20:.2f} MiB a step, still "
            f"at step {self.seen_for:,}. "
        )
        if self.lasting_slope:
            message += f"If that goes on, it adds another {units.size(ahead)} by the end of the run."
        else:
            message += "That is too soon to tell a leak from a cache that is filling."
        return Finding(
            kind="memory-growth", message=message, next_step=f"{step}Look for what is kept from step to step."
        )

    def applied(self, pair: Pair, candidate: Figures) -> Figures:
        """The candidate's figures, with what its slowing adds to the steps that the pair did not make."""
        growth, usual = pair.growth.get((self.metric, self.where)), pair.before.step_time
        if self.metric != "step_time" or self.is_open or not (growth and usual):
            return candidate
        left = max(0, self.planned - pair.steps.stop)
        added = left * growth.end_above_mean + (growth.lately.slope * left**2 / 2 if self.slope else 0)
        return candidate.projected_as(candidate.projection.with_timed(slowing=max(0.0, usual * added)))


def find(pairs: Sequence[Pair], thresholds: Mapping[str, float]) -> list[Trend]:
    """From the longest pairs, for each metric that has one."""
    length = max((pair.steps.stop for pair in pairs), default=0)
    longest = [pair for pair in pairs if pair.steps.stop > length / 1.5]
    trends: dict[str, Trend] = {}
    for metric, where in longest[-1].growth if longest else ():
        growths = [pair.growth[metric, where] for pair in longest if (metric, where) in pair.growth]
        trend = _trend(metric, where, growths, longest, thresholds[metric])
        # A section is measured more exactly than the whole step, so the one that holds most of the growth stands.
        rival = trends.get(metric)
        if trend and (not rival or _weight(trend) > _weight(rival)):
            trends[metric] = trend
    return list(trends.values())


def ruled_out(pairs: Sequence[Pair]) -> float | None:
    """The least growth of step time, in shares of a step with each step, that the longest pair rules out."""
    longest = max(pairs, key=lambda pair: pair.steps.stop, default=None)
    growth = longest.growth.get(("step_time", WHOLE_STEP)) if longest else None
    return max(growth.overall.ceiling, abs(growth.overall.ceiling - growth.overall.slope)) if growth else None


def _weight(trend: Trend) -> float:
    return trend.slope * (0.6 if trend.where == WHOLE_STEP else 1)


def _trend(metric: str, where: str, growths: Sequence[Growth], pairs: Sequence[Pair], threshold: float) -> Trend | None:
    def is_certain(lines: Sequence[Line]) -> bool:
        needed = _CERTAIN_FOR_A_WHOLE_STEP if where == WHOLE_STEP else _CERTAIN
        return sum(line.certainty for line in lines) / math.sqrt(len(lines)) > needed

    growing = is_certain([growth.lately for growth in growths])
    if not growing and not is_certain([growth.overall for growth in growths]):
        return None
    length = min(pair.steps.stop for pair in pairs)
    planned = length if pairs[-1].is_whole else pairs[-1].after.projection.steps or max(USUAL_STEPS, length)
    slope = statistics.median(growth.lately.slope for growth in growths) * growing
    rise = statistics.median(growth.rise for growth in growths)
    if metric == "step_time" and rise < _SETTLING:
        return None
    left = planned - length
    # All in shares of the full run's figure: what is there already, and what each further step adds.
    if metric == "step_time":
        reached, a_step, ahead = rise * (1 - length / planned / 2), slope, slope * left**2 / planned / 2
    elif peaks := [both for pair in pairs if (both := pair.values(metric))]:
        usual = statistics.median(before for before, _ in peaks)
        reached = statistics.median(after / before - 1 for before, after in peaks)
        rise, a_step, ahead = rise / usual, slope / usual, slope * left / usual
    else:
        return None

    if ahead < _WORTH_FOLLOWING * threshold:
        # In a short trial the first steps may only be settling, which a rise cannot be told from.
        return Trend(metric, where, 0, length, planned, length) if rise > _TOO_MUCH_TO_MISS * threshold else None
    needed = length
    if reached < _BEYOND_DOUBT * threshold or (metric == "step_time" and length < LONG_ENOUGH):
        to_matter = length + (_AIM * threshold - reached) / a_step
        needed = min(planned, int(min(max(to_matter, _LONGER[0] * length), _LONGER[1] * length)))
    return Trend(metric, where, slope, length, planned, needed)
