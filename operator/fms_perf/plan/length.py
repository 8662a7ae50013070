"""How many steps the next pair should run."""

import math
import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring import counts, figures
from fms_perf.judge.measuring.figures import CYCLE
from fms_perf.judge.measuring.pair import WARM_UP, Pair
from fms_perf.judge.paired import trends
from fms_perf.judge.paired.evidence import Evidence
from fms_perf.judge.paired.failures import REPEATS
from fms_perf.judge.rules import sequential, thresholds
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.protocol import CHECKED_STEPS
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Trial

_CHOICES = [CYCLE << doublings for doublings in range(1, 7)]
"""Of measured steps. Finer choices save nothing in simulation."""
FIRST = WARM_UP + _CHOICES[0]
_MOST_REPEATED = 10 * CYCLE
"""Their batches are kept in memory until the second pass."""
_USUAL_NOISE = {False: 0.02, True: 0.005}
"""Of a pair that no length takes away, by whether it took turns. Half of it is the least that is ever believed."""
_GROWTH_SHARE_OF_THE_RUN, _GROWTH_SHARE_OF_COST = 0.05, 0.25
"""The most that is spent on ruling out growth: of the run's steps, and of what the fewest pairs cost."""
_AS_LONG = 1.5
"""A pair that is this many times too short is not made again."""
_PRECISE = 0.1
"""In thresholds: an error from the noise of the steps that does not matter."""
_OBVIOUS = 10
"""In thresholds: a change that three pairs show at any noise that `benchmarks/simulate.py` tries."""


def next_steps(rule: DecisionRule, trials: Sequence[Trial]) -> int | None:
    """For a run that has no partner, from the earlier ones. None is a full run."""
    if rule.full or rule.steps:
        return None if rule.full else rule.steps
    unsteady = max((trial.step_limit or 0 for trial in trials if figures.is_cut_short_of_steady(trial)), default=0)
    return max(FIRST, min(2 * unsteady, FIRST * 2**REPEATS))


def for_pair(table: Evidence, seconds_left: float) -> int | None:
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
    for_growth = _to_bound_growth(table, timed, seconds_left)
    if floor == FIRST and len(table.scored) > 1 and _few_steps_will_do(timed, rule.threshold):
        return max(for_growth, warm_up + max(CYCLE, warm_up))
    return max(floor, for_growth, warm_up + _cheapest(timed, rule, seconds_left))


def to_repeat(table: Evidence, steps: int | None) -> range:
    """The steps whose batches get a second pass: a few until it is known whether that matters, and all if it does."""
    if steps is None or steps <= WARM_UP + CHECKED_STEPS:
        return range(0)
    if table.warms_up_by_shape:
        return range(max(WARM_UP, steps - _MOST_REPEATED) + 1, steps + 1)
    return range(0) if table.scored else range(WARM_UP + 1, WARM_UP + 1 + CHECKED_STEPS)


def _to_bound_growth(table: Evidence, pairs: Sequence[Pair], seconds_left: float) -> int:
    """Growth that only real steps provoke is too slight for a short trial, so the first pair that could end in a pass
    is a long one."""
    planned = max(row.before.projection.steps or row.pair.before.projection.steps or 0 for row in table.rows)
    ruled_out = trends.ruled_out(table.scored)
    if len(table.scored) >= MIN_PAIRS or (ruled_out is not None and ruled_out * planned / 2 < table.rule.threshold):
        return 0
    if table.least_slowdown > 1:
        return 0
    start, step = _costs(pairs)
    seconds = FIRST * step + _GROWTH_SHARE_OF_COST * MIN_PAIRS * (start + FIRST * step)
    steps = int(min(_GROWTH_SHARE_OF_THE_RUN * planned, min(seconds, _affordable(pairs, seconds_left)) / step))
    return 0 if any(pair.steps.stop > steps / _AS_LONG for pair in table.scored[1:]) else steps


def _cheapest(pairs: Sequence[Pair], rule: DecisionRule, seconds_left: float) -> int:
    """The measured steps with which the verdict will probably come soonest.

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

    def cost(steps: int) -> float:
        def spread_after(more: int) -> float:
            return math.sqrt((so_far + more * (between + within / steps)) / (made + more - 1))

        needed = sequential.more_pairs(mean, made, spread_after, limit, thresholds.tests_for("step_time", 1))
        return needed * (max(start, step) + steps * step)

    # The noise may be a passing disturbance, so the steps never outlast the rest of a pair.
    affordable = _affordable(pairs, seconds_left)
    return min((steps for steps in _CHOICES if steps * step <= min(start, affordable)), key=cost, default=_CHOICES[0])


def _affordable(pairs: Sequence[Pair], seconds_left: float) -> float:
    """The seconds of steps in a pair with which the budget still holds a few."""
    return seconds_left / (MIN_PAIRS + 1) / max(1, pairs[-1].baseline.placement.gpus) - _costs(pairs)[0]


def _costs(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The seconds that a pair takes apart from its measured steps and any running on, and for each of those."""
    passes = 1 + pairs[-1].is_repeated
    step = passes * statistics.fmean((pair.before.step_time or 0) + (pair.after.step_time or 0) for pair in pairs)
    apart = (p.baseline.own_seconds + p.candidate.own_seconds - step * (p.steps.stop - p.steps.start) for p in pairs)
    return min(apart), step


def _few_steps_will_do(pairs: Sequence[Pair], threshold: float) -> bool:
    """Whether steps are dear, and so regular that more than one cycle of them adds nothing."""
    start, step = _costs(pairs)
    within = max(pair.step_to_step_variance for pair in pairs)
    return CYCLE * step > start and math.sqrt(within / CYCLE) < _PRECISE * threshold


def _is_obvious(pair: Pair, threshold: float) -> bool:
    """Whether one side is so much slower, at nearly every step, that a few steps will show it again."""
    if len(pair.step_ratios) < 2 or not pair.same_work:
        return False
    low, _, high = statistics.quantiles(pair.step_ratios, method="inclusive")
    return max(low, 1 / max(high, 1e-9)) > 1 + _OBVIOUS * threshold
