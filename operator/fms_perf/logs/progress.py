"""The training progress bar: the only clock in a log that has no summary, or a false one."""

import re
from functools import lru_cache
from typing import NamedTuple

from fms_perf.logs import lines
from fms_perf.quantities import measures

_COUNT = r"(?P<step>\d{1,12})/(?P<total>\d{1,12})"
_CLOCK = r"(?P<clock>(?:\d{1,6}:)?\d\d:\d\d)"
_RATE = r"(?P<rate>\d{1,6}\.\d+ ?(?:it/s|s/it))"
_TQDM = re.compile(rf"%\|[^|\r\n]{{0,400}}+\| *{_COUNT} \[{_CLOCK}<[\d:?]*(?:, +{_RATE})?[^\]\r\n]{{0,400}}+\]?")
_NOTEBOOK = re.compile(rf"\[ *{_COUNT} {_CLOCK}(?: < [\d:]+, {_RATE})?, Epoch")
_RICH = re.compile(rf"\u2501+ +{_COUNT} +{_CLOCK} \u2022 [-\d:]+(?: +{_RATE})?")
# The Trainer's bar has no label. Those of other trainers name an epoch, a step or the loss.
_TRAINING = re.compile(r"(?i)\b(?:epoch|steps?|train(?:ing)?|loss|iter(?:ation)?s?|(?:fine-?)?tuning)\b")
_OTHER_WORK = re.compile(r"(?i)valid|eval|test|sanity|predict|split|token|dataset|load|map\b|sav|pack|filter|generat")


class Reading(NamedTuple):
    step: int
    total: int
    seconds: float
    label: str
    position: int

    @property
    def labelled(self) -> bool:
        return bool(self.label)


class Bar(NamedTuple):
    step: int
    total: int
    seconds: float
    made: int
    """The steps that those seconds are for: those of all epochs, and none from before a checkpoint."""
    resumed_from: int
    finished: bool
    """A labelled bar that is full. After the Trainer's, a summary must follow."""
    position: int
    """Of its first reading."""


def of(of_all_bars: list[Reading], resumed_from: int | None = None) -> Bar | None:
    """The bar that has run longest. Those of evaluations, which run within it, are younger."""
    readings = [reading for reading in of_all_bars if is_training(reading.label)]
    longest = max(readings, key=lambda reading: (reading.seconds, reading.step), default=None)
    if not longest or not longest.seconds or not longest.step:
        return None
    own = [reading for reading in readings if (reading.total, reading.labelled) == (longest.total, longest.labelled)]
    stretches = stretches_of(own)
    last = max(reversed(stretches), key=lambda stretch: stretch[-1].step)
    end = last[-1]
    if longest.labelled and len(stretches) > 1:  # a bar for each epoch
        seconds, made = (sum(getattr(stretch[-1], part) for stretch in stretches) for part in ("seconds", "step"))
        return Bar(own[-1].step, end.total, seconds, made, 0, own[-1].step == end.total, own[0].position)
    skipped = _skipped(last) if resumed_from is None else resumed_from
    skipped = skipped if skipped <= end.step else 0
    full = end.labelled and end.step == end.total
    return Bar(end.step, end.total, end.seconds, end.step - skipped, skipped, full, own[0].position)


def readings_in(text: str) -> list[Reading]:
    """Of every bar, in order."""
    readings, labels = [], {}
    for pattern, sign in (_TQDM, "%|"), (_NOTEBOOK, ", Epoch"), (_RICH, "\u2501"):
        end = 0
        for bar in pattern.finditer(text) if sign in text else ():
            before = text[max(end, bar.start() - 300) : bar.start()].rpartition("\n")[2].rpartition("\r")[2]
            end, before = bar.end(), "Epoch" if pattern is _NOTEBOOK else before.rstrip("0123456789")
            if before not in labels:
                labels[before] = lines.split(before.rpartition("}")[2] + " ")[1].strip()
            readings.append(Reading(int(bar["step"]), int(bar["total"]), _seconds(bar), labels[before], bar.start()))
    return sorted(readings, key=lambda reading: reading.position)


@lru_cache(maxsize=1024)
def is_training(label: str) -> bool:
    """Whether a bar with this label may be that of training."""
    return not label or bool(_TRAINING.search(label) and not _OTHER_WORK.search(re.sub(r"(?i)val\w*.loss", "", label)))


def _seconds(bar: re.Match[str]) -> float:
    """The clock shows whole seconds. A rate that agrees with it is more exact for a short run."""
    seconds = 0.0
    for part in bar["clock"].split(":"):
        seconds = 60 * seconds + int(part)
    if bar["rate"] and seconds < 100:
        by_rate = int(bar["step"]) * measures.read(bar["rate"]).to(measures.Unit("time", 1, "steps"))
        return by_rate if seconds <= by_rate < seconds + 1 else seconds
    return seconds


def stretches_of(readings: list[Reading]) -> list[list[Reading]]:
    """Cut where the bar starts again. The bars of other ranks, a little behind, are passed over."""
    stretches: list[list[Reading]] = []
    for reading in readings:
        latest = stretches[-1][-1] if stretches else None
        if not latest or reading.seconds < 0.6 * latest.seconds - 1 or reading.step < 0.6 * latest.step - 1:
            stretches.append([reading])
        elif reading.step >= latest.step:
            stretches[-1].append(reading)
    return stretches


def _skipped(stretch: list[Reading]) -> int:
    """A resumed run's bar leaps to its checkpoint, so its first steps seem to have taken next to no time."""
    first, end = (
        next(reading for reading in [*stretch, stretch[-1]] if reading.step or reading is stretch[-1]),
        stretch[-1],
    )
    if end.step == first.step or end.seconds - first.seconds < 10:
        return 0
    pace = (end.seconds - first.seconds) / (end.step - first.step)
    leapt = first.seconds + 1 < 0.6 * pace * first.step and first.step > max(5, 0.02 * end.step)
    return round(first.step - first.seconds / pace) if leapt else 0
