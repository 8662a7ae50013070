"""A verdict for each metric of some pairs, within one allowance for false alarms."""

import statistics
from collections.abc import Sequence

from fms_perf.judge.changes import MetricChange
from fms_perf.judge.figures import Pair
from fms_perf.judge.sequential import Decision, decide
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
            before, after = [pair.before[name] for pair in pairs], [pair.after[name] for pair in pairs]
            judged[name] = paired(before, after, threshold, rule.max_runs, tests / _SHARES[name])
    if "startup_time" in judged:
        judged["startup_time"] = _by_share_of_run(judged["startup_time"][0], pairs, rule, tests)
    return judged


def _by_share_of_run(own: MetricChange, pairs: Sequence[Pair], rule: DecisionRule, tests: float) -> Judged:
    before = [pair.before["projected_time"] for pair in pairs]
    after = [pair.before["projected_time"] - pair.before["startup_time"] + pair.after["startup_time"] for pair in pairs]
    threshold = rule.thresholds.startup_time
    run, decision = paired(before, after, threshold, rule.max_runs, tests / _SHARES["startup_time"])
    changes = {"verdict": decision.verdict, "threshold": threshold * run.baseline / own.baseline}
    return own.model_copy(update=changes), decision
