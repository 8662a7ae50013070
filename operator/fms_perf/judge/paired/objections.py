"""Reasons to withhold a pass although no metric has regressed. To add one, list its function in `CHECKS`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fms_perf import units
from fms_perf.judge.paired import coverage
from fms_perf.judge.paired.evidence import Evidence
from fms_perf.judge.rules.sequential import MIN_PAIRS, MIN_PAIRS_WITH_PRIOR, RUNS_TO_FORGIVE_ONE
from fms_perf.judge.rules.unused import unused_packages
from fms_perf.result.changes import Finding


@dataclass(frozen=True)
class Objection:
    reason: str
    """Completes "The candidate is not cleared: ..."."""
    more_pairs: int | None = None
    """How many more could lift it. With None, pairs go on only while another metric may still prove to be worse."""
    metric: str | None = None
    """One that it leaves undecided."""
    findings: tuple[Finding, ...] = ()


def _missing_figures(table: Evidence) -> Iterator[Objection]:
    for metric in table.expected:
        lacking = sum(row.is_scored and row.change(metric) is None for row in table.rows)
        if lacking and (needed := MIN_PAIRS - len(table.column(metric))) > 0:
            reason = f"{units.label(metric)} was not measured on both sides in {units.count(lacking, 'pair')}"
            yield Objection(reason, needed if lacking < MIN_PAIRS else None, metric)
    if parts := ", ".join(map(units.label, sorted(table.one_sided_parts))):
        yield Objection(f"only one side could be measured for {parts}")


def _patches_that_differ(table: Evidence) -> Iterator[Objection]:
    sides = [(pair.baseline.attached, pair.candidate.attached) for pair in table.scored]
    if names := sorted({name for one, other in sides for name in one if other.get(name, one[name]) != one[name]}):
        yield Objection(f"the probe could attach to {', '.join(names)} on one side only")


def _failures(table: Evidence) -> Iterator[Objection]:
    needed = RUNS_TO_FORGIVE_ONE - len(table.scored)
    if table.failures.is_suspect:
        yield Objection("it failed more than once, though once in a job that it shared", needed if needed > 0 else None)
    elif table.failures.in_doubt and needed > 0:
        yield Objection("it failed in a pair where the baseline did not, and has too few good runs since", needed)
    elif (needed := table.pairs_to_clear - len(table.scored)) > 0:
        yield Objection(
            "a recent candidate was slow or failed in some of its runs, so more good runs are needed", needed
        )


def _whole_run(table: Evidence) -> Iterator[Objection]:
    need = coverage.need(table) if coverage.is_due(table) else None
    if need and need.reason and (len(table.scored) >= MIN_PAIRS_WITH_PRIOR or not need.is_possible):
        yield Objection(need.reason, 1 if need.is_possible else None)


def _growth(table: Evidence) -> Iterator[Objection]:
    can_lengthen = not (table.rule.steps or table.rule.full)
    for trend in table.trends:
        if trend.is_open:
            reason = f"its {units.label(trend.metric)} was still growing after {trend.seen_for:,} steps"
            yield Objection(reason, 1 if can_lengthen and trend.can_be_followed else None)


def _two_modes(table: Evidence) -> Iterator[Objection]:
    if table.instability:
        yield Objection("the runs are either fast or slow", None if table.instability.is_hopeless else 1, table.speed)


def _not_imported(table: Evidence) -> Iterator[Objection]:
    for pair in table.scored[:1]:
        if unused := unused_packages([pair.baseline], [pair.candidate]):
            yield Objection("what was to be compared did not run", findings=(unused,))


CHECKS: tuple[Callable[[Evidence], Iterator[Objection]], ...] = (
    _failures,
    _whole_run,
    _missing_figures,
    _patches_that_differ,
    _not_imported,
    _growth,
    _two_modes,
)
