"""Runs that were not made in pairs, to one verdict: logs, stored runs of different days, jobs applied by hand."""

import math
import operator
import statistics
from collections.abc import Sequence

from fms_perf import units
from fms_perf.judge.paired import comparison, failures
from fms_perf.judge.recorded import lengths, whole_job
from fms_perf.judge.rules import findings, modes, sequential, thresholds
from fms_perf.logs import environment
from fms_perf.logs.reading import SEVERAL_RUNS
from fms_perf.result.changes import SPEED_METRICS, Finding, MetricChange, Verdict
from fms_perf.result.model import Comparison, worst
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import INTERRUPTED, NOT_STARTED, Measurement, Outcome, Slot, Trial

_NOT_ITS_FAULT: frozenset[Outcome] = INTERRUPTED | NOT_STARTED | {"incomplete"}
# One-sided levels: of each end of an interval, and of the false alarms of all metrics and comparisons together.
_INTERVAL_LEVEL, _FALSE_ALARMS = 0.025, 0.04
_SPEEDS = {*SPEED_METRICS, *lengths.RATES}


def change(
    before: Sequence[float], after: Sequence[float], threshold: float, claim: float = _INTERVAL_LEVEL
) -> MetricChange:
    """Welch's test on the logarithms, where less is better. Without repeats on both sides, only the threshold."""
    old, new = [math.log(value) for value in before], [math.log(value) for value in after]
    mean, limit = statistics.fmean(new) - statistics.fmean(old), math.log1p(threshold)
    direction: Verdict = "regression" if mean > 0 else "improvement"
    verdict: Verdict = direction if abs(mean) > limit * (1 + 1e-9) else "unchanged"
    interval = None
    if min(len(old), len(new)) > 1:
        margin = _margin(old, new, _INTERVAL_LEVEL)
        interval = (math.expm1(mean - margin), math.expm1(min(mean + margin, 700)))
        shown = abs(mean) >= sequential.REPORTED_FROM * limit and abs(mean) > _margin(old, new, claim)
        verdict = "unchanged" if abs(mean) + margin < limit else direction if shown else "inconclusive"
    return MetricChange(
        baseline=_centre(before),
        candidate=_centre(after),
        change=math.expm1(mean),
        interval=interval,
        verdict=verdict,
        threshold=threshold,
        baseline_runs=list(before),
        candidate_runs=list(after),
    )


def _centre(values: Sequence[float]) -> float:
    return values[0] if len(set(values)) == 1 else statistics.geometric_mean(values)


def _margin(old: list[float], new: list[float], level: float) -> float:
    from scipy.special import stdtrit

    errors = [(statistics.variance(side) / len(side), len(side) - 1) for side in (old, new)]
    total = sum(error for error, _ in errors)
    if total < 1e-24:
        return 0
    freedom = total**2 / sum(error**2 / degrees for error, degrees in errors)
    return -float(stdtrit(freedom, level)) * math.sqrt(total)


