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
    """One CamelCase word."""
    message: str = ""
    """A sentence."""
    last_transition_time: str
    """When `status` last changed."""
    observed_generation: int
    """The generation described."""


class Headline(Model):
    baseline: str
    """Its name."""
    candidate: str
    """Its name."""
    cell: str | None = None
    """The cell of the matrix."""
    verdict: str
    """The verdict over all metrics."""
    pairs: int
    """Scored pairs of runs."""
    changes: dict[str, str] = {}
    """Each metric's change and interval, as text."""


class Status(Model):
    state: Literal["Waiting", "Running", "Complete", "Failed"] | None = None
    """`Waiting` is for its turn."""
    message: str | None = None
    """Its progress, finding or failure."""
    verdict: Literal["regression", "improvement", "unchanged", "inconclusive"] | None = None
    """Missing where nothing is compared."""
    change: str | None = None
    """In step time, of the first of `comparisons`."""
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
    """The generation described."""
