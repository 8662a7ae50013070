"""What the operator says about a Benchmark. The record itself is on the results volume."""

from typing import Literal

from fms_perf.spec.fields import Model


class Condition(Model):
    type: str
    """`Complete`: it has a verdict. `Failed`: it was refused or could not run. `Finished`: either of those.
    `Regressed`: the verdict is a regression."""
    status: Literal["True", "False", "Unknown"]
    """`Regressed` is `Unknown` before the end, after a failure, and when the verdict is inconclusive."""
    reason: str
    """The cause, as one CamelCase word."""
    message: str = ""
    """The cause, as a sentence."""
    last_transition_time: str
    """When `status` last changed."""
    observed_generation: int
    """The generation that this describes."""


class Headline(Model):
    baseline: str
    """The baseline's name."""
    candidate: str
    """The candidate's name."""
    cell: str | None = None
    """The cell of the matrix."""
    verdict: str
    """The verdict over all metrics."""
    pairs: int
    """Scored pairs of runs."""
    changes: dict[str, str] = {}
    """By metric, the change and its interval, as in `+68.1% (+61.0% to +75.4%)`."""


class Status(Model):
    state: Literal["Waiting", "Running", "Complete", "Failed"] | None = None
    """`Waiting` is for its turn."""
    message: str | None = None
    """What it is doing, what it found, or why it failed."""
    verdict: Literal["regression", "improvement", "unchanged", "inconclusive"] | None = None
    """The verdict over all comparisons. Missing where nothing is compared, as in a matrix of one variant."""
    change: str | None = None
    """The change in step time of the first entry of `comparisons`."""
    trials: int | None = None
    """Trials stored so far."""
    device_seconds: str | None = None
    """Seconds of running, times GPUs."""
    comparisons: tuple[Headline, ...] | None = None
    """Up to 20 comparisons, the worst first."""
    run: str | None = None
    """The id of the stored run."""
    conditions: tuple[Condition, ...] = ()
    """For `oc wait`."""
    observed_generation: int | None = None
    """The generation that this describes."""
