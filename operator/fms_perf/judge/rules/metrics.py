"""A verdict for each metric of some pairs, within one allowance for false alarms."""

import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring.figures import Pair
from fms_perf.judge.rules.sequential import MIN_PAIRS, Decision, decide
from fms_perf.result.changes import MetricChange
from fms_perf.spec.benchmark import DecisionRule

# Each metric's share of the allowance. All are better when lower.
_SHARES = {"step_time": 0.6, "run_time": 0.6, "gpu_memory": 0.1, "host_memory": 0.15, "startup_time": 0.1, "loss": 0.05}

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


def speed_metric(pairs: Sequence[Pair]) -> str:
    """Steps are timed where there are any; a command without them is timed whole."""
    return (
        "step_time" if all("step_time" in pair.before and "step_time" in pair.after for pair in pairs) else "run_time"
    )


def judge(pairs: Sequence[Pair], rule: DecisionRule, tests: float) -> dict[str, Judged]:
    """The metrics that every run has, speed first."""
    thresholds = {speed_metric(pairs): rule.threshold, **dict(rule.thresholds)}
    if not all(pair.same_work for pair in pairs):
        del thresholds["loss"]  # the loss on other batches says nothing
    judged = {}
    for name, threshold in thresholds.items():
        if pairs and all(name in pair.before and name in pair.after for pair in pairs):
            how = _startup if name == "startup_time" else _metric
            judged[name] = how(name, pairs, threshold, rule.max_runs, tests / _SHARES[name])
    return judged


def _metric(name: str, pairs: Sequence[Pair], threshold: float, max_runs: int, tests: float) -> Judged:
    return paired(
        [pair.before[name] for pair in pairs], [pair.after[name] for pair in pairs], threshold, max_runs, tests
    )


def _startup(name: str, pairs: Sequence[Pair], threshold: float, max_runs: int, tests: float) -> Judged:
    """Judged by what it adds to the projected run. The first pair, with cold caches, is left out if it can be."""
    if len(pairs) > MIN_PAIRS:
        pairs, max_runs = pairs[1:], max_runs - 1
    own, _ = _metric(name, pairs, threshold, max_runs, tests)
    before = [pair.before["projected_time"] for pair in pairs]
    after = [pair.before["projected_time"] - pair.before[name] + pair.after[name] for pair in pairs]
    run, decision = paired(before, after, threshold, max_runs, tests)
    changes = {"verdict": decision.verdict, "threshold": threshold * run.baseline / own.baseline}
    return own.model_copy(update=changes), decision
