"""What a bisection searches: the variants, in order from the good first to the bad last."""

from typing import Literal, NamedTuple

from fms_perf.spec.fields import Model


class Bisect(Model):
    until: Literal["package", "variant"] = "package"
    """`variant`: stop at the first bad one. `package`: go on to the packages that make it bad."""


class Commit(NamedTuple):
    hash: str
    subject: str
    time: float
    """When it was committed, in seconds since the epoch."""
