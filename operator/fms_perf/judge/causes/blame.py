"""The lines that cost more in one profile than in another, in time or in memory.

Line numbers move between releases, so a line is known by its file, its function and its text.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from fms_perf.judge.causes.records import Frame, Profile, Site

# The two runs' speeds are compared on at least this many lines, each with this share of the time.
_REFERENCE_LINES, _REFERENCE_SHARE = 5, 0.01
# A new call is the cause if what it costs, with all that it calls, is about the whole change.
_ABOUT_THE_CHANGE = 0.6, 1.3

Function = tuple[str, str]
"""A file and a name in it."""


class Entry(NamedTuple):
    stack: tuple[Frame, ...]
    inside: str | None
    phase: str
    amount: float


@dataclass(frozen=True)
class Blame:
    frame: Frame
    """In the candidate."""
    amount: float
    added: float
    phase: str
    inside: str | None
    with_callees: bool = False


def entries(profile: Profile, sites: Iterable[Site], times: float = 1) -> list[Entry]:
    return [Entry(tuple(profile.frames[n] for n in s.stack), s.inside, s.phase, s.amount * times) for s in sites]


def total(side: Iterable[Entry]) -> float:
    return sum(entry.amount for entry in side)


def function_of(frame: Frame) -> Function:
    return frame.file, frame.function


def functions(side: Iterable[Entry]) -> set[Function]:
    return {function_of(frame) for entry in side for frame in entry.stack}


def at_same_speed(old: Sequence[Entry], new: Sequence[Entry]) -> list[Entry]:
    """The old times, as on the machine of the new ones. A busy machine slows every line, the heaviest most."""
    paths = {_path(entry) for entry in old}
    before, after = (totals((_identity(entry.stack[0]), entry.amount) for entry in side) for side in (old, new))
    # A line that is now also called from elsewhere is not slower for that.
    after |= totals((_identity(entry.stack[0]), entry.amount) for entry in new if _path(entry) in paths)
    least = max(_REFERENCE_SHARE * total(old), 1e-9)
    ratios = [after[line] / amount for line, amount in before.items() if amount >= least and after.get(line, 0) > 0]
    speed = statistics.median(ratios) if len(ratios) >= _REFERENCE_LINES else 1
    return [entry._replace(amount=entry.amount * speed) for entry in old]


def lines(old: Sequence[Entry], new: Sequence[Entry]) -> list[Blame]:
    """Most added first.

    Code that was only renamed, split off or inlined must not look new. So a function that only one side has is
    grouped with its nearest caller that both have, and what a group's lines lost is set against what the others gained.
    """
    shared = functions(old) & functions(new)
    groups: dict[Function | None, tuple[list[Entry], list[Entry]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate((old, new)):
        for entry in side:
            groups[next((f for f in map(function_of, entry.stack) if f in shared), None)][index].append(entry)
    return sorted((blame for group in groups.values() for blame in _in_group(*group)), key=lambda blame: -blame.added)


def _in_group(old: Sequence[Entry], new: Sequence[Entry]) -> list[Blame]:
    if (added := total(new) - total(old)) <= 0:
        return []
    before = totals((entry.stack[0].source, entry.amount) for entry in old)
    after: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(new, key=lambda entry: -entry.amount):
        after[entry.stack[0].source].append(entry)
    gone = [source for source in before if source not in after]
    for source in after:
        if source not in before and (reworded := get_close_matches(source, gone, 1)):
            before[source] = before[reworded[0]]
            gone.remove(reworded[0])
    gains = {source: gain for source, same in after.items() if (gain := total(same) - before.get(source, 0)) > 0}
    return [
        _blame(after[source], added * gain / sum(gains.values()), [e for e in old if e.stack[0].source == source])
        for source, gain in gains.items()
    ]


def _blame(new: Sequence[Entry], added: float, old: Sequence[Entry]) -> Blame:
    phases = totals([*((entry.phase, entry.amount) for entry in new), *((e.phase, -e.amount) for e in old)])
    frame = heaviest(totals((entry.stack[0], entry.amount) for entry in new))
    inside = heaviest(totals((entry.inside, entry.amount) for entry in new))
    return Blame(frame, total(new), added, heaviest(phases), inside)


def is_new(frame: Frame, old: Iterable[Entry]) -> bool:
    return not any(frame.source == other.source for entry in old for other in entry.stack)


def new_call(old: Sequence[Entry], new: Sequence[Entry]) -> Blame | None:
    """The innermost line that only the candidate runs and that explains the change, though others do the work.

    That is how a second forward pass or a heavy import shows: as a little more in a hundred lines.
    """
    known = {_identity(frame) for entry in old for frame in entry.stack}
    under: dict[Frame, list[Entry]] = defaultdict(list)
    for entry in new:
        for frame in entry.stack:
            if _identity(frame) not in known:
                under[frame].append(entry)
    added = total(new) - total(old)
    least, most = (added * share for share in _ABOUT_THE_CHANGE)
    calls = [frame for frame, called in under.items() if least <= total(called) <= most]
    if added <= 0 or not calls:
        return None
    frame = max(calls, key=lambda frame: max(len(e.stack) - e.stack.index(frame) for e in under[frame]))
    phase = heaviest(totals((entry.phase, entry.amount) for entry in under[frame]))
    return Blame(frame, total(under[frame]), total(under[frame]), phase, None, with_callees=True)


def _path(entry: Entry) -> tuple[tuple[str, str, str], ...]:
    return tuple(map(_identity, entry.stack))


def _identity(frame: Frame) -> tuple[str, str, str]:
    return frame.file, frame.function, frame.source


def totals[Key](amounts: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    sums: dict[Key, float] = {}
    for key, amount in amounts:
        sums[key] = sums.get(key, 0) + amount
    return sums


def heaviest[Key](sums: Mapping[Key, float]) -> Key:
    return max(sums, key=sums.__getitem__)
