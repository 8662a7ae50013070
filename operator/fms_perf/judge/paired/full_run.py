"""The projected full run of both sides."""

import statistics
from collections.abc import Mapping, Sequence

from fms_perf.judge.measuring.figures import Figures
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.measuring.projection import MEMORY_METRICS
from fms_perf.judge.paired import coverage, trends
from fms_perf.judge.paired.evidence import Evidence
from fms_perf.result.full_run import Curve, FullRun

_DRAWN_POINTS = 16
_BEFORE_THE_STEPS = ("startup", "data_preparation")


def not_covered(pairs: Sequence[Pair]) -> list[str]:
    trials = [trial for pair in pairs for trial in pair.trials]
    gaps = [gap for trial in trials for gap in trial.not_covered]
    if trials and not all(trial.probed for trial in trials) and not all(pair.values("step_time") for pair in pairs):
        gaps.append("single steps: none could be seen, so only the whole run was timed")
    if not any(pair.is_covered for pair in pairs) and (cut := next(filter(coverage.is_endless, pairs[::-1]), None)):
        steps = min(trial.coverage.steps for trial in cut.trials if trial.coverage)
        gaps.append(f"the run after step {steps:,}, since the program states no length and had not ended")
    return list(dict.fromkeys(gaps))


def summary(table: Evidence) -> FullRun | None:
    if "full_run_time" not in table.expected or not (rows := table.column("full_run_time")):
        return None
    sides = [row.before for row in rows], [row.after for row in rows]
    before, after = map(_mean_parts, sides)
    means = {name: (before.get(name, 0), after.get(name, 0)) for name in before | after}
    parts = {name: both for name, both in means.items() if max(map(abs, both)) > 0.001 * sum(means["steps"]) / 2}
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
        growth_ruled_out=None
        if table.trends or longest.is_whole or table.least_slowdown > 1
        else trends.ruled_out(table.scored),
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
    """It rises as the trial's did, to the peak of the whole run, and from there as its trend says."""
    marks = sorted({max(1, len(seen) * point // _DRAWN_POINTS) for point in range(_DRAWN_POINTS + 1)}) if seen else []
    curve: Curve = [(step, peak - max(seen) + max(seen[:step])) for step in marks] or [(0, peak)]
    return [*curve, (steps, peak + slope * max(0, steps - len(seen)))]
