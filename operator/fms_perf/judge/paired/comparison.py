"""The paired trials of two variants, to one verdict."""

import statistics
from collections.abc import Sequence
from typing import Any

from fms_perf import units
from fms_perf.judge.measuring import differences, gpu
from fms_perf.judge.measuring.figures import Pair
from fms_perf.judge.paired.pairing import Pairing
from fms_perf.judge.rules import findings, metrics, modes
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.result.changes import Finding, MetricChange, Verdict
from fms_perf.result.model import Comparison, worst
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import NOT_STARTED, Measurement


def compare(names: tuple[str, str], pairing: Pairing, rule: DecisionRule, tests: float = 1) -> Comparison:
    """`tests` is the number of comparisons that share one allowance for false alarms."""
    pairs = pairing.scored
    sides = [pair.baseline for pair in pairs], [pair.candidate for pair in pairs]
    judged = metrics.judge(pairs, rule, tests)
    changes = {name: change for name, (change, _) in judged.items()}
    verdict = worst(change.verdict for change in changes.values())
    settled = verdict != "inconclusive"
    found = list(pairing.findings)

    if speed := changes.get(name := metrics.speed_metric(pairs)):
        unstable, doubted, hopeless = instability(names, speed, units.label(name))
        found += unstable
        if doubted:
            changes[name] = speed.model_copy(update={"verdict": "inconclusive"})
            verdict = worst(change.verdict for change in changes.values())
        settled |= hopeless
    leaks = [findings.memory_growth(variant, trials) for variant, trials in zip(names, sides, strict=True)]
    if leaks[1] and not leaks[0] and verdict != "regression":
        verdict = "inconclusive"  # its peak is still to come
    if pairing.outcomes != ("ok", "ok"):
        own_fault = pairing.outcomes[0] == "ok" and pairing.outcomes[1] not in NOT_STARTED
        verdict = "regression" if own_fault else "inconclusive"

    summary = [figure for trials in sides for figure in gpu.summarise(trials)]
    found += [*findings.different_work(pairs), *gpu.findings(summary)]
    found += [
        finding for variant, trials in zip(names, sides, strict=True) for finding in findings.about(variant, trials)
    ]
    wanted = max((decision.more_pairs or 0 for _, decision in judged.values()), default=MIN_PAIRS)
    return Comparison(
        baseline=names[0],
        candidate=names[1],
        verdict=verdict,
        pairs=len(pairs),
        final=settled or pairing.closed or len(pairs) >= rule.max_runs,
        more_pairs=None if settled or pairing.closed else wanted,
        outcomes=pairing.outcomes,
        metrics=changes,
        projected_run_time=_projection(pairs),
        findings=found,
        gpu=summary,
    )


def what_differs(baseline: Measurement, candidate: Measurement) -> dict[str, Any]:
    """The fields of a Comparison that say how the two sides' software differs."""
    both_list_packages = baseline.packages and candidate.packages
    return {
        "packages": differences.packages(baseline.packages, candidate.packages) if both_list_packages else {},
        "environment": differences.environment(baseline.environment, candidate.environment),
        "arguments": differences.arguments(baseline.arguments, candidate.arguments),
    }


def instability(
    names: tuple[str, str], speed: MetricChange, what: str = "step time"
) -> tuple[list[Finding], bool, bool]:
    """Two-mode findings; whether they put the verdict in doubt; and whether more pairs would be wasted."""
    runs = speed.baseline_runs, speed.candidate_runs
    split = [modes.find(times) for times in runs]
    found = [two.finding(name, what) for name, two in zip(names, split, strict=True) if two]
    slowest = [statistics.median(two.slow if two else times) for two, times in zip(split, runs, strict=True)]
    fastest = [statistics.median(two.fast if two else times) for two, times in zip(split, runs, strict=True)]
    always_faster, always_slower = slowest[1] < fastest[0], fastest[1] > slowest[0]
    doubted: tuple[Verdict, ...] = ("unchanged",) if always_faster else ("unchanged", "improvement")
    confirmed = any(two and min(len(two.fast), len(two.slow)) >= MIN_PAIRS for two in split)
    return found, bool(found) and speed.verdict in doubted, confirmed and not (always_faster or always_slower)


def _projection(pairs: Sequence[Pair]) -> tuple[float, float] | None:
    if not pairs or not all("projected_time" in pair.before and "projected_time" in pair.after for pair in pairs):
        return None
    weights = [pair.steps.stop - pair.steps.start for pair in pairs]
    return (
        statistics.fmean([pair.before["projected_time"] for pair in pairs], weights),
        statistics.fmean([pair.after["projected_time"] for pair in pairs], weights),
    )
