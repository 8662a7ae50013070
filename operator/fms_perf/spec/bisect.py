"""What a bisection searches: the variants, in order from the good first to the bad last."""

from typing import Literal, NamedTuple

from fms_perf.spec.fields import Model, Text

Until = Literal["variant", "package", "release", "commit"]


class Bisect(Model):
    until: Until = "commit"
    """Where to stop: at the first bad `variant`, the guilty `package`, its `release`, or its `commit`, which needs
    `git`. The operator stops at the package."""
    git: Text | None = None
    """The address of the guilty package's git repository."""


class Commit(NamedTuple):
    hash: str
    subject: str
    time: float
    """When it was committed, in seconds since the epoch."""
