"""The results of one benchmark as series of numbers, which every format of `history` is made from."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fms_perf import units
from fms_perf.judge.measuring.differences import Versions, suspicion
from fms_perf.result.cause import is_main
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison, Result

COLUMNS = (
    *("benchmark", "run", "finished", "status", "cell", "baseline", "candidate", "baseline_image", "candidate_image"),
    *("pairs", "new_baseline", "metric", "baseline_value", "value", "change", "low", "high", "verdict", "packages"),
    *("cause", "not_covered"),
)


@dataclass(frozen=True)
class Step:
    """What one run says of one candidate in one cell."""

    series: tuple[str, int]
    """The cell, and the candidate's position in it. Names change from run to run."""
    candidate: str
    metrics: Mapping[str, MetricChange | float]
    """A bare number was compared with nothing."""
    comparison: Comparison | None = None
    new_baseline: bool = False
    packages: Versions = field(default_factory=dict)
    """Those that changed since the run before; since the baseline, where that is new or this is the first run."""

    @property
    def cause(self) -> str:
        """The likeliest, if it explains much of the change."""
        causes = self.comparison.causes if self.comparison else []
        return causes[0].summary if causes and is_main(causes[0], causes) else ""


def steps(results: Sequence[Result]) -> list[list[Step]]:
    """The steps of each result."""
    last: dict[tuple[str, int], Comparison] = {}
    return [[*_compared(result, last), *_measured(result)] for result in results]


def _compared(result: Result, last: dict[tuple[str, int], Comparison]) -> Iterator[Step]:
    positions: Counter[str] = Counter()
    for now in result.comparisons:
        cell = units.cell(now.cell)
        series, before = (cell, positions[cell]), last.get((cell, positions[cell]))
        positions[cell] += 1
        if not now.metrics:  # a side failed, and may have listed no packages
            yield Step(series, now.candidate, {}, now, packages=now.packages)
            continue
        moved = bool(before and (before.baseline, before.images[0]) != (now.baseline, now.images[0]))
        last[series] = now
        yield Step(series, now.candidate, now.metrics, now, moved, _since(None if moved else before, now))


def _since(before: Comparison | None, now: Comparison) -> Versions:
    """Each lists only how its candidate differs from the baseline that both share."""
    earlier = before.packages if before else {}
    of_baseline = {name: pair[0] for name, pair in (earlier | now.packages).items()}
    old, new = (of_baseline | {name: pair[1] for name, pair in side.items()} for side in (earlier, now.packages))
    return {name: (old[name], new[name]) for name in sorted(of_baseline, key=suspicion) if old[name] != new[name]}


def _measured(result: Result) -> Iterator[Step]:
    """What is no comparison of two variants: jobs that ran together, a sweep, or the cells of one variant."""
    for each in result.interference:
        cell = units.cell({**each.cell, "model": each.model, "jobs": each.jobs})
        variants = list(dict.fromkeys(entry.variant for entry in result.interference))
        yield Step((cell, variants.index(each.variant)), each.variant, {"step_time": each.slowdown})
    if result.ranking:
        for variation in result.ranking.variations:
            numbers = _numbers({result.ranking.target: variation.value, **variation.metrics})
            yield Step((variation.name, 0), variation.name, numbers)
    elif not result.comparisons:
        for measured in result.cells:
            yield Step((units.cell(measured.key), 0), measured.variant, _numbers(measured.metrics))


def _numbers(values: Mapping[str, object]) -> dict[str, float]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def records(benchmark: str, result: Result, own: Sequence[Step]) -> list[dict[str, Any]]:
    """A record with the keys of `COLUMNS` for each metric of each step. A run that has none still gets one."""
    finished = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(result.finished)) if result.finished else None
    run = dict.fromkeys(COLUMNS) | {"benchmark": benchmark, "run": result.run}
    run |= {"finished": finished, "status": result.status, "packages": {}}
    rows = []
    for step in own:
        about = run | {"cell": step.series[0], "candidate": step.candidate, "packages": step.packages}
        if both := step.comparison:
            about |= {"baseline": both.baseline, "baseline_image": both.images[0], "candidate_image": both.images[1]}
            about |= {"pairs": both.pairs, "new_baseline": step.new_baseline, "verdict": both.verdict}
            about |= {"cause": step.cause or None, "not_covered": "; ".join(both.not_covered) or None}
        rows += [about | {"metric": name} | _figures(metric) for name, metric in step.metrics.items()] or [about]
    return rows or [run]


def _figures(metric: MetricChange | float) -> dict[str, Any]:
    if not isinstance(metric, MetricChange):
        return {"value": metric}
    low, high = metric.interval or (None, None)
    values = {"baseline_value": metric.baseline, "value": metric.candidate}
    return values | {"change": metric.change, "low": low, "high": high, "verdict": metric.verdict}


def listed(packages: Versions, most: int | None = None) -> str:
    changes = [f"{name} {old or 'none'} to {new or 'none'}" for name, (old, new) in packages.items()]
    shown = changes[:most]
    return ", ".join(shown + [f"{len(changes) - len(shown)} more"] * (len(changes) > len(shown)))
