"""A verdict for each metric of some pairs, within one allowance for false alarms."""

import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring.figures import Figures
from fms_perf.judge.rules import thresholds
from fms_perf.judge.rules.sequential import Decision, decide
from fms_perf.result.changes import MetricChange

Judged = tuple[MetricChange, Decision]


def paired(
    before: Sequence[float], after: Sequence[float], threshold: float, max_runs: int, tests: float = 1
) -> Judged:
    decision = decide(before, after, threshold=threshold, max_runs=max_runs, tests=tests)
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


def judge(
    name: str, pairs: Sequence[tuple[Figures, Figures]], threshold: float, max_runs: int, comparisons: float
) -> Judged:
    """One metric, which all these runs have."""
    before, after = zip(*pairs, strict=True)
    old, new = ([getattr(run, name) for run in side] for side in (before, after))
    tests = thresholds.tests_for(name, comparisons)
    if name == "loss":
        change, decision = paired(
            thresholds.floored_losses(old), thresholds.floored_losses(new), threshold, max_runs, tests
        )
        return thresholds.with_true_losses(change, old, new), decision
    plain = paired(old, new, threshold, max_runs, tests)
    if name == "startup_time":  # judged by what it adds to the projected run
        whole = [run.projected_time or 0 for run in before]
        with_new = [max(run - was, 0) + now for run, was, now in zip(whole, old, new, strict=True)]
        run, decision = paired(whole, with_new, threshold, max_runs, tests)
        return thresholds.as_share_of_run(plain[0], run), decision
    return _full_run(before, after, plain, max_runs, tests) if name == "full_run_time" else plain


def _full_run(
    before: Sequence[Figures], after: Sequence[Figures], whole: Judged, max_runs: int, tests: float
) -> Judged:
    """The other parts are timed more exactly than the steps, whose noise should not hide that they have grown."""
    change, threshold = whole[0], whole[0].threshold or 0
    if change.verdict != "inconclusive" or change.change < threshold:
        return whole
    leads = [
        new.projection.timed["steps"] - old.projection.timed["steps"] for old, new in zip(before, after, strict=True)
    ]
    with_equal_steps = [run - lead for run, lead in zip(change.candidate_runs, leads, strict=True)]
    decision = decide(change.baseline_runs, with_equal_steps, threshold=threshold, max_runs=max_runs, tests=tests)
    if decision.verdict == "regression" and decision.change >= threshold:
        return change.model_copy(update={"verdict": "regression"}), decision
    return whole
