"""The vocabulary of results: verdicts, changes and findings."""

from typing import Literal

from fms_perf.trial import Record

Verdict = Literal["regression", "improvement", "unchanged", "inconclusive"]
PASSES: tuple[Verdict, ...] = ("unchanged", "improvement")
SPEED_METRICS = ("step_time", "run_time", "full_run_time")
"""Those that `--threshold` applies to. A run has a `run_time` in place of the others if no steps can be seen."""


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


class LeftOut(Record):
    """Figures of one pair that the verdict does not rest on."""

    pair: int
    """From 1."""
    figures: dict[str, float | None] = {}
    """By metric or part, the change that it showed, if any. Empty for a pair that has none."""
    reason: str


class TrainingDifference(Record):
    id: str
    """For `decision.accept`."""
    topic: str
    """`rows`, `rate`, `weights`, `updates`, `replicas`, `precision` or `setting`."""
    standing: Literal["worse", "differs", "accepted", "intended"]
    """The first is a regression, and the second withholds a pass. The last follows from `args` that the user varied."""
    message: str
    behind: list[str] = []
    """The settings that differ and bear on it, or else the packages."""

    @property
    def counts(self) -> bool:
        return self.standing in ("worse", "differs")


class Finding(Record):
    kind: str
    message: str
    next_step: str = ""
