"""Which settings the profile and the counts make worth an experiment."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fms_perf.judge.causes import blame, lines, profiles, records
from fms_perf.judge.causes.blame import Entry
from fms_perf.judge.measuring import figures, work
from fms_perf.result.cause import MAIN_SHARE, is_main
from fms_perf.result.model import Comparison
from fms_perf.trial import Measurement

_WORD = re.compile(r"[A-Z]?[a-z]{3,}")
_CALL_OR_ATTRIBUTE = re.compile(r"\.\w+|\w+\(")
"""A line's local variables, such as `batch_size`, say little about what it does."""
_GROWN = 2
"""A word stands for the change only if its share of the whole grew so many times. `train` is in every stack."""


def settings_to_try(
    values: Mapping[str, Any], comparison: Comparison, symptom: str, runs: tuple[Measurement, Measurement] | None
) -> list[str]:
    """Of the settings that differ, the likeliest first. `runs` are the profiled pair.

    Any setting could make the same code do more work. But where the change lies in code that only the candidate runs,
    a setting matters only if it turns that code on, and then the code has its name in it.
    """
    if not runs or not (both := records.of_both(*runs)):
        return list(values)
    old, new = lines.entries(comparison, symptom, both, runs[1])
    leads = _grown_words(old, new) | _words(*comparison.counts)
    named = [
        name
        for name, value in values.items()
        if any(a.startswith(b) or b.startswith(a) for a in _words(name, value) for b in leads)
    ]
    causes = lines.causes(comparison, symptom, *runs)
    known = {frame.source for entry in old if entry.amount for frame in entry.stack}
    is_new_code = any(is_main(cause, causes) and cause.source not in known for cause in causes)
    before, after = (figures.step_tokens(run, padded=True) for run in runs)
    same_tokens = work.is_same(sum(before[: len(after)]), sum(after[: len(before)]))
    same_kernels = not (both[0].steps and both[1].steps and profiles.changes(both[0].steps, both[1].steps))
    return named if is_new_code and same_tokens and same_kernels else list(dict.fromkeys([*named, *values]))


def _grown_words(old: Sequence[Entry], new: Sequence[Entry]) -> set[str]:
    before, after = (
        blame.totals((word, entry.amount) for entry in side for word in _words_of(entry)) for side in (old, new)
    )
    least = MAIN_SHARE * (blame.total(new) - blame.total(old))
    grown = _GROWN * blame.total(new) / (blame.total(old) or 1)
    return {word for word, now in after.items() if now > max(grown * before.get(word, 0), least)}


def _words_of(entry: Entry) -> set[str]:
    places = ((frame.file, frame.function, _CALL_OR_ATTRIBUTE.findall(frame.source)) for frame in entry.stack)
    return _words(entry.inside, entry.phase, *places)


def _words(*things: object) -> set[str]:
    return {word.lower() for word in _WORD.findall(str(things))} - {"true", "false", "none"}
