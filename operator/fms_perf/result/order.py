"""What a reader is shown first: in reports, history, the operator's status, metrics and the webhook alike."""

from collections.abc import Sequence
from math import inf

from fms_perf.result import severity
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison, Interference


def worst_first(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """By verdict; then failures, and the largest changes, whatever their metric."""

    def badness(comparison: Comparison) -> tuple[int, float]:
        metric = leading(comparison)
        failed = comparison.outcomes != ("ok", "ok")
        return severity.rank(comparison.verdict), -inf if failed or not metric else -abs(metric[1].change)

    return sorted(comparisons, key=badness)


def leading(comparison: Comparison) -> tuple[str, MetricChange] | None:
    """The metric that changed most among those that gave the verdict. None if none did, as when a side fails."""
    deciding = [entry for entry in comparison.metrics.items() if entry[1].verdict == comparison.verdict]
    return max(deciding, key=lambda entry: abs(entry[1].change), default=None)


def speed(comparison: Comparison) -> MetricChange | None:
    """A time, in which more is slower."""
    return comparison.metrics.get("step_time") or comparison.metrics.get("run_time")


def worst_interference(entries: Sequence[Interference]) -> tuple[Interference, MetricChange]:
    """The entry with the worst change: against the baseline where there is one, else against running alone."""
    between = [(entry, entry.against_baseline) for entry in entries if entry.against_baseline]
    judged = between or [(entry, entry.slowdown) for entry in entries]
    return min(judged, key=lambda each: (severity.rank(each[1].verdict), -each[1].change))
