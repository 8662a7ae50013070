"""A result in one line, for a status, an event or a chat message."""

from fms_perf import units
from fms_perf.report.text import plain
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison, Result

_WORST_FIRST = ("regression", "inconclusive", "improvement", "unchanged")


def worst_first(result: Result) -> list[Comparison]:
    return sorted(result.comparisons, key=lambda comparison: _WORST_FIRST.index(comparison.verdict))


def change(metric: MetricChange) -> str:
    return units.percent(metric.change) + (f" ({units.interval(metric.interval)})" if metric.interval else "")


def sentence(result: Result) -> str:
    if result.exit_code == 3:
        return plain(result.error)
    return plain(": ".join(filter(None, [result.verdict or "measured", detail(result)])))


def detail(result: Result) -> str | None:
    if result.bisection:
        return result.bisection.summary
    if result.ranking and result.ranking.best:
        return f"{result.ranking.best} has the best {result.ranking.target}"
    for comparison in worst_first(result):
        if comparison.verdict == result.verdict:
            return _comparison(comparison)
    for jobs in result.interference:
        if jobs.slowdown.verdict == result.verdict:
            return f"step time of {jobs.model} {change(jobs.slowdown)} with {jobs.jobs} jobs at once, against alone"
    return next((finding.message for finding in result.findings), None)


def _comparison(comparison: Comparison) -> str:
    where = f" at {units.cell(comparison.cell)}" if comparison.cell else ""
    sides = zip((comparison.baseline, comparison.candidate), comparison.outcomes, strict=True)
    facts = [f"{name} fails with {outcome}" for name, outcome in sides if outcome != "ok"]
    facts += [
        f"{units.label(name)} {change(metric)}"
        for name, metric in comparison.metrics.items()
        if name == "step_time" or (name != "run_time" and metric.verdict == "regression")
    ]
    return ", ".join([f"{comparison.candidate} against {comparison.baseline}{where}", *facts])
