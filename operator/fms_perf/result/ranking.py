"""The variants of a sweep, ranked."""

from typing import Literal

from fms_perf.trial import Environment, Outcome, Record

Standing = Literal["best", "level", "behind", "open", "failed", "not-run"]


class Variation(Record):
    name: str
    standing: Standing
    """`level`: not clearly behind, but shown not to beat the best by the threshold. `open`: too few runs to tell."""
    runs: list[float] = []
    value: float | None = None
    """The mean of the target."""
    interval: tuple[float, float] | None = None
    change: float | None = None
    """value / the base's value - 1."""
    change_interval: tuple[float, float] | None = None
    diff: int | None = None
    """`change` in whole percent."""
    metrics: dict[str, float] = {}
    effective_batch: int | None = None
    outcome: Outcome | None = None
    """Of the trial that failed, if one did."""
    cause: str | None = None
    also_changes: list[str] = []
    """For a variation that is better than the usual one: how its training differs."""


class Ranking(Record):
    target: str
    lower_is_better: bool = False
    report: list[str] = []
    base: str | None = None
    best: str | None = None
    usual: str | None = None
    """What `also_changes` is told against: the named base, or else the worst."""
    variations: list[Variation] = []
    packages: dict[str, str] = {}
    environment: Environment = Environment()
    gpus: int = 0
    threshold: float = 0.05
