"""The time that a log shows outside training: in progress bars, in stated durations and between its timestamps."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from fms_perf.logs import fields, progress
from fms_perf.logs.scan import Scan

UNEXPLAINED = "time between its timestamps"
_TRANSFER = "transfer"
"""Downloads tell of the network and of caches, not of the image."""
_KINDS = {
    _TRANSFER: r"download|upload|fetch",
    "evaluation": r"eval|validat|\bval\b|predict|\btest(?:ing|_|\b)|sanity",
    "data preparation": r"tokeni[sz]|pre-?process|prepar|dataset|\bmap(?:ping)?\b|\bpack(?:ing|ed)|filter|split",
    "loading": r"\bload|initiali[sz]|start-?up|set-?up",
    "saving": r"\bsav(?:e|ing)|checkpoint|export|\bmerg|\bwriting",
    "compilation": r"compil|\bbuil[dt]|autotun",
}
_KIND = re.compile("|".join(f"({words})" for words in _KINDS.values()))
_TRAINED = re.compile(r"""loss(?<![\w/]loss)(?<!val loss)(?<!validation loss)['":= ]+\d""")
_SUMMARY = re.compile("train_samples_per_second|train_loss")
_TIMED = re.compile(r"\d ?(?:m?s|secs?|seconds|m|mins?|minutes|h|hours)\b|time|took|duration|elapsed|seconds")
_LASTED = re.compile(r"(?i)(?:took|taken?|takes|\bin|after|duration|elapsed|runtime|spent)\W*$")
_NOT_SPENT = re.compile(
    r"timeout|\beta\b|remain|every|interval|limit|retry|estimat|\bwill\b|\bper\b|total|train(?:ing|_)"
)
_STAMP = re.compile(r"(?m)^[^\d\n{]{0,20}(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)")


class _Spent(NamedTuple):
    position: int
    kind: str
    seconds: float


def of(scans: Sequence[Scan], trained: float) -> dict[str, float]:
    """Seconds by kind of work, from the logs of a run's pods. `trained` is the time of its training."""
    each = [_in_one(scan, trained) for scan in scans]
    return {kind: max(own.get(kind, 0) for own in each) for kinds in each for kind in kinds}


def _in_one(scan: Scan, trained: float) -> dict[str, float]:
    """For a log of several runs, their mean."""
    text = scan.text.encode("ascii", "replace").decode().lower()  # which keeps every position
    ends = [match.start() for match in _SUMMARY.finditer(text)] if scan.summaries else []
    marks = sorted([*ends, *(match.start() for match in _TRAINED.finditer(text))])
    summaries, last_summary = set(ends), max(ends, default=-1)

    def stretch(position: int) -> int | None:
        """Which gap between records it is in. None if a summary's run time includes it."""
        index = bisect(marks, position)
        if position < last_summary and index and marks[index - 1] not in summaries:
            return None
        return -bisect(ends, position) - 1 if 0 <= last_summary < position else index

    # Ranks repeat a statement, and a bar and a statement may tell of the same work, so the longest of each gap counts.
    bars: dict[tuple[int | None, str], float] = defaultdict(float)
    for spent in _in_bars(scan):
        bars[stretch(spent.position), spent.kind] += spent.seconds
    longest = dict(bars)
    for spent in _stated(scan.text):
        key = stretch(spent.position), spent.kind
        longest[key] = max(longest.get(key, 0), spent.seconds)
    seconds: dict[str, float] = defaultdict(float)
    for (gap, kind), length in longest.items():
        seconds[kind] += length if gap is not None else 0

    runs = len(scan.summaries) or len(scan.steps.runs) or 1
    if runs == 1 and scan.finished and (span := _span(scan.text)) > trained > 0:
        seconds[UNEXPLAINED] = span - trained - sum(seconds.values())
    return {kind: length / runs for kind, length in seconds.items() if length > 0 and kind != _TRANSFER}


def _kind(words: str) -> str | None:
    named = _KIND.search(words.lower())
    return list(_KINDS)[(named.lastindex or 1) - 1] if named else None


def _in_bars(scan: Scan) -> Iterator[_Spent]:
    bars: dict[tuple[str, int], list[progress.Reading]] = defaultdict(list)
    for reading in scan.readings:
        # A logger's own timestamp may stand in front of the label.
        bars[fields.shape(reading.label), reading.total].append(reading)
    for (label, total), readings in bars.items():
        if not progress.is_training(label):
            kind = _kind(label) or "other work"
        elif not label and scan.summaries and not _is_the_trainers(scan, total, readings):
            kind = "evaluation" if readings[-1].position > scan.text.find("train_runtime") else "other work"
        else:
            continue
        yield from (_Spent(each[-1].position, kind, each[-1].seconds) for each in progress.stretches_of(readings))


def _is_the_trainers(scan: Scan, total: int, readings: list[progress.Reading]) -> bool:
    """The Trainer labels none of its bars. That of training has the steps or the time of a summary."""
    seconds = max(reading.seconds for reading in readings)
    for summary in scan.summaries:
        runtime, rate = summary.values["train_runtime"], summary.values.get("train_steps_per_second", 0)
        if abs(total - runtime * rate) <= 1 + (runtime + total) / 1000 or abs(seconds - runtime) <= 2 + runtime / 50:
            return True
    return False


def _stated(text: str) -> Iterator[_Spent]:
    """As in `eval_runtime = 0:02:20` and `Saved the checkpoint in 35 s`."""
    position = 0
    for line in text.replace("\r", "\n").split("\n"):
        for kind, field in _durations(fields.shape(line[: fields.LONGEST])):
            yield _Spent(position, kind, max(0, field.value(line)))
        position += len(line) + 1


@lru_cache(maxsize=4096)
def _durations(shape: str) -> list[tuple[str, fields.Field]]:
    lower = shape.lower()
    if _TRAINED.search(lower) or not _TIMED.search(lower) or not _KIND.search(lower):
        return []
    durations = []
    for field in fields.of(shape):
        unit, is_clock = field.unit, ":" in shape[field.place]
        is_duration = _LASTED.search(field.label) or (unit and not is_clock)
        # A record names each value. In a sentence, the subject may stand further ahead.
        about = field.label.lower() if "{" in shape else lower[: field.place.start].rpartition("]")[2]
        is_time = field.name.kind == "time" and (not unit.work if unit else "runtime" in about)
        in_a_bar = "%|" in shape and field.place.start < shape.rfind("]")
        if is_time and is_duration and not in_a_bar and (kind := _kind(about)) and not _NOT_SPENT.search(about):
            durations.append((kind, field))
    return durations


def _span(text: str) -> float:
    stamps = _STAMP.findall(text) or ["", ""]
    with suppress(ValueError):
        return (datetime.fromisoformat(stamps[-1]) - datetime.fromisoformat(stamps[0])).total_seconds()
    return 0
