"""The sequential rule on paired runs.

Each look computes a t bound on the mean log ratio. Alpha spending allows for the repeated looks: the level of look k
falls as 1 / sqrt(k), so early looks, which save the most device time, get the most. The constants are calibrated by
`benchmarks/simulate.py`.

A prior on the noise gives a second bound, the moderated t, in which it counts as a few more degrees of freedom.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from fms_perf.result.changes import Verdict

MIN_PAIRS = 3
"""The fewest whose t interval is of any use without a prior."""
MIN_PAIRS_WITH_PRIOR = 2
"""For a change, never for a pass: a fault in every other run would escape two pairs one time in four."""
RUNS_TO_FORGIVE_ONE = 8
"""One failed or very slow run is an accident among so many. A fault in every third run escapes them 4% of the time."""
# One-sided levels of the first look. Over all looks they give about 3% for each end of the interval, and under 1% for
# a claim that there is a change.
_INTERVAL_LEVEL = 0.0105
_CLAIM_LEVEL = 0.0014
# A real change is reported once its estimate is this share of the threshold. Below 1, or a change of exactly the
# threshold would be found only half of the time. At the last look, there is nothing more to wait for.
REPORTED_FROM, _REPORTED_AT_LAST_LOOK = 0.8, 0.5
# However long a history is, it counts for only so many degrees of freedom, since it may no longer hold. It is a second
# chance to pass, so the two bounds each get a share of the interval's level.
_PRIOR_FREEDOM, _SHARE_OF_A_BOUND = 2, 0.6


@dataclass(frozen=True)
class Prior:
    spread: float
    """The expected standard deviation of a pair's log ratio."""
    is_measured: bool
    """A guess is good only for showing a huge change before there are enough pairs to do without it."""


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    change: float
    """candidate / baseline - 1, as the geometric mean over pairs."""
    interval: tuple[float, float] | None
    """Holds although it is looked at after every pair. None if there are too few pairs."""
    final: bool
    """Whether to stop."""
    more_pairs: int | None = None
    """While inconclusive, how many more pairs would probably settle it."""


def decide(
    baseline: Sequence[float],
    candidate: Sequence[float],
    *,
    threshold: float = 0.05,
    max_runs: int = 30,
    tests: float = 1,
    prior: Prior | None = None,
) -> Decision:
    """Judges paired times, one for each run, where less is better. It is safe to call again after every pair.

    `tests` is the number of such decisions that share one allowance for false alarms.
    """
    if len(baseline) != len(candidate):
        raise ValueError(f"runs come in pairs, but there are {len(baseline)} and {len(candidate)}")
    if not all(0 < value < math.inf for value in (*baseline, *candidate)):
        raise ValueError("times must be positive and finite")
    if not threshold > 0 or max_runs < 1 or tests < 1:
        raise ValueError("threshold must be above 0, and max_runs and tests at least 1")
    ratios = [math.log(after / before) for before, after in zip(baseline, candidate, strict=True)]
    pairs, last = len(ratios), len(ratios) >= max_runs
    mean = statistics.fmean(ratios) if ratios else 0.0
    if pairs < (MIN_PAIRS_WITH_PRIOR if prior else MIN_PAIRS):
        return Decision("inconclusive", math.expm1(mean), None, last, MIN_PAIRS - pairs)
    spread = math.sqrt(sum((ratio - mean) ** 2 for ratio in ratios) / (pairs - 1))
    limit = math.log1p(threshold)
    verdict, reach = _verdict(mean, spread, pairs, limit, tests, last, prior)
    interval = (math.expm1(mean - reach), math.expm1(min(mean + reach, 700)))
    if verdict != "inconclusive":
        return Decision(verdict, math.expm1(mean), interval, True)
    more = more_pairs(mean, pairs, lambda _: spread, limit, tests, prior)
    return Decision(verdict, math.expm1(mean), interval, last, more)


def more_pairs(
    mean: float,
    made: int,
    spread_after: Callable[[int], float],
    limit: float,
    tests: float = 1,
    prior: Prior | None = None,
) -> int:
    """How many would settle log ratios with this mean. `spread_after` gives their deviation after so many more."""
    more = max(1, MIN_PAIRS - made)
    while more < 10_000:
        if _verdict(mean, spread_after(more), made + more, limit, tests, False, prior)[0] != "inconclusive":
            break
        more += 1 + more // 4
    return more


def _verdict(
    mean: float, spread: float, pairs: int, limit: float, tests: float, last: bool, prior: Prior | None
) -> tuple[Verdict, float]:
    """With the margin that it rests on."""
    change: Verdict = "regression" if mean > 0 else "improvement"
    reach = margin(spread, pairs, tests=1 / _SHARE_OF_A_BOUND if prior and prior.is_measured else 1)
    if pairs >= MIN_PAIRS:
        # "Unchanged" needs every metric and cell to agree, so it is not made more likely by their number.
        if abs(mean) + reach < limit:
            return "unchanged", reach
        matters = abs(mean) >= limit * (_REPORTED_AT_LAST_LOOK if last else REPORTED_FROM)
        if matters and abs(mean) > margin(spread, pairs, tests=tests, first_level=_CLAIM_LEVEL):
            return change, reach
        # Noise hardly ever puts a whole interval beyond the threshold, so that needs less of the allowance.
        if abs(mean) - margin(spread, pairs, tests=math.sqrt(tests)) > limit:
            return change, margin(spread, pairs)
    if not prior or not (prior.is_measured or pairs < MIN_PAIRS):
        return "inconclusive", reach

    def moderated(squares: float, freedom: int, tests: float) -> float:
        pooled = math.sqrt((_PRIOR_FREEDOM * prior.spread**2 + squares) / (_PRIOR_FREEDOM + freedom))
        return margin(pooled, pairs, tests=tests, freedom=_PRIOR_FREEDOM + freedom)

    squares = (pairs - 1) * spread**2
    # For a pass, all distance from zero counts as noise. That leaves little to a history that is too calm.
    to_pass = moderated(squares + pairs * mean**2, pairs, 1 / _SHARE_OF_A_BOUND)
    if pairs >= MIN_PAIRS and abs(mean) + to_pass < limit:
        return "unchanged", to_pass
    if abs(mean) - (to_claim := moderated(squares, pairs - 1, math.sqrt(tests))) > limit:
        return change, to_claim
    return "inconclusive", reach if pairs >= MIN_PAIRS else to_claim


def margin(
    spread: float, pairs: int, *, tests: float = 1, freedom: int | None = None, first_level: float = _INTERVAL_LEVEL
) -> float:
    """How far the mean of so many log ratios may be off. `freedom` is for a spread pooled over more than these."""
    level = first_level / tests / math.sqrt(max(1, pairs - MIN_PAIRS + 1))
    return _t_quantile(freedom or pairs - 1, level) * spread / math.sqrt(pairs)


@cache
def _t_quantile(freedom: int, level: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, level))
