"""How the candidate of one pair gains on its baseline from step to step, in time and in memory.

A slowdown of a twentieth of a percent a step is far below the noise of a step. But it usually arises in one section of
the step, and the ratio of a section to the rest is the same however fast the machine is just then.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fms_perf.trial import Measurement, Rank

WHOLE_STEP = "whole step"
_SECTIONS = ("data loading", "forward", "backward", "update", "waiting")
_MOST_POINTS, _FEWEST_POINTS = 20, 5
"""More would claim too much, as neighbouring steps are correlated. With fewer, the statistic is far from normal."""
# Only in a trial of this many steps is its later half long enough to tell whether something has levelled off.
LONG_ENOUGH = 80
_DEVIATIONS = 1.96
"""For an interval of 95%."""

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Line:
    slope: float
    """The Theil-Sen estimate, for each step."""
    certainty: float
    """The Mann-Kendall statistic: normal, with a deviation of 1, if there is no trend."""
    ceiling: float = math.inf
    """The upper end of Sen's interval for the slope."""

    @classmethod
    def through(cls, points: Points) -> Line:
        if len(points) < _FEWEST_POINTS:
            return cls(0, 0)
        slopes = sorted((y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in itertools.combinations(points, 2))
        balance, count = sum((slope > 0) - (slope < 0) for slope in slopes), len(points)
        deviation = math.sqrt(count * (count - 1) * (2 * count + 5) / 18)
        ceiling = slopes[min(len(slopes) - 1, math.ceil((len(slopes) + _DEVIATIONS * deviation) / 2))]
        return cls(statistics.median(slopes), balance / deviation, ceiling)


@dataclass(frozen=True)
class Growth:
    """Of the candidate's lead over the baseline: in bytes, or in steps of the baseline."""

    overall: Line
    lately: Line
    rise: float
    """From the first steps to the last."""
    end_above_mean: float


def between(baseline: Measurement, candidate: Measurement, start: int) -> dict[tuple[str, str], Growth]:
    """By metric and by where it was seen, over the steps after `start`."""
    if not (baseline.probed and candidate.probed):
        return {}
    series = {("step_time", name): points for name, points in _times(baseline.ranks[0], candidate.ranks[0], start)}
    for metric in "gpu_memory", "host_memory":
        before, after = (_memory(run, metric) for run in (baseline, candidate))
        series[metric, metric] = [
            (step, after[step] - before[step]) for step in after if step > start and step in before
        ]
    return {key: _growth(points) for key, points in series.items() if len(points) >= _FEWEST_POINTS}


def _times(baseline: Rank, candidate: Rank, start: int) -> Iterator[tuple[str, Points]]:
    numbers = range(start + 1, min(len(baseline.seconds), len(candidate.seconds)) + 1)
    steps = [(step, baseline.seconds_on_core(step), candidate.seconds_on_core(step)) for step in numbers]
    steps = [(step, before, after) for step, before, after in steps if min(before, after) > 0]
    yield WHOLE_STEP, [(step, after / before - 1) for step, before, after in steps]
    if not steps or min(len(baseline.sections), len(candidate.sections)) < steps[-1][0]:
        return
    usual = statistics.median(before for _, before, _ in steps)
    for index, name in enumerate(_SECTIONS):
        points, rests = [], []
        for step, before, after in steps:
            was, now = baseline.sections[step - 1][index], candidate.sections[step - 1][index]
            if min(before - was, after - now) > usual / 20:  # or the rest is too little to measure by
                points.append((step, now / (after - now) - was / (before - was)))
                rests.append(before - was)
        scale = statistics.median(rests or [0]) / usual
        yield name, [(step, lead * scale) for step, lead in points]


def _memory(run: Measurement, metric: str) -> dict[int, float]:
    """By step, on the rank where it grew most."""
    ranks = [
        (metric == "host_memory" and rank.in_use) or dict(enumerate(getattr(rank, metric), 1)) for rank in run.ranks
    ]
    return dict(max(ranks, key=lambda sizes: sizes[max(sizes)] - sizes[min(sizes)] if sizes else 0))


def _growth(points: Points) -> Growth:
    first, last = points[0][0], points[-1][0]
    few = _thinned(points)
    overall = Line.through(few)
    later = [point for point in points if point[0] > (first + last) / 2]
    lately = Line.through(_thinned(later)) if last >= LONG_ENOUGH else overall
    fifth = max(2, len(few) // 5)
    began, ended = (statistics.median(value for _, value in part) for part in (few[:fifth], few[-fifth:]))
    ended += max(0.0, lately.slope) * (last - first) / 10  # from the middle of the last fifth to its end
    return Growth(overall, lately, ended - began, ended - statistics.fmean(value for _, value in few))


def _thinned(points: Points) -> Points:
    """Medians of stretches."""
    if len(points) <= _MOST_POINTS:
        return points
    cuts = [index * len(points) // _MOST_POINTS for index in range(_MOST_POINTS + 1)]
    stretches = (points[begin:end] for begin, end in itertools.pairwise(cuts))
    return [(statistics.fmean(x for x, _ in part), statistics.median(y for _, y in part)) for part in stretches]
