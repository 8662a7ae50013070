"""Runs that were not made in pairs, to one verdict: logs, stored runs of different days, jobs applied by hand."""

import math
import statistics
from collections.abc import Sequence

from fms_perf import units
from fms_perf.judge.paired import comparison
from fms_perf.judge.recorded import lengths
from fms_perf.judge.rules import findings
from fms_perf.result.changes import Finding, MetricChange, Verdict
from fms_perf.result.model import Comparison, worst
from fms_perf.result.table import SINGLE_RUN_THRESHOLD
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import INTERRUPTED, NOT_STARTED, Measurement, Outcome, Slot, Trial

_NOT_ITS_FAULT: frozenset[Outcome] = INTERRUPTED | NOT_STARTED | {"incomplete"}
# One-sided levels. A change in any other metric than speed needs more to be claimed, as there are several of them.
_INTERVAL_LEVEL, _OTHER_CLAIM_LEVEL = 0.025, 0.005
_MATTERS = 0.8


def change(
    before: Sequence[float], after: Sequence[float], threshold: float, claim: float = _INTERVAL_LEVEL
) -> MetricChange:
    """Welch's test on the logarithms, where less is better. Without repeats on both sides, only the threshold."""
    old, new = [math.log(value) for value in before], [math.log(value) for value in after]
    mean, limit = statistics.fmean(new) - statistics.fmean(old), math.log1p(threshold)
    direction: Verdict = "regression" if mean > 0 else "improvement"
    verdict: Verdict = direction if abs(math.expm1(mean)) > threshold * (1 + 1e-9) else "unchanged"
    interval = None
    if min(len(old), len(new)) > 1:
        margin = _margin(old, new, _INTERVAL_LEVEL)
        interval = (math.expm1(mean - margin), math.expm1(min(mean + margin, 700)))
        shown = abs(mean) >= _MATTERS * limit and abs(mean) > _margin(old, new, claim)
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
    """Each side has at least one run. `tests` is the number of comparisons that share one allowance for false alarms."""
    rule = rule or DecisionRule()
    sides = [_as_trials(name, runs) for name, runs in zip(names, (baseline, candidate), strict=True)]
    usable = [_usable(side) for side in sides]
    found = [finding for side, scored in zip(sides, usable, strict=True) for finding in _left_out(side, scored)]
    count = min(map(len, usable))
    changes: dict[str, MetricChange] = {}
    if count:
        alike = lengths.alike(usable[0], usable[1])
        changes, unstable = _changes(names, alike, rule, tests)
        found += [*unstable, *alike.findings]
        found += [each for name, side in zip(names, usable, strict=True) for each in findings.about(name, side)]
    verdict = _verdict(changes, sides, usable)
    if count == 1 and changes:
        limit = next(iter(changes.values())).threshold
        message = f"This is unconfirmed: a single run has no interval, so changes were judged against {limit:.0%}."
        step = "Give a folder of at least three logs for each side, or measure with `fms-perf compare-images`."
        found.append(Finding(kind="unconfirmed", message=message, next_step=step))
    if count and (unlike := findings.different_hardware(usable[0][0], usable[1][0])):
        found.append(unlike.model_copy(update={"message": unlike.message.replace("Pair 1", "The sides")}))
        verdict = "inconclusive"
    outcomes: list[Outcome] = [
        "ok" if scored else _worst_run(side).outcome for side, scored in zip(sides, usable, strict=True)
    ]
    described = [max(side, key=lambda trial: len(trial.packages)) for side in sides]
    return Comparison(
        baseline=names[0],
        candidate=names[1],
        verdict=verdict,
        pairs=count,
        paired=False,
        outcomes=(outcomes[0], outcomes[1]),
        metrics=changes,
        images=(described[0].placement.image, described[1].placement.image),
        findings=found,
        **comparison.what_differs(*described),
    )


def _as_trials(name: str, runs: Sequence[Measurement]) -> list[Trial]:
    trials = [run if isinstance(run, Trial) else Trial(name=name, slot=Slot(variant=name), **dict(run)) for run in runs]
    return [trial.model_copy(update={"slot": Slot(variant=name)}) for trial in trials]


