"""A verdict for each metric of some pairs, within one allowance for false alarms."""

import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring.figures import Figures
from fms_perf.judge.rules import thresholds
from fms_perf.judge.rules.sequential import Decision, Prior, decide
from fms_perf.result.changes import MetricChange

Judged = tuple[MetricChange, Decision]
Runs = Sequence[tuple[Figures, Figures]]


def paired(
    before: Sequence[float],
    after: Sequence[float],
    threshold: float,
    max_runs: int,
    tests: float = 1,
    prior: Prior | None = None,
) -> Judged:
    decision = decide(before, after, threshold=threshold, max_runs=max_runs, tests=tests, prior=prior)
    change = MetricChange(
        baseline=statistics.geometric_mean(before),
        candidate=statistics.geometric_mean(after),
        change=decision.change,
        interval=decision.interval,
        verdict=decision.verdict,
        threshold=threshold,
        baseline_runs=list(before),
        candidate_runs=list(after),
    )
    return change, decision


def as_judged(name: str, pairs: Runs) -> tuple[list[float], list[float]]:
    """Each side's values of a metric that all these runs have. Start-up counts by what it adds to the projected run."""
    old, new = _values(name, pairs)
    if name == "loss":
        return thresholds.floored_losses(old), thresholds.floored_losses(new)
    if name == "startup_time":
        whole = [before.projected_time or 0 for before, _ in pairs]
        return whole, [max(run - was, 0) + now for run, was, now in zip(whole, old, new, strict=True)]
    return old, new


def judge(
    name: str, pairs: Runs, threshold: float, max_runs: int, comparisons: float, prior: Prior | None = None
) -> Judged:
    tests = thresholds.tests_for(name, comparisons)
    change, decision = judged = paired(*as_judged(name, pairs), threshold, max_runs, tests, prior)
    if name == "loss":
        return thresholds.with_true_losses(change, *_values(name, pairs)), decision
    if name == "startup_time":
        return thresholds.as_share_of_run(paired(*_values(name, pairs), threshold, max_runs)[0], change), decision
    return _full_run(pairs, judged, max_runs, tests) if name == "full_run_time" else judged


def _values(name: str, pairs: Runs) -> tuple[list[float], list[float]]:
    return [getattr(before, name) for before, _ in pairs], [getattr(after, name) for _, after in pairs]


def _full_run(pairs: Runs, whole: Judged, max_runs: int, tests: float) -> Judged:
    """The other parts are timed more exactly than the steps, whose noise should not hide that they have grown."""
    change, threshold = whole[0], whole[0].threshold or 0
    if change.verdict != "inconclusive" or change.change < threshold:
        return whole
    leads = [new.projection.timed["steps"] - old.projection.timed["steps"] for old, new in pairs]
    with_equal_steps = [run - lead for run, lead in zip(change.candidate_runs, leads, strict=True)]
    decision = decide(change.baseline_runs, with_equal_steps, threshold=threshold, max_runs=max_runs, tests=tests)
    if decision.verdict == "regression" and decision.change >= threshold:
        return change.model_copy(update={"verdict": "regression"}), decision
    return whole
