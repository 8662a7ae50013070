"""The projected full run of both sides, and which of its parts must be rehearsed again."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import get_args

from fms_perf.judge.measuring import projection
from fms_perf.judge.measuring.figures import USUAL_STEPS, Figures
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.measuring.projection import MEMORY_METRICS, Rehearsed
from fms_perf.judge.paired.evidence import Evidence
from fms_perf.result.full_run import Curve, FullRun
from fms_perf.trial import Rehearsal

_NEGLIGIBLE = 0.3
"""A part is not rehearsed again once it could move a metric by no more than this share of its threshold."""
_TIMING_ERROR = 0.25
"""The share by which one timing of a part may be off."""
_DRAWN_POINTS = 16
_BEFORE_THE_STEPS = ("startup", "data_preparation")


def to_rehearse(pairs: Sequence[Pair], thresholds: Mapping[str, float]) -> tuple[Rehearsal, ...]:
    """The parts that no pair has shown, or that could change a verdict."""
    if not pairs:
        return get_args(Rehearsal)
    before = projection.samples([pair.before.projection for pair in pairs])
    after = projection.samples([pair.after.projection for pair in pairs])
    whole = pairs[-1].before.projection.completed(projection.usual_parts(before), {})
    seconds = _NEGLIGIBLE * thresholds["full_run_time"] * whole.seconds
    sizes = {metric: _NEGLIGIBLE * thresholds[metric] * peak for metric, peak in whole.peaks().items()}
    return tuple(
        part
        for part in get_args(Rehearsal)
        if part not in before or part not in after or _is_in_doubt(before[part], after[part], seconds, sizes)
    )


def _is_in_doubt(
    before: Sequence[Rehearsed], after: Sequence[Rehearsed], seconds: float, sizes: Mapping[str, float]
) -> bool:
    was, now = (statistics.fmean(part.seconds for part in side) for side in (before, after))
    if abs(now - was) + _TIMING_ERROR * max(was, now) / math.sqrt(min(len(before), len(after))) > seconds:
        return True
    raised = [projection.usual_of(side).raises for side in (before, after)]
    return any(abs(raised[1][metric] - raised[0][metric]) > size for metric, size in sizes.items())


def not_covered(pairs: Sequence[Pair]) -> list[str]:
    trials = [trial for pair in pairs for trial in pair.trials]
    gaps = [gap for trial in trials for gap in trial.not_covered]
    if trials and not all(trial.probed for trial in trials) and not all(pair.values("step_time") for pair in pairs):
        gaps.append("single steps: none could be seen, so only the whole run was timed")
    short = [trial for trial in trials if trial.probed and not any(pair.is_whole for pair in pairs)]
    if short and not any(rank.parts for trial in short for rank in trial.ranks):
        gaps.append("checkpoints, evaluation and the longest rows, which are rehearsed only under a Trainer")
    if any(not trial.planned_steps for trial in short):
        gaps.append(f"the length of the run, which is not known: {USUAL_STEPS:,} steps are assumed")
    return list(dict.fromkeys(gaps))


def summary(table: Evidence) -> FullRun | None:
    if "full_run_time" not in table.expected or not (rows := table.column("full_run_time")):
        return None
    sides = [row.before for row in rows], [row.after for row in rows]
    before, after = map(_mean_parts, sides)
    means = {name: (before.get(name, 0), after.get(name, 0)) for name in before | after}
    parts = {name: both for name, both in means.items() if max(both) > 0.001 * sum(means["steps"]) / 2}
    steps = sides[0][-1].projection.steps or 0, sides[1][-1].projection.steps or 0
    longer = sum(now - was for was, now in parts.values()) > 0
    longest = max(table.scored, key=lambda pair: pair.steps.stop)
    memory = {}
    for metric in MEMORY_METRICS:
        if all(getattr(run, metric) for side in sides for run in side):
            peaks = [statistics.fmean(getattr(run, metric) for run in side) for side in sides]
            slope = sum(trend.lasting_slope for trend in table.trends if trend.metric == metric)
            curves = [getattr(run.ranks[0], metric) for run in longest.trials]
            memory[metric] = (_memory(curves[0], peaks[0], 0, steps[0]), _memory(curves[1], peaks[1], slope, steps[1]))
    return FullRun(
        steps=steps,
        parts=parts,
        grew=max(parts, key=lambda name: parts[name][1] - parts[name][0]) if longer else None,
        time=(_time(parts, 0, steps[0]), _time(parts, 1, steps[1])),
        memory=memory,
    )


def _mean_parts(runs: Sequence[Figures]) -> dict[str, float]:
    """They add up to the runs' geometric mean, which is what is judged."""
    parts = [run.projection.parts() for run in runs]
    totals = [run.projection.seconds for run in runs]
    scale = statistics.geometric_mean(totals) / statistics.fmean(totals)
    names = dict.fromkeys(name for run in parts for name in run)
    return {name: scale * statistics.fmean(run.get(name, 0) for run in parts) for name in names}


def _time(parts: Mapping[str, tuple[float, float]], side: int, steps: int) -> Curve:
    def spent(part: str, share: float) -> float:
        if part in _BEFORE_THE_STEPS or part == "final_save":
            return part in _BEFORE_THE_STEPS or share == 1
        return float(share ** {"slowing": 2, "new_shapes": 0.25}.get(part, 1))

    shares = [point / _DRAWN_POINTS for point in range(_DRAWN_POINTS + 1)]
    return [(share * steps, sum(both[side] * spent(part, share) for part, both in parts.items())) for share in shares]


def _memory(seen: Sequence[int], peak: float, slope: float, steps: int) -> Curve:
    """It rises as the trial's did, to the peak with every rehearsed part, and from there as its trend says."""
    marks = sorted({max(1, len(seen) * point // _DRAWN_POINTS) for point in range(_DRAWN_POINTS + 1)}) if seen else []
    curve: Curve = [(step, peak - max(seen) + max(seen[:step])) for step in marks] or [(0, peak)]
    return [*curve, (steps, peak + slope * max(0, steps - len(seen)))]
