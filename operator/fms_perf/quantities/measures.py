"""Units, and figures that are written with one: `64.2K`, `8.4k tok/s`, `1.5 s/it`, `41 GiB`, `1m 40s`."""

import math
import re
from functools import lru_cache
from typing import Literal, NamedTuple

from fms_perf.quantities import numbers
from fms_perf.quantities.numbers import Mark

Kind = Literal["rate", "time", "memory", "loss"]

_SECONDS = {
    word: seconds
    for words, seconds in {
        "ns": 1e-9,
        "us \u00b5s \u03bcs microseconds": 1e-6,
        "ms msec millis millisecond milliseconds": 1e-3,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
    }.items()
    for word in words.split()
}
_BYTES = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}
_MULTIPLES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "g": 1e9, "b": 1e9}
WORK = {
    word: words.split()[0]
    for words in (
        "steps step it its iter iters iteration iterations batch batches update updates",
        "tokens token tok toks t",
        "samples sample examples example ex seq seqs sequences rows items img imgs images",
        "epochs epoch",
        "tflops tflop",
    )
    for word in words.split()
}
"""What a rate counts, by each of its spellings."""
_SHORT_RATES = {"tps": "tokens/s", "wps": "tokens/s", "tgs": "tokens/s/gpu", "sps": "samples/s", "tflops": "tflops/s"}
_EACH_DEVICE = re.compile(r"/(?:gpu|device|chip|rank)\b")

_CLOCK = re.compile(r"(?:(\d{1,5}) days?, )?(?:(\d{1,6}):)?(\d{1,6}):(\d\d(?:[.,]\d+)?)")
_SPAN = re.compile(r"(?:\d{1,6}(?:[.,]\d+)? ?[a-z]+ ?){2,4}")
# A spread or a remark in brackets may follow the figure.
_FIGURE = re.compile(r"[~\u2248]? ?([-+\u2212]?[\d.,' \u2019\u00a0\u202f\u2009]*\d(?:[eE][-+]?\d+)?)\.? ?(\D*?)\.?")
_SPREAD = re.compile(r" ?(?:\u00b1|\+/?-) ?[\d.,]+%?| ?\([^()]*\d[^()]*\)$")


class Unit(NamedTuple):
    kind: Literal["rate", "time", "memory", "share", "count"]
    scale: float = 1
    """In seconds, bytes, work a second or shares of 1."""
    work: str = ""
    """What a rate counts, or what a time is for, as in s/it."""

    @property
    def base(self) -> Unit:
        return self._replace(scale=1)

    def converts_to(self, other: Unit) -> bool:
        if self.kind == other.kind:
            return self.work == other.work or not (self.work and other.work)
        return bool(self.work) and self.work == other.work


class Quantity(NamedTuple):
    value: float
    unit: Unit | None = None

    def to(self, target: Unit | None) -> float:
        """Its value in another unit. A plain figure is taken to be in that unit, and a plain multiple too."""
        own = self.unit
        if own is None or own == target:
            return self.value
        if target is None or own.kind == "count":
            return self.value * own.scale
        if not own.converts_to(target):
            raise ValueError(f"{own} is not {target}")
        value = self.value * own.scale
        return (value if own.kind == target.kind or not value else 1 / value) / target.scale


@lru_cache(maxsize=4096)
def unit(text: str, kind: Kind | None = None) -> Unit | None:
    """`kind` is what the figure's name says it measures. It tells whether `m` is minutes, megabytes or millions."""
    text = re.sub(r" ?/ ?| per ", "/", text.strip().casefold().removeprefix("in "))
    text = re.sub(r"\b(?:tps|wps|tgs|sps|tflops(?!/s))\b", lambda short: _SHORT_RATES[short[0]], text)
    text, each_device = _EACH_DEVICE.subn("", text)
    above, divided, below = text.partition("/")
    if not divided:
        return _simple(text.replace("i b", "ib"), kind)  # as a tool that splits words at capitals writes GiB
    suffix = " per gpu" * bool(each_device)
    if above in _SECONDS and above != "m" and below in WORK:
        return Unit("time", _SECONDS[above], WORK[below] + suffix)
    if below not in _SECONDS or not (work := _work(above)):
        return None
    return Unit("rate", work[0] / _SECONDS[below], work[1] and work[1] + suffix)


def _simple(word: str, kind: Kind | None) -> Unit | None:
    if word == "%":
        return Unit("share", 0.01)
    if size := _BYTES.get(word) or _BYTES.get(f"{word}i") if kind == "memory" else None:
        return Unit("memory", size)
    if word in _MULTIPLES and not (kind == "time" and word == "m"):
        return Unit("count", _MULTIPLES[word])
    if word in _SECONDS:
        return Unit("time", _SECONDS[word])
    return Unit("memory", _BYTES[word]) if word in _BYTES else None


def _work(text: str) -> tuple[float, str] | None:
    """The multiple and the name of what a rate counts."""
    if text in _BYTES:
        return _BYTES[text], "bytes"
    for prefix, multiple in ("", 1), *_MULTIPLES.items():
        rest = text.removeprefix(prefix).strip()
        if text.startswith(prefix) and (rest in WORK or not rest):
            return multiple, WORK.get(rest, "")
    return (1, text) if text.isalpha() else None


def read(text: str, mark: Mark | None = ".", kind: Kind | None = None) -> Quantity:
    """NaN for a text that says there is no figure. Raises ValueError for one that is not understood."""
    if numbers.is_nothing(text):
        return Quantity(math.nan)
    if len(text) > 100:
        raise ValueError(text)
    text = _SPREAD.sub("", text)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return Quantity(((days * 24 + hours) * 60 + minutes) * 60 + seconds, Unit("time"))
    if figure := _FIGURE.fullmatch(text):
        if not figure[2] or (own := unit(figure[2], kind)):
            return Quantity(numbers.number(figure[1], mark), own if figure[2] else None)
    elif _SPAN.fullmatch(text):
        parts = re.findall(r"([\d.]+) ?([a-z]+)", text.replace(",", "."))
        if all(word in _SECONDS for _, word in parts):
            return Quantity(sum(float(count) * _SECONDS[word] for count, word in parts), Unit("time"))
    raise ValueError(text)


def is_timestamp(value: float) -> bool:
    """Whether it is a date of this century, in seconds or milliseconds since the epoch. No run takes that long."""
    return 1e9 < value < 4e9 or 1e12 < value < 4e12