def compare(
    names: tuple[str, str],
    baseline: Sequence[Measurement],
    candidate: Sequence[Measurement],
    rule: DecisionRule | None = None,
    tests: float = 1,
) -> Comparison:
    """Each side has at least one run. So many comparisons as `tests` share one allowance for false alarms."""
    rule = rule or DecisionRule()
    sides = [_as_trials(name, runs) for name, runs in zip(names, (baseline, candidate), strict=True)]
    if all(isinstance(run, Trial) for run in (*baseline, *candidate)):
        sides = [list(side) for side in failures.with_empty_ones_failed(*sides)]
    usable = [_usable(side) for side in sides]
    remarks = [finding for side, scored in zip(sides, usable, strict=True) for finding in _left_out(side, scored)]
    count = min(map(len, usable))
    changes: dict[str, MetricChange] = {}
    doubt = None
    if count:
        alike = lengths.alike(usable[0], usable[1])
        whole = whole_job.of(usable[0], usable[1], alike, thresholds.for_speed(rule, single_run=count == 1))
        changes, unstable = _changes(names, whole.figures, rule, tests)
        remarks += [*unstable, *alike.findings, *whole.findings]
        doubt = whole.doubt
        remarks += [each for name, side in zip(names, usable, strict=True) for each in findings.about(name, side)]
    verdict, reason = _verdict(changes, sides, usable)
    if doubt and verdict in ("unchanged", "improvement"):
        verdict, reason = "inconclusive", doubt
    if count == 1 and changes:
        limits = " or ".join(
            dict.fromkeys(f"{it.threshold or 0:.0%}" for name, it in changes.items() if name != "startup_time")
        )
        judged = ", ".join(map(units.label, changes))
        message = (
            f"This is unconfirmed: a single run has no interval, so changes were judged against {limits}: {judged}."
        )
        step = "Give a folder of at least three logs for each side, or measure with `fms-perf compare-images`."
        remarks.append(Finding(kind="unconfirmed", message=message, next_step=step))
    if unlike := _different_hardware(*sides):
        remarks.append(unlike)
        verdict, reason = "inconclusive", "the runs were made on different hardware"
    outcomes: list[Outcome] = [
        "ok" if scored else _worst_run(side).outcome for side, scored in zip(sides, usable, strict=True)
    ]
    described = [max(side, key=lambda trial: len(trial.packages)) for side in sides]
    return Comparison(
        baseline=names[0],
        candidate=names[1],
        verdict=verdict,
        reason=reason,
        pairs=count,
        paired=False,
        outcomes=(outcomes[0], outcomes[1]),
        metrics=changes,
        images=(described[0].placement.image, described[1].placement.image),
        findings=remarks,
        **comparison.what_differs(*described),
    )


def _as_trials(name: str, runs: Sequence[Measurement]) -> list[Trial]:
    trials = [run if isinstance(run, Trial) else Trial(name=name, slot=Slot(variant=name), **dict(run)) for run in runs]
    # All the runs of a log are here, not only its last.
    notes = [[note for note in trial.notes if note.kind != SEVERAL_RUNS] for trial in trials]
    return [
        t.model_copy(update={"slot": Slot(variant=name), "notes": own}) for t, own in zip(trials, notes, strict=True)
    ]


def _different_hardware(baseline: list[Trial], candidate: list[Trial]) -> Finding | None:
    """Any two runs count, since a side that mixes devices has no one speed."""
    for part, same in ("gpu", environment.same_gpu), ("cpu", operator.eq):
        named = [device for trial in (*baseline, *candidate) if (device := getattr(trial.environment, part))]
        if other := next((device for device in named if not same(named[0], device)), None):
            message = f"The runs were made on different hardware, {named[0]} and {other}."
            return Finding(kind="different-hardware", message=message, next_step="Measure both on one kind of node.")
    return None


def _usable(side: list[Trial]) -> list[Trial]:
    """The runs that finished. Failing that, those that were cut off but show their pace."""
    trained = [trial for trial in side if not findings.nothing_trained("", trial)]
    if finished := [trial for trial in trained if trial.outcome == "ok"]:
        return finished
    return [] if _faults(side) else [t for t in trained if t.outcome == "incomplete" and _shows_pace(t)]


def _shows_pace(run: Measurement) -> bool:
    return bool(run.ranks and run.ranks[0].seconds) or bool(lengths.rates(run))


def _faults(side: list[Trial]) -> list[Trial]:
    return [trial for trial in side if trial.outcome != "ok" and trial.outcome not in _NOT_ITS_FAULT]


def _worst_run(side: list[Trial]) -> Trial:
    return (_faults(side) or side)[-1]


def _left_out(side: list[Trial], usable: list[Trial]) -> list[Finding]:
    name = side[0].slot.variant
    remarks = [idle for trial in side if trial.outcome == "ok" and (idle := findings.nothing_trained(name, trial))][:1]
    if not (failed := [trial for trial in side if trial.outcome != "ok"]):
        return remarks
    if usable and usable[0].outcome == "incomplete":
        made = max((len(rank.seconds) for rank in usable[0].ranks), default=0) or usable[0].steps
        message = f"{name} shows no end of training. Its speed is that of the {made:,} steps in its log."
        return [*remarks, Finding(kind="incomplete", message=message, next_step=failed[-1].advice or "")]
    among = f" in {len(failed)} of {units.count(len(side), 'run')}" if len(side) > 1 else ""
    kind = "incomplete" if _worst_run(failed).outcome == "incomplete" else "flaky" if usable else "failure"
    return [findings.failure(kind, _worst_run(failed), among), *remarks]


