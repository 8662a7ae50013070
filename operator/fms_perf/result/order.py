"""Which comparison a reader is shown first."""

from collections.abc import Sequence
from math import inf

from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison

_ORDER = ("regression", "inconclusive", "improvement", "unchanged")


def worst_first(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """By verdict; then failures, and the largest changes in speed."""
    return sorted(comparisons, key=lambda c: (_ORDER.index(c.verdict), -abs(own.change) if (own := speed(c)) else -inf))


def speed(comparison: Comparison) -> MetricChange | None:
    return comparison.metrics.get("step_time") or comparison.metrics.get("run_time")
