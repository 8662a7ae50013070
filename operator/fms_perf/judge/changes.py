"""The vocabulary of results: verdicts, changes and findings."""

from typing import Literal

from fms_perf.trial import Record

Verdict = Literal["regression", "improvement", "unchanged", "inconclusive"]


class MetricChange(Record):
    baseline: float
    candidate: float
    change: float
    """candidate / baseline - 1."""
    interval: tuple[float, float] | None = None
    verdict: Verdict
    threshold: float | None = None
    """The change that matters, in the terms of `change`."""
    baseline_runs: list[float] = []
    candidate_runs: list[float] = []


class Finding(Record):
    kind: str
    message: str
    next_step: str = ""
