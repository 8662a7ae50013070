"""Where the added time went. Times are in seconds a step."""

from typing import Literal

from fms_perf.trial import Record


class Cost(Record):
    name: str
    baseline: float
    candidate: float

    @property
    def added(self) -> float:
        return self.candidate - self.baseline


class Line(Cost):
    """`name` is the source text."""

    number: int
    """In the candidate."""
    inside: str | None = None
    """The function of torch or the standard library in which the line spends most of its time."""


class Hotspot(Cost):
    """A function's own time, with its calls into torch and the standard library."""

    file: str
    phase: str
    lines: list[Line]
    new: bool = False
    """Not seen in the baseline. Its baseline time is that of the code which it took over from."""


class Operator(Cost):
    where: Literal["gpu", "host"]
    """`gpu`: an operator's kernels. `host`: a CUDA call, while the GPU had nothing to do."""


class ProfileDiff(Record):
    step: Cost
    phases: list[Cost]
    functions: list[Hotspot]
    """Most added time first. On a GPU: the kernels that a function launched, and the time in which none ran."""
    gpu_busy: Cost | None = None
    operators: list[Operator] = []
    allocator: list[Cost] = []
    """Counts a step."""
    changes: list[str] = []
    """A sentence for each change of attention kernel, precision or compilation."""
