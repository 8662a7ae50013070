"""The change that matters in each metric: for paired runs, unpaired runs and tables alike."""

import statistics
from collections.abc import Mapping, Sequence

from fms_perf.result.changes import SPEED_METRICS, MetricChange
from fms_perf.result.table import SINGLE_RUN_THRESHOLD
from fms_perf.spec.benchmark import DecisionRule

# Each metric's share of a comparison's allowance for false alarms. The noisier it is, the more pairs a share saves.
_ALLOWANCE = {
    "step_time": 0.45,
    "run_time": 0.6,
    "full_run_time": 0.2,
    "gpu_memory": 0.1,
    "host_memory": 0.15,
    "startup_time": 0.05,
    "loss": 0.05,
}
METRICS = tuple(_ALLOWANCE)
_SMALL_LOSS = 0.05


def for_speed(rule: DecisionRule, *, single_run: bool = False) -> float:
    """Without repeats to show the noise, the default is wider. What the user set always stands."""
    return SINGLE_RUN_THRESHOLD if single_run and "threshold" not in rule.model_fields_set else rule.threshold


def by_metric(rule: DecisionRule, *, single_run: bool = False) -> Mapping[str, float]:
    """For every metric that is judged, speed first. All are better when lower."""
    others = {
        name: max(limit, SINGLE_RUN_THRESHOLD) if single_run and name not in rule.thresholds.model_fields_set else limit
        for name, limit in rule.thresholds
    }
    return dict.fromkeys(SPEED_METRICS, for_speed(rule, single_run=single_run)) | others


def for_tables(rule: DecisionRule) -> Mapping[str, float]:
    """A row is a single run, and a `--threshold` that is given holds for every column without one of its own."""
    limits = by_metric(rule, single_run=True)
    given = rule.thresholds.model_fields_set
    return {name: limit if name in given else limits["step_time"] for name, limit in limits.items()}


def tests_for(metric: str, comparisons: float) -> float:
    """Into how many parts the allowance for false alarms is divided, for one metric of one of so many comparisons."""
    return comparisons / _ALLOWANCE[metric]


def as_share_of_run(startup: MetricChange, run: MetricChange) -> MetricChange:
    """Start-up with the verdict of `run`: the baseline's full run, with each side's start-up in it."""
    threshold = run.threshold and run.threshold * run.baseline / startup.baseline
    return startup.model_copy(update={"verdict": run.verdict, "threshold": threshold})


def floored_losses(losses: Sequence[float]) -> list[float]:
    """A percentage of a loss near zero means nothing, so all such losses are judged as one small value."""
    return [max(loss, _SMALL_LOSS) for loss in losses]


def with_true_losses(judged: MetricChange, before: Sequence[float], after: Sequence[float]) -> MetricChange:
    """A change between `floored_losses`, beside the losses as they were."""
    if min(*before, *after) >= _SMALL_LOSS:
        return judged
    means = {"baseline": statistics.fmean(before), "candidate": statistics.fmean(after)}
    return judged.model_copy(update=means | {"baseline_runs": list(before), "candidate_runs": list(after)})
