"""How many steps the next pair should run."""

import math
import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring import counts, shapes
from fms_perf.judge.measuring.figures import CYCLE
from fms_perf.judge.measuring.pair import WARM_UP, Pair
from fms_perf.judge.paired import pairing
from fms_perf.judge.paired.pairing import Pairing
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Trial

_LEAST_MEASURED, _MOST_MEASURED, _MOST_REPEATED = 2 * CYCLE, 1000, 10 * CYCLE
FIRST = WARM_UP + _LEAST_MEASURED
# Run-to-run noise of a pair: assumed until there are pairs to tell, and the least that is believed after.
_USUAL_NOISE, _LEAST_NOISE = 0.02, 0.01
_LONGEST_IN_STARTS = 3
"""The measured steps take at most so many times as long as the rest of a pair."""


def next_steps(rule: DecisionRule, pairs: Sequence[Pair], trials: Sequence[Trial]) -> int | None:
    """For a run that has no partner, from the earlier ones. None is a full run."""
    unsteady = [trial.step_limit or 0 for trial in trials if pairing.is_cut_short_of_steady(trial)]
    return for_pair(rule, Pairing(list(pairs), unsteady_steps=max(unsteady, default=0)))


def for_pair(rule: DecisionRule, pairs: Pairing, at_least: int = 0, seconds_left: float = math.inf) -> int | None:
    """None is a full run. `seconds_left` are the device seconds that may still be spent on more exact step times."""
    if rule.full or rule.steps:
        return None if rule.full else rule.steps
    floor = max(at_least, FIRST, min(2 * pairs.unsteady_steps, FIRST * 2**pairing.REPEATS))
    if any(after > before for before, after in counts.that_differ(pairs.scored[:1]).values()):
        floor = max(floor, 2 * FIRST)  # what the added work costs may show only once caches have settled
    timed = [pair for pair in pairs.scored if pair.baseline.probed and pair.candidate.probed and pair.before.step_time]
    if not timed:
        return floor
    warm_up = WARM_UP if pairs.warms_up_by_shape else max(WARM_UP, statistics.median_high(p.steps.start for p in timed))
    if floor == FIRST and all(_plain_at_every_step(pair, rule.threshold) for pair in timed):
        return warm_up + max(CYCLE, warm_up)
    timed = [pair for pair in timed if pair.took_turns] or timed  # as the next will, and with less noise
    measured = min(_worthwhile(timed, rule.threshold), _affordable(timed, seconds_left))
    return max(floor, warm_up + CYCLE * round(measured / CYCLE))


def to_repeat(pairs: Pairing, steps: int | None) -> range:
    """The steps whose batches get a second pass: a few until it is known whether that matters, and all if it does."""
    if steps is None or steps <= WARM_UP + shapes.CHECKED_STEPS:
        return range(0)
    if pairs.warms_up_by_shape:
        return range(max(WARM_UP, steps - _MOST_REPEATED) + 1, steps + 1)
    return range(0) if pairs.scored else range(WARM_UP + 1, WARM_UP + 1 + shapes.CHECKED_STEPS)


def _worthwhile(pairs: Sequence[Pair], threshold: float) -> float:
    """The measured steps that give the most certainty for the time.

    A pair costs start + n * step and has the variance between + within / n. Their product is least at
    n = sqrt(start / step * within / between).
    """
    ratios = [math.log((pair.after.step_time or 1) / (pair.before.step_time or 1)) for pair in pairs]
    mean = statistics.fmean(ratios)
    within = statistics.median(pair.step_to_step_variance for pair in pairs)
    measured = statistics.fmean(pair.steps.stop - pair.steps.start for pair in pairs)
    between = _USUAL_NOISE**2
    if len(pairs) > 2:
        between = max(
            sum((ratio - mean) ** 2 for ratio in ratios) / (len(ratios) - 1) - within / measured, _LEAST_NOISE**2
        )
    start, step = _costs(pairs)
    best = math.sqrt(max(start / step, 1) * within / between)
    # A change far beyond the threshold, or a quiet machine, is settled by the fewest pairs even if they are short.
    enough = within / (max(threshold, abs(mean)) / 20) ** 2
    # Noise that one or two pairs show may be a passing disturbance, and is no reason for a very long trial.
    longest = start / step * (_LONGEST_IN_STARTS if len(pairs) >= MIN_PAIRS else 1)
    return min(best, enough, longest, _MOST_MEASURED)


def _affordable(pairs: Sequence[Pair], seconds_left: float) -> float:
    """The measured steps with which the budget still holds a few more pairs."""
    start, step = _costs(pairs)
    return (seconds_left / (MIN_PAIRS + 1) / max(1, pairs[-1].baseline.placement.gpus) - start) / step


def _costs(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The seconds that a pair takes apart from its measured steps, and for each of those."""
    passes = 1 + pairs[-1].is_repeated
    step = passes * statistics.fmean((pair.before.step_time or 0) + (pair.after.step_time or 0) for pair in pairs)
    apart = (_seconds(p.baseline) + _seconds(p.candidate) - step * (p.steps.stop - p.steps.start) for p in pairs)
    return statistics.median_low(apart), step


def _plain_at_every_step(pair: Pair, threshold: float) -> bool:
    """Whether one side is so much slower, at nearly every step, that a few steps will show it again."""
    ratios = pair.step_ratios
    if len(ratios) < 4 or not pair.same_work:
        return False
    return max(ratios[len(ratios) // 4], 1 / max(ratios[-1 - len(ratios) // 4], 1e-9)) > 1 + 10 * threshold


def _seconds(trial: Trial) -> float:
    return trial.device_seconds / max(1, trial.placement.gpus)
