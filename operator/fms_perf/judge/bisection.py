"""What a bisection found."""

from fms_perf.trial import Record


class Bisection(Record):
    last_good: str | None = None
    first_bad: str | None = None
    packages: list[str] = []
    comparisons_run: int = 0
