"""What regressed in a comparison, and so what a search follows and a profile looks at."""

from fms_perf.result.model import Comparison

MEMORY = {"gpu_memory": "gpu_memory", "host_memory": "host_memory", "gpu-oom": "gpu_memory", "host-oom": "host_memory"}
"""The memory behind each symptom."""
_PARTS = {"step_time": "steps", "startup_time": "startup"}


def of(comparison: Comparison) -> list[str]:
    """How the candidate fails, or else the metrics that regressed, speed first.

    The full run's time is left out where it only repeats another metric.
    """
    if comparison.verdict != "regression":
        return []
    if comparison.outcomes[1] != "ok":
        return [comparison.outcomes[1]]
    regressed = [name for name, metric in comparison.metrics.items() if metric.verdict == "regression"]
    repeats = part(comparison, "full_run_time") in {_PARTS[name] for name in regressed if name in _PARTS}
    return [name for name in regressed if not (name == "full_run_time" and repeats)]


def suspected(comparison: Comparison) -> list[str]:
    """Of one without a verdict: step time and memory, where they look worse than their thresholds."""
    if comparison.verdict != "inconclusive" or comparison.outcomes != ("ok", "ok"):
        return []
    metrics = ((name, own) for name, own in comparison.metrics.items() if name == "step_time" or name in MEMORY)
    return [name for name, own in metrics if own.interval and own.change > (own.threshold or 0)]


def part(comparison: Comparison, symptom: str) -> str | None:
    """The part of the full run whose time grew."""
    return comparison.full_run.grew if symptom == "full_run_time" and comparison.full_run else _PARTS.get(symptom)


def shows(comparison: Comparison, symptom: str) -> bool:
    if comparison.outcomes != ("ok", "ok"):
        return comparison.outcomes == ("ok", symptom)
    return symptom in comparison.metrics and comparison.metrics[symptom].verdict == "regression"


def is_trend(comparison: Comparison, symptom: str) -> bool:
    """Whether it is projected from growth over the steps."""
    return leaks(comparison) if symptom in MEMORY else part(comparison, symptom) == "slowing"


def leaks(comparison: Comparison) -> bool:
    return any(finding.kind == "memory-growth" for finding in comparison.findings)