def _usable(side: list[Trial]) -> list[Trial]:
    """The runs that finished. Failing that, those that were cut off but show their pace."""
    trained = [trial for trial in side if not findings.nothing_trained("", trial)]
    if finished := [trial for trial in trained if trial.outcome == "ok"]:
        return finished
    return [] if _faults(side) else [t for t in trained if t.outcome == "incomplete" and t.ranks and t.ranks[0].seconds]


def _faults(side: list[Trial]) -> list[Trial]:
    return [trial for trial in side if trial.outcome != "ok" and trial.outcome not in _NOT_ITS_FAULT]


def _worst_run(side: list[Trial]) -> Trial:
    return (_faults(side) or side)[-1]


def _left_out(side: list[Trial], usable: list[Trial]) -> list[Finding]:
    name = side[0].slot.variant
    found = [idle for trial in side if trial.outcome == "ok" and (idle := findings.nothing_trained(name, trial))][:1]
    if not (failed := [trial for trial in side if trial.outcome != "ok"]):
        return found
    if usable and usable[0].outcome == "incomplete":
        message = (
            f"{name} did not finish. Its step time is that of the {len(usable[0].ranks[0].seconds):,} steps it made."
        )
        return [*found, Finding(kind="incomplete", message=message, next_step=failed[-1].advice or "")]
    among = f" in {len(failed)} of {units.count(len(side), 'run')}" if len(side) > 1 else ""
    kind = "incomplete" if _worst_run(failed).outcome == "incomplete" else "flaky" if usable else "failure"
    return [findings.failure(kind, _worst_run(failed), among), *found]


def _changes(
    names: tuple[str, str], alike: lengths.Alike, rule: DecisionRule, tests: float
) -> tuple[dict[str, MetricChange], list[Finding]]:
    before, after = alike.figures
    single = min(len(before), len(after)) == 1
    speed = rule.threshold if "threshold" in rule.model_fields_set or not single else SINGLE_RUN_THRESHOLD
    others = {name: max(limit, SINGLE_RUN_THRESHOLD * single) for name, limit in rule.thresholds}
    changes: dict[str, MetricChange] = {}
    found: list[Finding] = []
    for name, threshold in {"step_time": speed, "run_time": speed, **others}.items():
        if all(name in run for run in (*before, *after)):
            old, new = [run[name] for run in before], [run[name] for run in after]
            claim = (_OTHER_CLAIM_LEVEL if name in others else _INTERVAL_LEVEL) / tests
            changes[name] = change(old, new, threshold, claim)
            if name == "startup_time":  # it matters as a share of the whole run
                rest = statistics.fmean(run["projected_time"] - run[name] for run in before)
                whole = change([rest + time for time in old], [rest + time for time in new], threshold, claim)
                share = threshold * whole.baseline / changes[name].baseline
                changes[name] = changes[name].model_copy(update={"verdict": whole.verdict, "threshold": share})
    for name in [name for name in ("step_time", "run_time") if name in changes]:
        found, doubted, _ = comparison.instability(names, changes[name], units.label(name))
        if doubted:
            changes[name] = changes[name].model_copy(update={"verdict": "inconclusive"})
    return changes, found


def _verdict(changes: dict[str, MetricChange], sides: list[list[Trial]], usable: list[list[Trial]]) -> Verdict:
    if usable[0] and not usable[1] and _faults(sides[1]) and not any(trial.outcome == "ok" for trial in sides[1]):
        return "regression"
    verdict = worst(each.verdict for each in changes.values())
    if not changes.keys() & {"step_time", "run_time"} or (_faults(sides[1]) and not _faults(sides[0])):
        return "regression" if verdict == "regression" else "inconclusive"
    if usable[1][0].outcome == "incomplete":
        # It may have died. Records of its steps, and a baseline that is an excerpt too, each make that matter less.
        support = bool(usable[1][0].ranks[0].loss) + (usable[0][0].outcome == "incomplete")
        return verdict if support >= (1 if verdict == "regression" else 2) else "inconclusive"
    return verdict
