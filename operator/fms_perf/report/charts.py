"""The pictures of the HTML report. Each is left out when there is nothing to draw."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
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
                label = partial(units.figure, name)
                rows = [
                    Row(comparison.baseline, label(metric.baseline), 0, dots=metric.baseline_runs),
                    Row(comparison.candidate, label(metric.candidate), 1, dots=metric.candidate_runs),
                ]
                x = plots.axis([*metric.baseline_runs, *metric.candidate_runs], label, plots.unit(name))
                yield Rows(f"Every run: {units.label(name)}", units.cell(comparison.cell), x, rows)


def steps(result: Result, trials: Sequence[Trial]) -> Iterator[Lines]:
    """Of the cell with the worst comparison, which is where a reader looks first."""
    worst = order.worst_first(result.comparisons)[:1]
    for comparison in worst:
        yield from _full_run(comparison)
    shown = [trial for trial in trials if trial.outcome == "ok" and not trial.slot.is_profile]
    shown = [t for t in shown if worst and t.slot.cell == worst[0].cell_index] or shown
    by_variant: dict[str, list[Trial]] = defaultdict(list)
    for trial in shown:
        if (trial.slot.cell, trial.slot.stage, trial.slot.job) == (shown[0].slot.cell, shown[0].slot.stage, 0):
            by_variant[trial.slot.variant].append(trial)
    sides = {name: own[:_MOST_RUNS] for name, own in list(by_variant.items())[:_MOST_VARIANTS]}
    where = f" With {units.cell(worst[0].cell)}." if worst and worst[0].cell else ""

    def chart(
        title: str, along: str, of: Callable[[Trial], Sequence[Points]], y: Format, unit: float = 1
    ) -> list[Lines]:
        lines = [Line(i, plots.thinned(p)) for i, own in enumerate(sides.values()) for t in own for p in of(t) if p]
        return _lines(title, f"A line for each run, by {along}.{where}", lines, list(sides), y, unit)

    yield from chart("Step time after warm-up", "step", _measured_steps, units.duration)
    yield from chart("Loss", "step", _by_step("loss"), units.number)
    yield from chart("GPU memory", "step", _by_step("gpu_memory"), units.size, 2**20)
    yield from chart("Host memory", "step", _by_step("host_memory"), units.size, 2**20)
    for quantity in "utilisation", "power", "temperature", "clock":
        title, label = devices.QUANTITIES[quantity]
        yield from chart(f"GPU: {title.lower()}", "second of the run", partial(_gpu_series, quantity), label)


def _full_run(comparison: Comparison) -> Iterator[Lines]:
    if not (projected := comparison.full_run):
        return
    names = [comparison.baseline, comparison.candidate]

    def lines(curves: Sequence[Points]) -> list[Line]:
        return [Line(side, curve) for side, curve in enumerate(curves)]

    yield from _lines("The full run: time", "Projected, by step.", lines(projected.time), names, units.duration)
    for metric, curves in projected.memory.items():
        caption = "The peak so far, by step. Beyond the trials, growth is drawn as if it went on."
        yield from _lines(f"The full run: {units.label(metric)}", caption, lines(curves), names, units.size, 2**20)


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


def wall_time(trials: Sequence[Trial]) -> Iterator[Rows]:
    spent: dict[str, list[list[float]]] = defaultdict(list)
    for trial in trials:
        at = trial.placement
        if at.started and trial.outcome == "ok":
            held, training = at.finished - at.started, sum(figures.step_seconds(trial))
            waits = [at.scheduled - at.created, at.started - at.scheduled] if at.scheduled and at.created else [0, 0]
            startup = sum(trial.phases.values())
            spent[trial.slot.variant].append(
                [max(0, t) for t in (*waits, startup, training, held - startup - training)]
            )
    rows = []
    for variant, own in list(spent.items())[:_MOST_ROWS]:
        stack = [statistics.fmean(phase) for phase in zip(*own, strict=True)]
        parts = zip(_PHASES, stack, strict=True)
        note = ", ".join(f"{name} {units.duration(time)}" for name, time in parts if time > sum(stack) / 50)
        rows.append(Row(variant, note, stack=stack))
    if rows:
        x = plots.axis([0, *(sum(row.stack) for row in rows)], units.duration)
        yield Rows("Where the wall time went", "The mean trial.", x, rows, _PHASES)


def scaling(result: Result) -> list[Lines]:
    curves: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for entry in result.scaling:
        curves[f"{entry.variant} {units.cell(entry.cell)}".strip()].append((entry.gpus, entry.efficiency))
    names = list(curves)[:_MOST_VARIANTS]
    return _lines("Efficiency", "By GPUs.", [Line(i, curves[n]) for i, n in enumerate(names)], names, "{:.0%}".format)


def _lines(title: str, caption: str, lines: list[Line], legend: list[str], y: Format, unit: float = 1) -> list[Lines]:
    if not lines:
        return []
    xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
    return [Lines(title, caption, plots.axis(xs, "{:,.0f}".format, whole=True), plots.axis(ys, y, unit), lines, legend)]
