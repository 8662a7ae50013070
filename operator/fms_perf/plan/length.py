"""How many steps the next pair should run."""

import math
import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring import figures, steady
from fms_perf.judge.measuring.figures import CYCLE, Pair
from fms_perf.judge.paired import pairing
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Trial

_WARM_UP, _LEAST_MEASURED, _MOST_MEASURED = 5, 2 * CYCLE, 1000
FIRST = _WARM_UP + _LEAST_MEASURED
# Run-to-run noise of a pair: assumed until there are pairs to tell, and the least that is believed after.
_USUAL_NOISE, _LEAST_NOISE = 0.02, 0.01
_PROFILED_SECONDS = 2


def next_steps(rule: DecisionRule, pairs: Sequence[Pair], trials: Sequence[Trial]) -> int | None:
    """From one comparison's scored pairs, and all its trials. None is a full run."""
    if rule.full or rule.steps:
        return None if rule.full else rule.steps
    unsteady = [trial.step_limit or 0 for trial in trials if pairing.is_cut_short_of_steady(trial)]
    floor = min(2 * max(unsteady), FIRST * 2**pairing.REPEATS) if unsteady else FIRST
    timed = [pair for pair in pairs if pair.baseline.probed and pair.candidate.probed and "step_time" in pair.before]
    if not timed:
        return floor
    warm_up = max(_WARM_UP, statistics.median_high(pair.steps.start for pair in timed))
    if not unsteady and all(_plain_at_every_step(pair, rule.threshold) for pair in timed):
        return warm_up + max(CYCLE, warm_up)
    return max(floor, warm_up + CYCLE * round(_worthwhile(timed, rule.threshold) / CYCLE))


def _worthwhile(pairs: Sequence[Pair], threshold: float) -> float:
    """The measured steps that give the most certainty for the time.

    A pair costs start + n * step and has the variance between + within / n. Their product is least at
    n = sqrt(start / step * within / between).
    """
    ratios = [math.log(pair.after["step_time"] / pair.before["step_time"]) for pair in pairs]
    within = statistics.median(map(_step_to_step_variance, pairs))
    measured = statistics.fmean(pair.steps.stop - pair.steps.start for pair in pairs)
    observed = statistics.variance(ratios) - within / measured if len(pairs) > 2 else _USUAL_NOISE**2
    between = max(observed, _LEAST_NOISE**2)
    step = statistics.fmean(pair.before["step_time"] + pair.after["step_time"] for pair in pairs)
    held = statistics.fmean(_seconds(pair.baseline) + _seconds(pair.candidate) for pair in pairs)
    best = math.sqrt(max(held / step - measured, 1) * within / between)
    # A change far beyond the threshold, or a quiet machine, is settled by the fewest pairs even if they are short.
    enough = within / (max(threshold, abs(statistics.fmean(ratios))) / 20) ** 2
    return max(_LEAST_MEASURED, min(best, enough, _MOST_MEASURED))


def _plain_at_every_step(pair: Pair, threshold: float) -> bool:
    """Whether one side is so much slower, at nearly every step, that a few steps will show it again."""
    before, after = (figures.step_seconds(trial)[pair.steps] for trial in (pair.baseline, pair.candidate))
    ratios = sorted(b / a for a, b in zip(before, after, strict=True) if a > 0)
    if len(ratios) < 4 or not pair.same_work:
        return False
    return max(ratios[len(ratios) // 4], 1 / max(ratios[-1 - len(ratios) // 4], 1e-9)) > 1 + 10 * threshold


def _step_to_step_variance(pair: Pair) -> float:
    before, after = (figures.step_seconds(trial)[pair.steps] for trial in (pair.baseline, pair.candidate))
    if len(before) < 2:
        return 0
    scale_before, scale_after = statistics.fmean(before), statistics.fmean(after)
    return statistics.variance(b / scale_after - a / scale_before for a, b in zip(before, after, strict=True))


def _seconds(trial: Trial) -> float:
    return trial.placement.finished - trial.placement.started


def to_profile(trials: Sequence[Trial]) -> int:
    """The steps of a profiled trial: enough samples of the slower side, after warm-up, which is its first fifth."""
    slowest = max(figures.of(trial).step_time or 1 for trial in trials)
    warm_up = statistics.median_high(steady.warm_up(figures.step_costs(trial)) for trial in trials)
    wanted = max(CYCLE + 2, round(_PROFILED_SECONDS / slowest), 5 * warm_up if warm_up > _WARM_UP else 0)
    return min(wanted, 5 * min(trial.steps for trial in trials) // 2)
