"""The projected full run of both sides."""

from fms_perf.trial import Record

Curve = list[tuple[float, float]]
"""A value at each of some steps, with straight lines between them."""


class FullRun(Record):
    steps: tuple[int, int]
    parts: dict[str, tuple[float, float]]
    """Seconds of the baseline's and the candidate's run: `startup`, `steps`, and those that it has out of `slowing`,
    `new_shapes` and the protocol's `PARTS`. A part that corrects `steps` can be negative."""
    grew: str | None = None
    """The part that adds most, if the run got longer."""
    time: tuple[Curve, Curve] = ([], [])
    """Seconds since the start."""
    memory: dict[str, tuple[Curve, Curve]] = {}
    """The peak so far, by metric."""
    growth_ruled_out: float | None = None
    """Steps do not get slower by more than this share of a step with each real step."""
