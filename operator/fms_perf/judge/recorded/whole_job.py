"""Adds the time that logs show outside training to their figures, so that a slower evaluation is no pass."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from fms_perf import units
from fms_perf.judge.measuring.figures import USUAL_STEPS
from fms_perf.judge.recorded.lengths import Alike, Sides, Values
from fms_perf.logs.other_work import UNEXPLAINED
from fms_perf.result.changes import Finding
from fms_perf.trial import Measurement

_NEGLIGIBLE = 10
"""Seconds. Bars and timestamps tell whole ones, and a cold disk adds a few."""


class WholeJob(NamedTuple):
    figures: Sides
    findings: Sequence[Finding] = ()
    doubt: str | None = None
    """Why it cannot pass, if time that cannot be compared has grown by more than the threshold."""


def of(baseline: Sequence[Measurement], candidate: Sequence[Measurement], alike: Alike, threshold: float) -> WholeJob:
    runs = [*baseline, *candidate]
    if any(run.probed for run in runs) or max(sum(run.phases.values()) for run in runs) < _NEGLIGIBLE:
        return WholeJob(alike.figures)
    means = {
        kind: [statistics.fmean(run.phases.get(kind, 0) for run in side) for side in (baseline, candidate)]
        for kind in dict.fromkeys(kind for run in runs for kind in run.phases)
    }
    before, after = ([_training(baseline[0], own) for own in side] for side in alike.figures)
    # Work that only some logs show may have come from a cache in the others, or have been left out of them.
    shared = [kind for kind in means if kind != UNEXPLAINED and all(kind in run.phases for run in runs)]
    judged = shared if alike.is_same_job and all([*before, *after]) else []

    def with_whole(side: Sequence[Measurement], figures: list[Values], training: list[float]) -> list[Values]:
        totals = (time + sum(run.phases[kind] for kind in judged) for run, time in zip(side, training, strict=True))
        return [own | {"full_run_time": total} for own, total in zip(figures, totals, strict=True)]

    figures = alike.figures
    if judged:
        figures = with_whole(baseline, figures[0], before), with_whole(candidate, figures[1], after)
    old, new = (
        statistics.fmean(time) + sum(kind[i] for kind in means.values()) for i, time in enumerate((before, after))
    )
    kind, (was, now) = max(means.items(), key=lambda item: item[1][1] - item[1][0])
    if new <= old * (1 + threshold) or now - was < _NEGLIGIBLE:
        return WholeJob(figures)
    message = (
        f"Outside training, {kind} went from {units.duration(was, now) if was else 'none'} to {units.duration(now)}."
    )
    is_judged = len(judged) == len(means)
    step = "" if kind in judged else "Compare whole logs of the same job, with their caches in the same state."
    doubt = None if is_judged else "its log shows more time outside training, which cannot be compared with certainty"
    return WholeJob(figures, [Finding(kind="outside-training", message=message, next_step=step)], doubt)


def _training(first: Measurement, figures: Values) -> float:
    """Seconds for all the steps of the first run. 0 for a log that gives only a rate."""
    made = len(first.ranks[0].seconds) if first.ranks else 0
    steps = first.planned_steps or (made if first.outcome == "ok" else max(made, USUAL_STEPS))
    return figures.get("run_time") or figures.get("step_time", 0) * steps
