"""What a figure's name says: a table's heading, or the name in front of a value in a log."""

import re
from functools import lru_cache
from typing import NamedTuple

from fms_perf.quantities import measures
from fms_perf.quantities.measures import Kind, Unit

_KINDS: dict[Kind, re.Pattern[str]] = {
    "memory": re.compile(r"(^|_)(mem|memory|vram|ram|rss|hbm)(_|$)"),
    "rate": re.compile(r"throughput|(^|_)(mfu|hfu)(_|$)"),
    "time": re.compile(r"(^|_)((run|wall|step)?time|timing|duration|latency|elapsed|seconds|dt)(_|$)"),
    "loss": re.compile(r"(^|_)(loss|perplexity|ppl)(_|$)"),
}
_BRACKETED = re.compile(r"[(\[]([^()\[\]]{1,40})[)\]]|, *([^,]{1,20})$|(%)$")
_CAMEL = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_PER_SECOND = re.compile(rf"\b({'|'.join(measures.WORK)}) (?:s|sec)\b")
_LONGEST_UNIT = 6
_COUNTER = re.compile(r"(?:.*_)?(?:steps?|iters?|iteration|updates?|batch)")
_NOT_A_COUNTER = re.compile(
    r"(?:^|_)(?:micro|mini|max|total|per|warmup|skipped|num|accum\w*|logging|save|of|every|at|after|for|from)_[a-z]+$"
)


class Name(NamedTuple):
    words: str
    """In lower case, joined by underscores and without the unit, except that a rate reads `tokens_per_second`."""
    unit: Unit | None
    kind: Kind | None
    """From the unit where there is one: `Speed (s/it)` is a time."""


@lru_cache(maxsize=4096)
def read(label: str) -> Name:
    label = _CAMEL.sub(" ", label.strip()[:200])
    for bracket in _BRACKETED.finditer(label):
        rest = _words(label[: bracket.start()] + " " + label[bracket.end() :])
        if own := measures.unit(bracket[bracket.lastindex or 0], _kind("_".join(rest))):
            if own.kind not in ("count", "share"):
                return _named(rest or _spelt(own), own)
            inner = read(" ".join(rest))  # as in `Tokens/s (K)`
            return inner._replace(unit=inner.unit._replace(scale=inner.unit.scale * own.scale) if inner.unit else own)
    words = _words(label)
    for length in range(min(_LONGEST_UNIT, len(words)), 0, -1):
        for start in range(len(words) - length + 1):
            before, span, after = words[:start], words[start : start + length], words[start + length :]
            kind = _kind("_".join(before))
            if not (own := measures.unit(" ".join(span), kind)) or own.kind == "count":
                continue
            if own.work:
                return _named([*before, *_spelt(own), *after], own)
            # A word such as `min` or `h` is a unit only after a name of that kind.
            if not after and before and (kind == own.kind or re.fullmatch(r"ms|sec\w*|[mg]i?b|bytes", span[-1])):
                return _named(before, own)
    return _named(words, None)


def _words(label: str) -> list[str]:
    """A slash is `per` in `tokens/s`, but only a separator in `train/loss`."""
    text = re.sub(r"[^\w/]+|_", " ", label.casefold())
    text = re.sub(r"/ ?(?=(?:s|secs?|seconds?|min|minute|h|hr|hour|gpu|device)\b(?! mem))", " per ", text)
    text = re.sub(r"\b(m?s|secs?|seconds|time) ?/", r"\1 per ", text)
    return _PER_SECOND.sub(r"\1 per s", text.replace("/", " ")).split()


def _spelt(unit: Unit) -> list[str]:
    if not unit.work:
        return [unit.kind]
    work, *each_device = unit.work.split()
    return [work, "per", "second", *each_device]


def _kind(words: str) -> Kind | None:
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(words)), None)


def _named(words: list[str], unit: Unit | None) -> Name:
    joined = "_".join(words)
    return Name(joined, unit, kind_of(unit) or _kind(joined))


def is_step(name: Name) -> bool:
    """Whether it names a count of training steps."""
    words = name.words.removesuffix("_max_steps").removesuffix("_train")
    return not name.kind and bool(_COUNTER.fullmatch(words)) and not _NOT_A_COUNTER.search(words)


def kind_of(unit: Unit | None) -> Kind | None:
    return None if unit is None or unit.kind == "share" or unit.kind == "count" else unit.kind
