"""What a bisection searches."""

from typing import Literal

from fms_perf.spec.fields import Model


class Bisect(Model):
    over: Literal["variants", "packages"] = "variants"
    """`variants`: the list, from the good first to the bad last. `packages`: those that differ between the two."""
