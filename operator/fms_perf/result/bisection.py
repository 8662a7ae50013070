"""What a bisection found."""

from typing import Literal

from fms_perf.trial import Record

Answer = Literal["good", "bad", "broken", "unclear"]
"""`broken` cannot be installed or run. Only the first two narrow a search."""
Level = Literal["variant", "release", "commit"]
"""What is searched: the variants that were given, then the guilty package's releases, then its commits."""


class Step(Record):
    purpose: Literal["ends", "search", "confirmation", "pin"]
    candidate: str
    against: str
    answer: Answer
    runs: int
    """Trials of both sides."""
    change: float | None = None
    """In the symptom's metric."""
    note: str = ""


class Boundary(Record):
    level: Level
    last_good: str | None = None
    first_bad: str | None = None
    remaining: list[str] = []


class Bisection(Record):
    last_good: str | None = None
    first_bad: str | None = None
    """Both are None until a comparison of the two has confirmed them. They are commits if the search came so far."""
    boundaries: list[Boundary] = []
    """The same for each level that was searched."""
    packages: list[str] = []
    comparisons_run: int = 0
    summary: str = ""
    symptom: str | None = None
    """The metric that regressed, the outcome with which the bad end fails, or `training`."""
    pin: list[str] = []
    """Requirements that keep the guilty packages at their good versions."""
    remaining: list[str] = []
    """The variants that may still be the first bad one, if there are several."""
    steps: list[Step] = []
