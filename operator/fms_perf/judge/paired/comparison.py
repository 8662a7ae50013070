"""The table of evidence, to one verdict."""

import statistics
from dataclasses import dataclass
from typing import Any

from fms_perf.judge.measuring import counts, differences, figures, gpu
from fms_perf.judge.paired import full_run, objections
from fms_perf.judge.paired.evidence import Evidence
from fms_perf.judge.paired.trends import Trend
from fms_perf.judge.rules import findings
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.judge.training import sameness
from fms_perf.result.changes import PASSES, SPEED_METRICS, Finding, MetricChange, TrainingDifference, Verdict
from fms_perf.result.model import Comparison, worst
from fms_perf.trial import NOT_STARTED, Measurement


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    changes: dict[str, MetricChange]
    findings: list[Finding]
    reason: str | None = None
    final: bool = True
    """No more pairs are to be made."""
    more_pairs: int | None = None
    """How many would probably give a verdict, if any number can."""


def decide(table: Evidence) -> Ruling:
    """The one place where paired runs get their verdict.

    A failure, a worse metric or worse training is a regression.
    A pass needs every expected metric to pass, and no objection.
    """
    judged = {name: table.judge(name, rows) for name in table.expected if (rows := table.column(name))}
    unlike = [difference for difference in _training(table) if difference.counts]
    against = [objections.Objection(difference.message) for difference in unlike]
    against += [objection for check in objections.CHECKS for objection in check(table)]
    doubted = {objection.metric for objection in against}
    changes = {
        name: own.model_copy(update={"verdict": "inconclusive"}) if name in doubted and own.verdict in PASSES else own
        for name, (own, _) in judged.items()
    }
    notes = [finding for objection in against for finding in objection.findings]
    verdict = worst(change.verdict for change in changes.values())
    baseline, candidate = table.failures.outcomes
    if baseline != "ok" or candidate != "ok":
        return Ruling(
            "regression" if baseline == "ok" and candidate not in NOT_STARTED else "inconclusive", changes, notes
        )
    if unlike and unlike[0].standing == "worse":
        return Ruling("regression", changes, notes, unlike[0].message)
    if verdict == "regression" or (verdict in PASSES and not (against or table.dead_end or table.failures.our_error)):
        return Ruling(verdict, changes, notes)

    if table.dead_end or table.failures.our_error:
        return Ruling("inconclusive", changes, notes, table.dead_end)
    needed = {name: decision.more_pairs for name, (_, decision) in judged.items() if decision.more_pairs}
    if lasting := [objection for objection in against if objection.more_pairs is None]:
        given_up = {objection.metric for objection in lasting}
        given_up |= set(SPEED_METRICS) if table.speed in given_up else set()  # the whole run follows the steps
        may_regress = bool(needed.keys() - given_up)
        return Ruling("inconclusive", changes, notes, lasting[0].reason, table.is_exhausted or not may_regress)
    more = max([*needed.values(), *(each.more_pairs or 0 for each in against)], default=MIN_PAIRS)
    reason = against[0].reason if against else None
    return Ruling("inconclusive", changes, notes, reason, table.is_exhausted, None if table.instability else more)


def _training(table: Evidence) -> list[TrainingDifference]:
    """A pair whose times are not scored still shows how its sides train."""
    pairs = [row.pair for row in table.rows]
    is_due = len(pairs) >= sameness.FEWEST_PAIRS or table.is_exhausted
    return sameness.between(pairs, table.rule.accept) if is_due else []


def _tokens_per_second(table: Evidence) -> tuple[float, float] | None:
    runs = [[figures.of(trial, row.pair.steps) for trial in row.pair.trials] for row in table.column("step_time")]
    rates = [
        [run.tokens / run.step_time for run in side if run.tokens and run.step_time] for side in zip(*runs, strict=True)
    ]
    return (statistics.harmonic_mean(rates[0]), statistics.harmonic_mean(rates[1])) if rates and all(rates) else None


def compare(table: Evidence) -> Comparison:
    ruling = decide(table)
    sides = [pair.baseline for pair in table.scored], [pair.candidate for pair in table.scored]
    gpu_figures = [figure for trials in sides for figure in gpu.summarise(trials)]
    whole = ruling.changes.get("full_run_time")
    gpus = max((trial.placement.gpus for trial in sides[0]), default=0)
    return Comparison(
        baseline=table.names[0],
        candidate=table.names[1],
        verdict=ruling.verdict,
        reason=ruling.reason,
        error=table.failures.our_error,
        pairs=len(table.column(table.speed)),
        final=ruling.final,
        more_pairs=ruling.more_pairs,
        outcomes=table.failures.outcomes,
        metrics=ruling.changes,
        training=_training(table),
        tokens_per_second=_tokens_per_second(table),
        gpu_seconds=(whole.baseline * gpus, whole.candidate * gpus) if whole and gpus else None,
        left_out=table.left_out(),
        projected_run_time=whole and (whole.baseline, whole.candidate),
        full_run=full_run.summary(table),
        counts=counts.that_differ(table.scored),
        not_covered=full_run.not_covered(table.scored),
        findings=[
            *table.failures.findings,
            *table.findings,
            *ruling.findings,
            *(trend.finding(table.names[1]) for trend in table.trends if _is_worth_saying(trend, ruling)),
            *findings.different_work(table.scored),
            *gpu.findings(gpu_figures),
            *(each for name, trials in zip(table.names, sides, strict=True) for each in findings.about(name, trials)),
        ],
        gpu=gpu_figures,
    )


def _is_worth_saying(trend: Trend, ruling: Ruling) -> bool:
    """Growth that was not followed is only a suspicion, unless the verdict rests on it."""
    own = ruling.changes.get(trend.metric)
    decides = ruling.verdict == "inconclusive" or (own and own.verdict == "regression" and not trend.is_open)
    return bool(trend.lasting_slope or (trend.slope and decides))


def what_differs(baseline: Measurement, candidate: Measurement) -> dict[str, Any]:
    """The fields of a Comparison that say how the two sides' software differs."""
    both_list_packages = baseline.packages and candidate.packages
    return {
        "packages": differences.packages(baseline.packages, candidate.packages) if both_list_packages else {},
        "environment": differences.environment(baseline.environment, candidate.environment),
        "arguments": differences.arguments(baseline.arguments, candidate.arguments),
        "training_setup": sameness.remarks(baseline, candidate),
    }
