"""A verdict for each metric of some pairs, within one allowance for false alarms."""

import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring.figures import Figures
from fms_perf.judge.rules import thresholds
from fms_perf.judge.rules.sequential import MIN_PAIRS, Decision, decide
from fms_perf.result.changes import MetricChange
from fms_perf.spec.benchmark import DecisionRule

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
    before: Sequence[Figures],
    after: Sequence[Figures],
    rule: DecisionRule,
    comparisons: float,
    *,
    same_work: bool,
    unjudged_runs: int = 0,
) -> dict[str, Judged]:
    """The metrics that every run has, speed first. `unjudged_runs` were made too, and count towards the most."""
    judged, max_runs = {}, max(1, rule.max_runs - unjudged_runs)
    for name, threshold in thresholds.by_metric(rule).items():
        old, new = ([getattr(run, name) for run in side] for side in (before, after))
        if not old or not all(old + new) or not _is_judged(name, before, after, same_work):
            continue
        tests = thresholds.tests_for(name, comparisons)
        if name == "startup_time":
            judged[name] = _startup(before, old, new, threshold, max_runs, tests)
        elif name == "loss":
            was, now = thresholds.telling_losses(old), thresholds.telling_losses(new)
            change, decision = paired(was, now, threshold, max_runs, tests)
            judged[name] = thresholds.with_true_losses(change, old, new), decision
        elif name == "full_run_time":
            judged[name] = _full_run(before, after, paired(old, new, threshold, max_runs, tests), max_runs, tests)
        else:
            judged[name] = paired(old, new, threshold, max_runs, tests)
    return judged


def _is_judged(name: str, before: Sequence[Figures], after: Sequence[Figures], same_work: bool) -> bool:
    if name == "loss":
        return same_work  # the loss on other batches says nothing
    if name == "run_time":  # Only a Trainer's steps and parts are known to make up all of its run.
        return not all(
            run.step_time and (run.projection.rehearsed or not run.startup_time) for run in (*before, *after)
        )
    return True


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


def _startup(
    baseline: Sequence[Figures], old: list[float], new: list[float], threshold: float, max_runs: int, tests: float
) -> Judged:
    """Judged by what it adds to the projected run. The first pair, with cold caches, is left out if it can be."""
    if len(old) > MIN_PAIRS:
        baseline, old, new, max_runs = baseline[1:], old[1:], new[1:], max(1, max_runs - 1)
    whole = [run.projected_time or 0 for run in baseline]
    with_new = [run - was + now for run, was, now in zip(whole, old, new, strict=True)]
    run, decision = paired(whole, with_new, threshold, max_runs, tests)
    return thresholds.as_share_of_run(paired(old, new, threshold, max_runs, tests)[0], run), decision
