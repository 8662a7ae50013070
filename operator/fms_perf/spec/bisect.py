"""What a bisection searches: the variants, in order from the good first to the bad last."""

from typing import Literal

from fms_perf.spec.fields import Model


class Bisect(Model):
    until: Literal["package", "variant"] = "package"
    """`variant`: stop at the first bad one. `package`: go on to the packages that make it bad."""