def _changes(
    names: tuple[str, str], figures: lengths.Sides, rule: DecisionRule, tests: float
) -> tuple[dict[str, MetricChange], list[Finding]]:
    before, after = figures
    limits = thresholds.by_metric(rule, single_run=min(len(before), len(after)) == 1)
    changes: dict[str, MetricChange] = {}
    for name in (*lengths.RATES, *limits):
        if all(name in run for run in (*before, *after)):
            old, new = [run[name] for run in before], [run[name] for run in after]
            # Step time, a rate and the run time of the same steps are one piece of evidence.
            like = "step_time" if name in lengths.RATES or (name == "run_time" and changes) else name
            threshold, claim = limits[like], min(_INTERVAL_LEVEL, _FALSE_ALARMS / thresholds.tests_for(like, tests))
            if name in lengths.RATES:
                old, new = [1 / rate for rate in old], [1 / rate for rate in new]
            if name == "loss":
                telling = change(thresholds.floored_losses(old), thresholds.floored_losses(new), threshold, claim)
                changes[name] = thresholds.with_true_losses(telling, old, new)
            else:
                changes[name] = change(old, new, threshold, claim)
            if name == "startup_time":
                rest = statistics.fmean(run["projected_time"] - run[name] for run in before)
                whole = change([rest + time for time in old], [rest + time for time in new], threshold, claim)
                changes[name] = thresholds.as_share_of_run(changes[name], whole)
    unstable: list[Finding] = []
    for name in [name for name in changes if name in _SPEEDS]:
        what = f"time per {name.removesuffix('s_per_second')}" if name in lengths.RATES else units.label(name)
        two_modes = modes.instability(names, changes[name], what)
        unstable = two_modes.findings or unstable
        if two_modes.casts_doubt:
            changes[name] = changes[name].model_copy(update={"verdict": "inconclusive"})
    return {name: _as_rate(it) if name in lengths.RATES else it for name, it in changes.items()}, unstable


def _as_rate(time: MetricChange) -> MetricChange:
    """A rate is judged as the time that its work takes, so that its unit does not decide the verdict."""
    low, high = time.interval or (0, 0)
    return time.model_copy(
        update={
            "baseline": 1 / time.baseline,
            "candidate": 1 / time.candidate,
            "change": 1 / (1 + time.change) - 1,
            "interval": time.interval and (1 / (1 + high) - 1, 1 / max(1 + low, 1e-9) - 1),
            "baseline_runs": [1 / each for each in time.baseline_runs],
            "candidate_runs": [1 / each for each in time.candidate_runs],
        }
    )


def _verdict(
    changes: dict[str, MetricChange], sides: list[list[Trial]], usable: list[list[Trial]]
) -> tuple[Verdict, str | None]:
    """With the reason, where the metrics do not show it."""
    if usable[0] and not usable[1] and _faults(sides[1]) and not any(trial.outcome == "ok" for trial in sides[1]):
        return "regression", None
    verdict = worst(each.verdict for each in changes.values())
    if not changes.keys() & _SPEEDS:
        if verdict == "regression" or not all(usable):
            return verdict, None
        return "inconclusive", "the two sides give no measure of speed in common"
    bad = [sum(_went_wrong(trial) for trial in side) for side in sides]
    if verdict != "regression" and bad[1] * len(sides[0]) > bad[0] * len(sides[1]):
        reason = f"it failed in {bad[1]} of {len(sides[1])} runs, the baseline in {bad[0]} of {len(sides[0])}"
        at_fault = failures.fails_now_and_then(_faults(sides[1]), len(sides[1]), bad[0])
        return "regression" if at_fault else "inconclusive", reason
    if usable[1][0].outcome == "incomplete":
        # It may have died. Records of its steps, and a baseline that is an excerpt too, each make that matter less.
        support = any(rank.loss for rank in usable[1][0].ranks) + (usable[0][0].outcome == "incomplete")
        if support < (1 if verdict == "regression" else 2):
            return "inconclusive", "its log shows no end of training, so it may have died"
    return verdict, None


def _went_wrong(trial: Trial) -> bool:
    return bool(_faults([trial]) or (trial.outcome == "ok" and findings.nothing_trained("", trial)))
