"""Each metric of a benchmark over time, and what changed from run to run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fms_perf import units
from fms_perf.report import history, plots, trend
from fms_perf.report.blocks import Block, Heading, Paragraph, Table, tone
from fms_perf.report.plots import Axis
from fms_perf.report.trend import Step
from fms_perf.result import order
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Result

_MOST_RUNS, _MOST_SERIES, _MOST_PACKAGES = 120, 4, 8


@dataclass(frozen=True)
class Point:
    """One run. Values are in the metric's unit."""

    at: float
    """A percentage of the width."""
    note: str
    value: float
    new_baseline: bool
    packages: str
    tone: str = ""
    baseline: float | None = None
    interval: tuple[float, float] | None = None
    limit: float | None = None
    """The value from which a rise matters."""


@dataclass(frozen=True)
class Timeline:
    title: str
    caption: str
    x: Axis
    y: Axis
    width: float
    """Of each run, as a percentage."""
    points: Sequence[Point]


def section(title: str, results: Sequence[Result]) -> Iterator[Block | list[Timeline]]:
    """`results` are the oldest first."""
    yield Heading(title)
    runs = list(zip(results, trend.steps(results), strict=True))[-_MOST_RUNS:]
    every = list(dict.fromkeys(step.series for result, own in reversed(runs) for step in _worst_first(result, own)))
    shown = every[:_MOST_SERIES]
    if len(runs) < len(results) or len(shown) < len(every):
        yield Paragraph(f"Drawn: the last {len(runs)} runs, and {len(shown)} of {len(every)} series. -o csv has all.")
    for series in shown:
        places = [(at, result, step) for at, (result, own) in enumerate(runs) for step in own if step.series == series]
        if len(every) > 1:
            yield Paragraph(", ".join(filter(None, [places[-1][2].candidate, series[0]])))
        yield list(_timelines(places, [result for result, _ in runs]))
        changes = [_change(result, step) for _, result, step in reversed(places) if step.packages or step.new_baseline]
        if changes:
            yield Table(("UTC", "Candidate", "Verdict", "New baseline", "Packages that changed", "Cause"), changes)
    yield history.table(results[::-1])


def _worst_first(result: Result, steps: Sequence[Step]) -> list[Step]:
    ranks = {id(comparison): rank for rank, comparison in enumerate(order.worst_first(result.comparisons))}
    return sorted(steps, key=lambda step: ranks.get(id(step.comparison), len(ranks)))


def _change(result: Result, step: Step) -> tuple[str, ...]:
    assert step.comparison
    baseline = step.comparison.baseline if step.new_baseline else ""
    packages = trend.listed(step.packages, _MOST_PACKAGES)
    return history.when(result), step.candidate, step.comparison.verdict, baseline, packages, step.cause


def _timelines(places: Sequence[tuple[int, Result, Step]], results: Sequence[Result]) -> Iterator[Timeline]:
    """Runs are spaced evenly, however far apart they were."""
    bare = Axis(-0.5, len(results) - 0.5, [])
    marked = sorted({0, (len(results) - 1) // 2, len(results) - 1})
    one_day = history.when(results[0])[:10] == history.when(results[-1])[:10]
    labels = [history.when(results[at])[slice(11, 16) if one_day else slice(10)] for at in marked]
    x = Axis(bare.low, bare.high, list(zip(map(bare.at, marked), labels, strict=True)))
    by_metric = defaultdict(list)
    for at, result, step in places:
        for name in step.metrics:
            by_metric[name].append(_point(x.at(at), history.when(result), step, name))
    for name, points in by_metric.items():
        values = [value for point in points for value in (point.value, point.baseline) if value is not None]
        # One wide interval must not squeeze the rest: it runs off the edge instead.
        slack = max(max(values) - min(values), abs(max(values)) / 10) / 2
        ends = [end for point in points for end in (*(point.interval or ()), point.limit or point.value)]
        values += [end for end in ends if min(values) - slack <= end <= max(values) + slack]
        y = plots.axis_of(name, values)
        title = units.label(name)
        yield Timeline(title[0].upper() + title[1:], _largest_rise(points), x, y, 100 / len(results), points)


def _point(at: float, when: str, step: Step, name: str) -> Point:
    metric, packages = step.metrics[name], trend.listed(step.packages, 2)
    if not isinstance(metric, MetricChange):
        return Point(at, f"{when}, {step.candidate}: {units.figure(name, metric)}", metric, False, packages)
    change = f"{units.percent(metric.change)} ({units.interval(metric.interval)}), {metric.verdict}"
    low, high = (metric.baseline * (1 + end) for end in metric.interval or (0, 0))
    return Point(
        at,
        f"{when}, {step.candidate}: {units.figure(name, metric.candidate)}, {change}",
        metric.candidate,
        step.new_baseline,
        packages,
        tone(metric.verdict),
        metric.baseline,
        (low, high) if metric.interval else None,
        metric.baseline * (1 + metric.threshold) if metric.threshold else None,
    )


def _largest_rise(points: Sequence[Point]) -> str:
    """Among the regressions. Each run is set against its own baseline first, as nights differ in their nodes."""

    def ratio(point: Point) -> float:
        return point.value / point.baseline if point.baseline else 1

    rises = [
        (ratio(now) - (1 if now.new_baseline or not before else ratio(before)), now)
        for before, now in pairwise([None, *points])
        if now and now.tone == "bad"
    ]
    if not rises:
        return ""
    point = max(rises, key=lambda rise: rise[0])[1]
    return f"Rose most on {point.note.partition(',')[0]}" + f", with {point.packages}" * bool(point.packages) + "."
