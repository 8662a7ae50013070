"""The results of one benchmark over time."""

import time
from collections.abc import Sequence

from fms_perf import units
from fms_perf.report.blocks import Table
from fms_perf.result import order
from fms_perf.result.model import Result


def when(result: Result) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(result.finished)) if result.finished else result.run


def table(results: Sequence[Result]) -> Table:
    """A row for each run, which shows its worst comparison by the metric that gave its verdict."""
    rows = []
    for result in results:
        row = [units.MISSING] * 7
        if result.comparisons:
            worst = order.worst_first(result.comparisons)[0]
            shown = order.leading(worst) if worst.verdict != "unchanged" else None
            shown = shown or next((entry for entry in worst.metrics.items() if entry[1] is order.speed(worst)), None)
            name, metric = shown or (units.MISSING, None)
            row = [
                *(_named(*side) for side in zip((worst.baseline, worst.candidate), worst.images, strict=True)),
                units.label(name),
                units.figure(name, metric.candidate if metric else None),
                units.percent(metric.change if metric else None),
                units.interval(metric.interval if metric else None),
                str(worst.pairs),
            ]
        rows.append((when(result), *row, result.status, result.run))
    header = "UTC", "Baseline", "Candidate", "Metric", "Value", "Change", "Interval", "Pairs", "Verdict", "Run"
    return Table(header, rows)


def _named(variant: str, image: str | None) -> str:
    digest = (image or "").partition("@sha256:")[2][:12]
    return f"{variant} @{digest}" if digest and digest not in variant else variant
