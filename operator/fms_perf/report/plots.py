"""The geometry of the report's pictures. Positions are percentages, so that text keeps its size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from fms_perf import units

Format = Callable[[float], str]
_MOST_POINTS = 300
_LEAST_SPAN = 0.08


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[tuple[float, str]]
    """Position and label."""

    def at(self, value: float) -> float:
        return round(100 * (min(max(value, self.low), self.high) - self.low) / (self.high - self.low), 2)


def axis(
    values: Iterable[float], label: Format, unit: float = 1, *, whole: bool = False, floor: float = -math.inf
) -> Axis:
    """From one round number of `unit` to another, around the values, but not below the floor."""
    scaled = [value / unit for value in values]
    low, high = min(scaled), max(scaled)
    # A difference of a fraction of a percent must not fill the picture.
    slack = 0 if whole else max(0, _LEAST_SPAN * abs(high) - (high - low)) / 2
    low, high = low - slack, high + slack
    rough = max(high - low, 1e-9) / 4
    power = 10 ** math.floor(math.log10(rough))
    step = max(next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough), whole)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    marks = [max(floor, n * step * unit) for n in range(first, last + 1)]
    bare = Axis(marks[0], marks[-1], [])
    return Axis(bare.low, bare.high, [(bare.at(mark), label(mark)) for mark in marks])


def axis_of(metric: str, values: Sequence[float]) -> Axis:
    """All of its marks are round numbers of one unit: that in which the largest value is shown."""
    sizes, largest = {"MiB": 2**20, "GiB": 2**30, "min": 60, "h": 3600}, max(values)
    unit = units.figure(metric, largest).rpartition(" ")[2]
    if unit in (*sizes, "s"):
        return axis(values, lambda mark: f"{mark / sizes.get(unit, 1):,g} {unit}", sizes.get(unit, 1))
    return axis(values, (lambda mark: f"{mark * 1000:,g} ms") if unit == "ms" else units.number)


@dataclass(frozen=True)
class Row:
    """Any of dots, an interval, a shaded band and a stacked bar, beside a label."""

    label: str
    note: str = ""
    series: int = 0
    tone: str = ""
    dots: Sequence[float] = ()
    interval: tuple[float, float] | None = None
    band: tuple[float, float] | None = None
    stack: Sequence[float] = ()


@dataclass(frozen=True)
class Rows:
    title: str
    caption: str
    x: Axis
    rows: Sequence[Row]
    parts: Sequence[str] = ()
    """The names of a stack's parts."""


@dataclass(frozen=True)
class Line:
    series: int
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Lines:
    title: str
    caption: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    legend: Sequence[str]


def thinned(points: Sequence[tuple[float, float]]) -> Sequence[tuple[float, float]]:
    """Few enough to draw. The extremes of each stretch stay, so that a stall still shows."""
    width = math.ceil(2 * len(points) / _MOST_POINTS)
    if width <= 2:
        return points
    stretches = (sorted(points[start : start + width], key=lambda p: p[1]) for start in range(0, len(points), width))
    return [point for stretch in stretches for point in sorted({stretch[0], stretch[-1]})]
