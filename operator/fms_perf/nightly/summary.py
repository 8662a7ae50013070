"""A result in one line, for a status, an event or a chat message."""

from fms_perf import units
from fms_perf.report import causes
from fms_perf.report.text import plain
from fms_perf.result import order
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison, Result


def change(metric: MetricChange) -> str:
    return units.percent(metric.change) + (f" ({units.interval(metric.interval)})" if metric.interval else "")


def sentence(result: Result) -> str:
    if result.could_not_run:
        return plain(result.error)
    gaps = dict.fromkeys(gap.rstrip(".") for comparison in result.comparisons for gap in comparison.not_covered)
    verdict = ": ".join(filter(None, [result.status, detail(result)]))
    cause = causes.first(result) if result.kind != "bisection" else None
    more = " ".join(filter(None, [cause, f"Not covered: {'; '.join(gaps)}." if gaps else None]))
    return plain(f"{verdict.rstrip('.')}. {more}" if more else verdict)


def detail(result: Result) -> str | None:
    if result.bisection:
        return result.bisection.summary
    if result.ranking and result.ranking.best:
        return f"{result.ranking.best} has the best {result.ranking.target}"
    for comparison in order.worst_first(result.comparisons):
        if comparison.verdict == result.verdict:
            return _comparison(comparison)
    if result.interference:
        jobs, judged = order.worst_interference(result.interference)
        if judged.verdict == result.verdict:
            against = f"the baseline, under {jobs.variant}" if jobs.against_baseline else "alone"
            return f"step time of {jobs.model} {change(judged)} with {jobs.jobs} jobs at once, against {against}"
    return next((finding.message for finding in result.findings), None)


def _comparison(comparison: Comparison) -> str:
    where = f" at {units.cell(comparison.cell)}" if comparison.cell else ""
    sides = zip((comparison.baseline, comparison.candidate), comparison.outcomes, strict=True)
    facts = [f"{name} fails with {outcome}" for name, outcome in sides if outcome != "ok"]
    speed = order.speed(comparison)
    facts += [
        f"{units.label(name)} {change(metric)}"
        for name, metric in comparison.metrics.items()
        if metric is speed or (name != "run_time" and metric.verdict == "regression")
    ]
    text = ", ".join([f"{comparison.candidate} against {comparison.baseline}{where}", *facts])
    return f"{text}; {comparison.reason}" if comparison.reason else text
