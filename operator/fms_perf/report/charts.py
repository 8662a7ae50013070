"""The pictures of the HTML report. Each is left out when there is nothing to draw."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from fms_perf import units
from fms_perf.judge.measuring import figures
from fms_perf.report import comparisons, devices, plots
from fms_perf.report.blocks import tone
from fms_perf.report.plots import Format, Line, Lines, Row, Rows
from fms_perf.result import order
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison, Result
from fms_perf.trial import Trial

Points = Sequence[tuple[float, float]]
_MOST_ROWS, _MOST_VARIANTS, _MOST_RUNS = 40, 4, 6
_PHASES = ("queue", "pull", "start-up", "training", "other")


def changes(result: Result) -> Iterator[Rows]:
    several = len(result.comparisons) > 1
    entries: list[tuple[str, MetricChange]] = []
    for comparison in order.worst_first(result.comparisons):
        prefix = f"{units.cell(comparison.cell) or comparison.candidate}: " * several
        for name, metric in comparison.metrics.items():
            leads = metric is order.speed(comparison) or metric.verdict == "regression"
            if leads or len(result.comparisons) <= comparisons.IN_FULL:
                entries.append((prefix + units.label(name), metric))
    yield from _intervals("Changes", entries)


def interference(result: Result) -> Iterator[Rows]:
    yield from _intervals("Slowdown together", [(f"{e.variant}: {e.model}", e.slowdown) for e in result.interference])


def _intervals(title: str, entries: Sequence[tuple[str, MetricChange]]) -> Iterator[Rows]:
    rows = [
        Row(
            label,
            f"{units.percent(metric.change)}, {metric.verdict}",
            tone=tone(metric.verdict),
            dots=[metric.change],
            interval=metric.interval,
            band=(1 / (1 + metric.threshold) - 1, metric.threshold) if metric.threshold else None,
        )
        for label, metric in entries[:_MOST_ROWS]
    ]
    if rows:
        # One wide interval must not squeeze the rest: it runs off the edge instead.
        reach = 2 * max(0.1, *(abs(row.dots[0]) for row in rows))
        ends = [min(max(end, -reach), reach) for row in rows for end in (*row.dots, *(row.interval or ()))]
        caption = "The line is the interval; the shaded band is the threshold."
        caption += f" The first {len(rows)} of {len(entries)}." * (len(entries) > len(rows))
        yield Rows(title, caption, plots.axis([-0.1, 0.1, *ends], "{:+z.0%}".format, floor=-1), rows)


def runs(result: Result) -> Iterator[Rows]:
    for comparison in order.worst_first(result.comparisons)[: comparisons.IN_FULL]:
        for name, metric in comparison.metrics.items():
            if metric.baseline_runs and (metric is order.speed(comparison) or name.endswith("_memory")):
                label = partial(units.figure, name, beside=max(metric.baseline, metric.candidate))
                rows = [
                    Row(comparison.baseline, label(metric.baseline), 0, dots=metric.baseline_runs),
                    Row(comparison.candidate, label(metric.candidate), 1, dots=metric.candidate_runs),
                ]
                x = plots.axis_of(name, [*metric.baseline_runs, *metric.candidate_runs])
                yield Rows(f"Every run: {units.label(name)}", units.cell(comparison.cell), x, rows)


def by_variant(result: Result, trials: Sequence[Trial], short_names: Mapping[str, str]) -> dict[str, list[Trial]]:
    """The good runs that the result is about, without those that looked for a cause."""
    compared = {name for each in result.comparisons for name in (each.baseline, each.candidate)}
    own = [t for t in trials if t.outcome == "ok" and not t.slot.is_profile]
    sides = defaultdict(list)
    for trial in [t for t in own if t.slot.variant in compared] or own:
        sides[short_names.get(trial.slot.variant, trial.slot.variant)].append(trial)
    return sides


def steps(result: Result, trials: Mapping[str, Sequence[Trial]]) -> Iterator[Lines]:
    """Of the cell with the worst comparison, which is where a reader looks first."""
    worst = order.worst_first(result.comparisons)[:1]
    for comparison in worst:
        yield from _full_run(comparison)
    places = [(trial.slot.cell, trial.slot.stage, 0) for own in trials.values() for trial in own]
    place = min(places, key=lambda each: not (worst and each[0] == worst[0].cell_index), default=None)
    there = {name: [t for t in own if (t.slot.cell, t.slot.stage, t.slot.job) == place] for name, own in trials.items()}
    sides = dict([(name, own[:_MOST_RUNS]) for name, own in there.items() if own][:_MOST_VARIANTS])
    where = f" With {units.cell(worst[0].cell)}." if worst and worst[0].cell else ""

    def chart(title: str, along: str, of: Callable[[Trial], Sequence[Points]], y: str | Format) -> list[Lines]:
        lines = [Line(i, plots.thinned(p)) for i, own in enumerate(sides.values()) for t in own for p in of(t) if p]
        return _lines(title, f"A line for each run, by {along}.{where}", lines, list(sides), y)

    yield from chart("Step time after warm-up", "step", _measured_steps, "step_time")
    yield from chart("Loss", "step", _by_step("loss"), "loss")
    yield from chart("GPU memory", "step", _by_step("gpu_memory"), "gpu_memory")
    yield from chart("Host memory", "step", _by_step("host_memory"), "host_memory")
    for quantity in "utilisation", "power", "temperature", "clock":
        title, label = devices.QUANTITIES[quantity]
        yield from chart(f"GPU: {title.lower()}", "second of the run", partial(_gpu_series, quantity), label)


def _full_run(comparison: Comparison) -> Iterator[Lines]:
    if not (projected := comparison.full_run):
        return
    names = [comparison.baseline, comparison.candidate]

    def lines(curves: Sequence[Points]) -> list[Line]:
        return [Line(side, curve) for side, curve in enumerate(curves)]

    yield from _lines("The full run: time", "Projected, by step.", lines(projected.time), names, "full_run_time")
    for metric, curves in projected.memory.items():
        caption = "The peak so far, by step. Beyond the trials, growth is drawn as if it went on."
        yield from _lines(f"The full run: {units.label(metric)}", caption, lines(curves), names, metric)


def _measured_steps(trial: Trial) -> list[Points]:
    return [list(enumerate(figures.step_seconds(trial), 1))[figures.window(trial)]]


def _by_step(column: str) -> Callable[[Trial], list[Points]]:
    def of(trial: Trial) -> list[Points]:
        values = getattr(trial.ranks[0], column) if trial.ranks else []
        return [[(step, value) for step, value in enumerate(values, 1) if value is not None]]

    return of


def _gpu_series(quantity: str, trial: Trial) -> Sequence[Points]:
    return [
        [(max(0, time - trial.placement.started), value) for time, value in zip(one.times, one.values, strict=True)]
        for one in trial.gpu
        if one.quantity == quantity
    ][:8]


def _phases(trial: Trial) -> list[float]:
    at, startup, training = trial.placement, sum(trial.phases.values()), sum(figures.step_seconds(trial))
    waits = [at.scheduled - at.created, at.started - at.scheduled] if at.scheduled and at.created else [0, 0]
    return [max(0, time) for time in (*waits, startup, training, at.finished - at.started - startup - training)]


def wall_time(trials: Mapping[str, Sequence[Trial]]) -> Iterator[Rows]:
    rows = []
    for variant, runs in list(trials.items())[:_MOST_ROWS]:
        own = [_phases(trial) for trial in runs if trial.placement.started]
        stack = [statistics.fmean(phase) for phase in zip(*own, strict=True)]
        parts = zip(_PHASES, stack, strict=False)
        note = ", ".join(f"{name} {units.duration(time)}" for name, time in parts if time > sum(stack) / 50)
        rows += [Row(variant, note, stack=stack)] * bool(stack)
    if rows:
        x = plots.axis_of("wall_time", [0, *(sum(row.stack) for row in rows)])
        yield Rows("Where the wall time went", "The mean trial.", x, rows, _PHASES)


def scaling(result: Result) -> list[Lines]:
    curves: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for entry in result.scaling:
        curves[f"{entry.variant} {units.cell(entry.cell)}".strip()].append((entry.gpus, entry.efficiency))
    names = list(curves)[:_MOST_VARIANTS]
    return _lines("Efficiency", "By GPUs.", [Line(i, curves[n]) for i, n in enumerate(names)], names, "{:.0%}".format)


def _lines(title: str, caption: str, lines: list[Line], legend: list[str], y: str | Format) -> list[Lines]:
    """`y` is a metric, or else how its values are written."""
    if not lines:
        return []
    xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
    upright = plots.axis_of(y, ys) if isinstance(y, str) else plots.axis(ys, y)
    return [Lines(title, caption, plots.axis(xs, "{:,.0f}".format, whole=True), upright, lines, legend)]
