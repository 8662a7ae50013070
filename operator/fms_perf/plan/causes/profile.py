"""The one pair under the profiler: what it looks at, and how short it can be."""

import statistics
from collections.abc import Sequence

from fms_perf.judge.causes import symptoms
from fms_perf.judge.measuring import figures, steady
from fms_perf.plan import turn_taking
from fms_perf.plan.experiments.ends import Ends
from fms_perf.plan.experiments.history import TrialsNeeded
from fms_perf.plan.launch import Launch, WholeRun
from fms_perf.plan.length import FIRST
from fms_perf.protocol import PARTS
from fms_perf.result.changes import MetricChange
from fms_perf.trial import INTERRUPTED, Slot, Stage, Trial

# The entrypoint warms up for a fifth of the steps, or watches memory for 5, then traces 2 and samples the rest.
_WATCHED, _FIFTH, _TRACED, _FEWEST_STEPS = 5, 5, 2, 8
# The steps that a profiler samples last so long that the change in them is about this many seconds, or 100 samples.
_SECONDS_OF_CHANGE, _MOST_SAMPLED_SECONDS = 0.2, 4
# Of the device time that the verdict took. Watching memory is slow, so this leaves room below one half.
_AFFORDABLE = 0.4
# A part that raises the peak of memory by less than this share is not run on to.
_RAISED = 0.02


def pair(ends: Ends, explained: Sequence[str], number: int) -> tuple[Trial, Trial | None] | None:
    """The baseline's profiled run and, unless that failed, the candidate's. Raises TrialsNeeded until they have run.

    None if no profile could explain these symptoms. `number` tells the pairs of several candidates apart.
    """
    memories = [symptoms.MEMORY[symptom] for symptom in explained if symptom in symptoms.MEMORY]
    parts = [part for symptom in explained if (part := symptoms.part(ends.comparison, symptom))]
    scored = [trial for side in ends.runs for trial in side if trial.outcome == "ok"]
    if not (memories or parts) or not all(trial.probed for trial in scored):
        return None
    done = {trial.slot.variant: trial for trial in ends.history.stage(Stage.PROFILE) if trial.slot.pair == number}
    before, after = done.get(ends.good.name), done.get(ends.bad.name)
    if before and (after or before.outcome != "ok"):
        return before, after
    wanted = [*memories, *["leak"] * bool(memories and symptoms.leaks(ends.comparison)), *parts]
    runs_on = set(parts) & set(PARTS) or _peaks_later(ends, memories, scored)
    spec, variants = ends.paired.spec, [ends.good, ends.bad]
    # Sides that share a job start up at the same time, which saves device time but would blur a profile of that.
    apart = done or {"startup", "data_preparation"} & set(parts)
    sides = () if apart else turn_taking.sides(spec, variants, [*ends.runs[0], *ends.runs[1]], [], range(0))
    launches = tuple(
        Launch(
            Slot(variant=variant.name, cell=ends.paired.cell, stage=Stage.PROFILE, pair=number),
            spec,
            variant,
            _steps(ends, wanted, scored),
            seed=ends.seed,
            nodes=tuple(before.placement.nodes) if before else (),
            profile=tuple(wanted),
            whole_run=WholeRun() if runs_on else None,
            sides=sides,
        )
        for variant in variants
        if variant.name not in done
    )
    raise TrialsNeeded(launches if sides else launches[:1])


def _peaks_later(ends: Ends, memories: Sequence[str], scored: Sequence[Trial]) -> bool:
    """Whether memory peaks, or ran out, after the timed steps."""
    if ends.comparison.outcomes[1] != "ok":
        return any(trial.outcome != "ok" and trial.coverage for trial in ends.runs[1])
    projections = [figures.of(trial).projection for trial in scored]
    return any(
        run.peaks().get(name, 0) > (1 + _RAISED) * run.step_peaks.get(name, 0)
        for run in projections
        for name in memories
    )


def _steps_to_sample(speed: MetricChange) -> int:
    """Those in which a profiler, once warm, sees where this change in step time comes from."""
    seconds = _SECONDS_OF_CHANGE * speed.candidate / max(speed.candidate - speed.baseline, 1e-9)
    return _TRACED + max(figures.CYCLE, round(min(_MOST_SAMPLED_SECONDS, seconds) / speed.candidate))


def _steps(ends: Ends, wanted: Sequence[str], scored: Sequence[Trial]) -> int:
    longest = max(trial.steps for trial in scored)
    if ends.comparison.outcomes[1] != "ok":
        failed = [trial.steps for trial in ends.runs[1] if trial.outcome not in ("ok", *INTERRUPTED)]
        return max(failed) + 2
    step_time = statistics.fmean(figures.of(trial).step_time or 1 for trial in scored)
    warm_up = statistics.median_high(steady.warm_up(figures.step_costs(trial)) for trial in scored)
    needs = {"startup": warm_up + 1, "new_shapes": longest, "slowing": longest, "leak": 2 * figures.CYCLE + 2}
    needs["batch_sizes"] = needs["later_steps"] = FIRST  # which tell the usual batches
    needs |= dict.fromkeys(symptoms.MEMORY.values(), _WATCHED)
    if "steps" in wanted:
        timed = _steps_to_sample(ends.comparison.metrics["step_time"])
        before = _WATCHED if set(wanted) & set(symptoms.MEMORY.values()) else timed // (_FIFTH - 1)
        needs["steps"] = max(before + timed, _FIFTH * warm_up if warm_up > _WATCHED else 0)
    needed = max(needs.get(name, 2) for name in wanted)
    spent = sum(trial.own_seconds for side in ends.runs for trial in side)
    fixed = statistics.median(trial.own_seconds - trial.steps * step_time for trial in scored)
    affordable = round((_AFFORDABLE * spent / 2 - max(0.0, fixed)) / step_time)
    return min(needed, max(_FEWEST_STEPS, affordable))
