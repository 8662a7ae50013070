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
    """A row for each run, which shows its worst comparison."""
    rows = []
    for result in results:
        verdict = "failed" if result.exit_code == 3 else result.verdict or "measured"
        row = [units.MISSING] * 6
        if result.comparisons:
            worst = order.worst_first(result.comparisons)[0]
            speed = order.speed(worst)
            row = [
                *(_named(*side) for side in zip((worst.baseline, worst.candidate), worst.images, strict=True)),
                units.duration(speed.candidate if speed else None),
                units.percent(speed.change if speed else None),
                units.interval(speed.interval if speed else None),
                str(worst.pairs),
            ]
        rows.append((when(result), *row, verdict, result.run))
    return Table(("UTC", "Baseline", "Candidate", "Time", "Change", "Interval", "Pairs", "Verdict", "Run"), rows)


def _named(variant: str, image: str | None) -> str:
    digest = (image or "").partition("@sha256:")[2][:12]
    return f"{variant} @{digest}" if digest and digest not in variant else variant
