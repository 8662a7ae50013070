"""How many steps the next pair should run."""

import math
import statistics
from collections.abc import Mapping, Sequence

from fms_perf.judge.measuring import counts, figures, shapes
from fms_perf.judge.measuring.figures import CYCLE
from fms_perf.judge.measuring.pair import WARM_UP, Pair
from fms_perf.judge.paired.evidence import Evidence
from fms_perf.judge.paired.failures import REPEATS
from fms_perf.judge.rules import sequential, thresholds
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.result.changes import SPEED_METRICS, MetricChange
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Trial

_CHOICES = [tens * CYCLE for tens in (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100)]
_LEAST_MEASURED, _MOST_REPEATED = _CHOICES[0], 10 * CYCLE
FIRST = WARM_UP + _LEAST_MEASURED
_USUAL_NOISE = {False: 0.02, True: 0.005}
"""Of a pair that no length takes away, by whether it took turns. Half of it is the least that is ever believed."""
_VARIANCE_TERCILES = (0.25, 0.9, 2.3)
"""The variance that a few pairs show over the true one: in the best, the middle and the worst third of cases."""
_LONGEST_IN_STARTS = (0.25, 1, 3)
"""The measured steps take at most so many times as long as the rest of a pair: after one pair, two, and more. The noise
of one or two may be a passing disturbance."""
_CLEARLY_WORSE = 1.5
"""In thresholds. Where another metric looks this much worse, more exact step times would add nothing to the verdict."""


def next_steps(rule: DecisionRule, trials: Sequence[Trial]) -> int | None:
    """For a run that has no partner, from the earlier ones. None is a full run."""
    if rule.full or rule.steps:
        return None if rule.full else rule.steps
    unsteady = max((trial.step_limit or 0 for trial in trials if figures.is_cut_short_of_steady(trial)), default=0)
    return max(FIRST, min(2 * unsteady, FIRST * 2**REPEATS))


def for_pair(table: Evidence, changes: Mapping[str, MetricChange], seconds_left: float) -> int | None:
    """None is a full run. `seconds_left` are the device seconds that may still be spent."""
    rule = table.rule
    floor = next_steps(rule, [trial for row in table.rows if row.pair.is_warming_up for trial in row.pair.trials])
    if floor is None or rule.steps:
        return floor
    floor = max(floor, table.steps_needed)
    if any(after > before for before, after in counts.that_differ(table.scored[:1]).values()):
        floor = max(floor, 2 * FIRST)  # what the added work costs may show only once caches have settled
    timed = [pair for pair in table.scored if pair.baseline.probed and pair.candidate.probed and pair.before.step_time]
    if not timed:
        return floor
    warm_up = WARM_UP if table.warms_up_by_shape else max(WARM_UP, statistics.median_high(p.steps.start for p in timed))
    if floor == FIRST and all(_is_obvious(pair, rule.threshold) for pair in timed):
        return warm_up + max(CYCLE, warm_up)
    timed = [pair for pair in timed if pair.took_turns != table.turns_mislead] or timed  # those like the next
    most = _affordable(timed, seconds_left) if _hangs_on_step_time(changes) else 0
    return max(floor, warm_up + _cheapest(timed, rule, most))


def to_repeat(table: Evidence, steps: int | None) -> range:
    """The steps whose batches get a second pass: a few until it is known whether that matters, and all if it does."""
    if steps is None or steps <= WARM_UP + shapes.CHECKED_STEPS:
        return range(0)
    if table.warms_up_by_shape:
        return range(max(WARM_UP, steps - _MOST_REPEATED) + 1, steps + 1)
    return range(0) if table.scored else range(WARM_UP + 1, WARM_UP + 1 + shapes.CHECKED_STEPS)


def _hangs_on_step_time(changes: Mapping[str, MetricChange]) -> bool:
    steps = changes["step_time"].change if "step_time" in changes else 0
    return not any(
        metric.change - steps * (name in SPEED_METRICS) > _CLEARLY_WORSE * (metric.threshold or math.inf)
        for name, metric in changes.items()
    )


def _cheapest(pairs: Sequence[Pair], rule: DecisionRule, most: float) -> int:
    """The measured steps, up to `most`, with which the verdict will probably come soonest.

    A pair of n steps costs start + n * step, and its ratio has the variance between + within / n.
    """
    ratios = [math.log((pair.after.step_time or 1) / (pair.before.step_time or 1)) for pair in pairs]
    made, mean, limit = len(ratios), statistics.fmean(ratios), math.log1p(rule.threshold)
    within = statistics.median_low(pair.step_to_step_variance for pair in pairs)
    from_steps = within * statistics.fmean(1 / max(1, pair.steps.stop - pair.steps.start) for pair in pairs)
    so_far = sum((ratio - mean) ** 2 for ratio in ratios)
    between = _USUAL_NOISE[pairs[-1].took_turns] ** 2
    if made >= MIN_PAIRS:
        between = max(so_far / (made - 1) - from_steps, between / 4)
    elif abs(mean) < limit:
        mean = 0  # so few pairs do not show a change this small
    start, step = _costs(pairs)

    def pairs_needed(variance: float) -> int:
        def spread_after(more: int) -> float:
            return math.sqrt((so_far + more * variance) / (made + more - 1))

        return sequential.more_pairs(mean, made, spread_after, limit, thresholds.tests_for("step_time", 1))

    def cost(steps: int) -> float:
        needed = statistics.fmean(pairs_needed(luck * (between + within / steps)) for luck in _VARIANCE_TERCILES)
        return needed * (max(start, step) + steps * step)

    most = min(most, start / step * _LONGEST_IN_STARTS[:made][-1])
    return min((steps for steps in _CHOICES if steps <= most), key=cost, default=_LEAST_MEASURED)


def _affordable(pairs: Sequence[Pair], seconds_left: float) -> float:
    """The measured steps with which the budget still holds a few more pairs."""
    start, step = _costs(pairs)
    return (seconds_left / (MIN_PAIRS + 1) / max(1, pairs[-1].baseline.placement.gpus) - start) / step


def _costs(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The seconds that a pair takes apart from its measured steps, and for each of those."""
    passes = 1 + pairs[-1].is_repeated
    step = passes * statistics.fmean((pair.before.step_time or 0) + (pair.after.step_time or 0) for pair in pairs)
    apart = (p.baseline.own_seconds + p.candidate.own_seconds - step * (p.steps.stop - p.steps.start) for p in pairs)
    return statistics.median_low(apart), step


def _is_obvious(pair: Pair, threshold: float) -> bool:
    """Whether one side is so much slower, at nearly every step, that a few steps will show it again."""
    ratios = pair.step_ratios
    if len(ratios) < 4 or not pair.same_work:
        return False
    return max(ratios[len(ratios) // 4], 1 / max(ratios[-1 - len(ratios) // 4], 1e-9)) > 1 + 10 * threshold
