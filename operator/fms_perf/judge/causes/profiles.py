"""Where the added time of a step went, from one profiled pair. Times are in seconds a step."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from fms_perf.judge.causes import blame, records
from fms_perf.judge.causes.blame import Blame, Entry, Function
from fms_perf.redaction import source_line
from fms_perf.result.profile import Cost, Hotspot, Line, Operator, ProfileDiff
from fms_perf.trial import Measurement

_PHASES = ("data loading", "forward", "backward", "optimizer", "other")
_SHOWN, _LINES_SHOWN = 8, 3
# Below this share of a step, a difference between two single runs is noise.
_VISIBLE = 0.01


def compare(baseline: Measurement, candidate: Measurement) -> ProfileDiff | None:
    """None unless the steps of both were profiled."""
    profiles = records.of_both(baseline, candidate)
    if not profiles or not (old := profiles[0].steps) or not (new := profiles[1].steps):
        return None
    step = Cost(name="total", baseline=sum(old.phases.values()), candidate=sum(new.phases.values()))
    visible = _VISIBLE * max(step.baseline, step.candidate)
    before, after = blame.entries(profiles[0], old.sites), blame.entries(profiles[1], new.sites)
    was = {(op.name, op.where): op.seconds for op in old.operators}
    operators = [
        Operator(name=op.name, where=op.where, baseline=was.get((op.name, op.where), 0), candidate=op.seconds)
        for op in new.operators
        if was
    ]
    busy = Cost(name="GPU busy", baseline=old.gpu_busy, candidate=new.gpu_busy)
    return ProfileDiff(
        step=step,
        phases=[
            Cost(name=phase, baseline=old.phases.get(phase, 0), candidate=new.phases.get(phase, 0))
            for phase in dict.fromkeys([*_PHASES, *old.phases, *new.phases])
        ],
        functions=_most_added(_hotspots(blame.at_same_speed(before, after), after), visible, _SHOWN),
        gpu_busy=busy if busy.baseline or busy.candidate else None,
        operators=_most_added(operators, visible, _SHOWN),
        allocator=[
            Cost(name=name, baseline=old.allocator[name], candidate=count)
            for name, count in new.allocator.items()
            if name in old.allocator and (count or old.allocator[name])
        ],
        changes=changes(old, new),
    )


def changes(old: records.Steps, new: records.Steps) -> list[str]:
    """A sentence for each change of attention kernel, precision or compilation."""
    return [
        f"{trait.capitalize()} changed from {old.traits[trait]} to {words}."
        for trait, words in new.traits.items()
        if old.traits.get(trait, words) != words
    ]


def _hotspots(old: Sequence[Entry], new: Sequence[Entry]) -> Iterable[Hotspot]:
    seconds = blame.totals((blame.function_of(entry.stack[0]), entry.amount) for entry in new)
    known = blame.functions(old)
    by_function: dict[Function, list[Blame]] = defaultdict(list)
    for line in blame.lines(old, new):
        by_function[blame.function_of(line.frame)].append(line)
    for function, lines in by_function.items():
        added = sum(line.added for line in lines)
        yield Hotspot(
            name=function[1],
            file=function[0],
            baseline=max(0.0, seconds[function] - added),
            candidate=seconds[function],
            phase=blame.heaviest(blame.totals((line.phase, line.added) for line in lines)),
            lines=_most_added(map(_line, lines), added / 10, _LINES_SHOWN) or [_line(lines[0])],
            new=function not in known,
        )


def _line(line: Blame) -> Line:
    source, before = source_line(line.frame.source), max(0.0, line.amount - line.added)
    return Line(name=source, number=line.frame.line, inside=line.inside, baseline=before, candidate=line.amount)


def _most_added[Kind: Cost](costs: Iterable[Kind], least: float, count: int) -> list[Kind]:
    return sorted((cost for cost in costs if cost.added > least), key=lambda cost: -cost.added)[:count]
