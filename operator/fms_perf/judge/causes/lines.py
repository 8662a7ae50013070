"""The lines behind a regression, from one profiled pair."""

from collections.abc import Callable, Sequence

from fms_perf import units
from fms_perf.judge.causes import blame, profiles, records, symptoms
from fms_perf.judge.causes.blame import Blame, Entry
from fms_perf.judge.causes.records import Memory, Profile, Site
from fms_perf.redaction import source_line
from fms_perf.result.cause import MAIN_SHARE, Cause
from fms_perf.result.model import Comparison
from fms_perf.trial import Measurement

_MOST, _LEAST_SHARE = 5, 0.1
# If the profile shows less than this share of the measured change, the rest stays unexplained.
_REPRODUCED = 0.5
_HOW = {
    "reallocation": ", since it empties the GPU's cache and the memory is then allocated again",
    "communication": ", in communication that no computation overlaps",
    "data loading": " in data loading",
    "backward": " in the backward pass",
}


def causes(comparison: Comparison, symptom: str, baseline: Measurement, candidate: Measurement) -> list[Cause]:
    """`baseline` and `candidate` are the profiled runs."""
    if not (both := records.of_both(baseline, candidate)):
        return []
    if symptom in symptoms.MEMORY:
        return _of_memory(comparison, symptom, both, candidate)
    part = symptoms.part(comparison, symptom)
    return _of_time(comparison, symptom, part, both, candidate) if part else []


def entries(
    comparison: Comparison, symptom: str, both: tuple[Profile, Profile], run: Measurement
) -> tuple[list[Entry], list[Entry]]:
    """What each side spends of the time or memory that regressed. What accumulates is counted to the run's end."""
    if symptom not in symptoms.MEMORY:
        old, new = (blame.entries(each, _sites(each, symptoms.part(comparison, symptom) or "")) for each in both)
        return blame.at_same_speed(old, new), new
    old, new = (
        blame.entries(profile, memory.peak) + blame.entries(profile, memory.growth, _steps_left(comparison, run))
        for profile in both
        for memory in [profile.memory.get(symptoms.MEMORY[symptom], Memory(peak=[]))]
    )
    return old, new


def _steps_left(comparison: Comparison, run: Measurement) -> int:
    return max(0, (run.planned_steps or 0) - run.steps) if symptoms.leaks(comparison) else 0


def _of_time(
    comparison: Comparison, symptom: str, part: str, both: tuple[Profile, Profile], run: Measurement
) -> list[Cause]:
    old, new = entries(comparison, symptom, both, run)
    metric = comparison.metrics[symptom]
    before, after, weight = metric.baseline, metric.candidate, 1.0
    if symptom == "full_run_time" and comparison.full_run:
        growth = {name: now - was for name, (was, now) in comparison.full_run.parts.items()}
        weight = growth[part] / sum(added for added in growth.values() if added > 0)
        before, after = comparison.full_run.parts[part]
        if part in ("slowing", "new_shapes"):  # which come on top of the steps that were profiled
            before, after = metric.baseline, metric.candidate
    in_steps = part in ("steps", "slowing")
    changes = profiles.changes(both[0].steps, both[1].steps) if in_steps and both[0].steps and both[1].steps else []

    def effect(line: Blame) -> str:
        where = f"a step{_HOW.get(line.phase, '')}" if in_steps else f"{units.label(part)} in the profiled run"
        return f"adds {units.duration(line.added)} to {where}"

    expected = blame.total(new) * (1 - before / after)
    return [_cause(symptom, line, share * weight, effect, part, changes) for line, share in _ranked(old, new, expected)]


def _sites(profile: Profile, part: str) -> list[Site]:
    if part in ("steps", "slowing"):
        return profile.steps.sites if profile.steps else []
    sites = profile.parts.get(part, [])
    return [site for site in sites if site.phase == "data preparation"] if part == "data_preparation" else sites


def _of_memory(comparison: Comparison, symptom: str, both: tuple[Profile, Profile], run: Measurement) -> list[Cause]:
    before, after = (profile.memory.get(symptoms.MEMORY[symptom]) for profile in both)
    if not before or not after:
        return []
    old, new = entries(comparison, symptom, both, run)
    leaking = blame.lines(blame.entries(both[0], before.growth), blame.entries(both[1], after.growth))
    rates = {line.frame: line.added for line in leaking}
    metric = comparison.metrics.get(symptom)

    def effect(line: Blame) -> str:
        if (rate := rates.get(line.frame, 0)) * (_steps_left(comparison, run) + run.steps) > line.added / 2:
            return f"allocates {units.number(rate / 2**20)} MiB a step that is never freed"
        return f"holds {units.size(line.added)} more {'at the peak' if metric else 'when memory runs out'}"

    ranked = _ranked(old, new, metric.candidate - metric.baseline if metric else 0)
    return [_cause(symptom, line, share, effect) for line, share in ranked]


def _ranked(old: Sequence[Entry], new: Sequence[Entry], expected: float) -> list[tuple[Blame, float]]:
    """Each line with its share of the change. `expected` is the change that the scored runs measured."""
    if not (lines := blame.lines(old, new)):
        return []
    change = max(blame.total(new) - blame.total(old), _REPRODUCED * expected, lines[0].added)
    first = lines[0].frame
    in_its_function = sum(line.added for line in lines if blame.function_of(line.frame) == blame.function_of(first))
    plain = blame.is_new(first, old) and in_its_function >= MAIN_SHARE * change
    if not plain and (call := blame.new_call(old, new)):
        lines = [call]
    shown = [line for line in lines[:_MOST] if line.added >= _LEAST_SHARE * change]
    return [(line, line.added / max(change, sum(each.added for each in shown))) for line in shown]


def _cause(
    symptom: str,
    line: Blame,
    share: float,
    effect: Callable[[Blame], str],
    part: str | None = None,
    changes: Sequence[str] = (),
) -> Cause:
    file, function, number, source = line.frame
    named = ".".join(name for name in function.split(".") if not name.startswith("<"))
    place = f"{file}:{number}" + (f" in {named}" if named else "")
    callees = ", with what it calls," * line.with_callees
    source = source_line(source)
    text = f": {source}" if source else "."
    return Cause(
        metric=symptom,
        kind="line",
        share=share,
        summary=" ".join([*changes, f"{place}{callees} {effect(line)} ({share:.0%} of the change){text}"]),
        file=file,
        line=number,
        source=source,
        function=function or None,
        part=part,
    )
