"""Which of a candidate's settings can be restored, and what an experiment on them showed."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fms_perf import units
from fms_perf.judge.measuring import differences
from fms_perf.result.cause import Cause
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison

# These name things or publish them. They cannot cure a regression, and an experiment should publish nothing.
_BESIDE_THE_POINT = re.compile(r"(push_to_)?hub(_.*)?|project|trackio_.*|log_level.*")
_NOT_THE_REAL_VALUE = re.compile(r"\*\*\*|\{work\}")
# A cure takes away at least this share of a change.
_CURED = 0.5


def to_restore(baseline: Mapping[str, Any], candidate: Mapping[str, Any]) -> dict[str, Any]:
    """Of two sides' effective arguments, the baseline's value of each that differs and that the candidate knows.

    A switch that only the candidate has is turned off.
    """
    old, new = differences.flat(baseline), differences.flat(candidate)
    return {
        name: old.get(name, False)
        for name, (was, now) in differences.arguments(baseline, candidate).items()
        if (name in new or "." in name) and (name in old or now is True)
        if not _BESIDE_THE_POINT.fullmatch(name) and not _NOT_THE_REAL_VALUE.search(str(was))
    }


def describe(values: Mapping[str, Any]) -> str:
    return " and ".join(f"{name}={value!r}" for name, value in values.items())


def causes(values: Mapping[str, Any], symptoms: Sequence[str], regressed: Comparison, cured: Comparison) -> list[Cause]:
    """For each symptom that the values cure. Both comparisons have the same baseline."""
    shares = {symptom: share for symptom in symptoms if (share := _share(symptom, regressed, cured)) >= _CURED}
    effects = [
        f"{units.label(name)} returns to {_level(cured.metrics[name])}"
        if name in regressed.metrics
        else f"it no longer ends with {name}"
        for name in shares
    ]
    summary = f"Set {describe(values)}: {', '.join([*effects, *_price(regressed, cured)])}."
    return [
        Cause(metric=symptom, kind="setting", share=share, confirmed=True, summary=summary, setting=name, value=value)
        for symptom, share in shares.items()
        for name, value in values.items()
    ]


def _level(metric: MetricChange) -> str:
    """With its interval, if the few pairs have left it open."""
    is_open = metric.verdict == "inconclusive" and metric.interval
    return units.percent(metric.change) + (f" ({units.interval(metric.interval)})" if is_open else "")


def _share(symptom: str, regressed: Comparison, cured: Comparison) -> float:
    if cured.outcomes != ("ok", "ok") or not cured.pairs:
        return 0
    if regressed.outcomes[1] == symptom:
        return 1
    if symptom not in cured.metrics:
        return 0
    return min(1, 1 - math.log1p(cured.metrics[symptom].change) / math.log1p(regressed.metrics[symptom].change))


def _price(regressed: Comparison, cured: Comparison) -> list[str]:
    """What gets worse than in the candidate as it is, by more than matters."""
    rises = []
    for name in ("step_time", "gpu_memory", "host_memory", "loss"):
        if (before := regressed.metrics.get(name)) and (after := cured.metrics.get(name)):
            rise = (1 + after.change) / (1 + before.change) - 1
            rises += [f"{units.label(name)} rises {rise:.0%}"] * (rise > (before.threshold or 0))
    return rises
