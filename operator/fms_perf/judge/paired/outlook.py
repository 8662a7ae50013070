"""What a comparison without a verdict has shown, and whether the budget can still buy one."""

import math
from collections.abc import Sequence

from fms_perf import units
from fms_perf.result.changes import Finding
from fms_perf.result.model import Comparison
from fms_perf.result.order import speed
from fms_perf.trial import Trial


def pairs_left(comparison: Comparison, budget: float | None, trials: Sequence[Trial]) -> float:
    """Those that the budget still holds, at the mean cost of its pairs so far. `trials` are all of the run."""
    own = [trial for trial in trials if trial.slot.is_ordinary and trial.slot.cell == comparison.cell_index]
    if not (budget and (cost := sum(trial.own_seconds * max(1, trial.placement.gpus) for trial in own))):
        return math.inf
    return (budget - sum(trial.device_seconds for trial in trials)) / cost * len({trial.slot.pair for trial in own})


def shortfall(comparison: Comparison, budget: float | None, trials: Sequence[Trial]) -> str | None:
    """A sentence, if the budget will probably end before there is a verdict."""
    left = pairs_left(comparison, budget, trials)
    if comparison.final or not comparison.pairs or (comparison.more_pairs or 0) <= left:
        return None
    return (
        f"The budget will probably buy no verdict on {comparison.candidate}: that needs about "
        f"{units.count(comparison.more_pairs or 0, 'more pair')}, and it holds {max(0, int(left))}."
    )


def ruled_out(comparison: Comparison) -> list[Finding]:
    """For a speed that was left open."""
    metric = speed(comparison)
    if comparison.verdict != "inconclusive" or not (metric and metric.interval and metric.verdict == "inconclusive"):
        return []
    low, high = metric.interval
    message = (
        f"For the speed of {comparison.candidate}, a change in time below {units.percent(low)} or above "
        f"{units.percent(high)} is ruled out. In {units.count(comparison.pairs, 'pair')}, this machine can detect a "
        f"change of about {(1 + high) / (1 + metric.change) - 1:.0%}."
    )
    return [Finding(kind="ruled-out", message=message, next_step="Allow more pairs, or set a wider --threshold.")]
