"""What ran: the job, trainer, model, data, batch, precision, software and hardware."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from fms_perf.report.blocks import Block, Bullets, Heading

_MOST_NAMES = 4


def blocks(ran: Mapping[str, Mapping[str, str]]) -> Iterator[Block]:
    """A line for each part. Variants are named only where they differ."""
    users: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for variant, parts in ran.items():
        for part, text in parts.items():
            users[part][text].append(variant)
    if users:
        yield Heading("What ran")
        yield Bullets([f"{_label(part)}: {_values(texts)}" for part, texts in users.items()])


def _label(part: str) -> str:
    return part if part == "torch" else part.capitalize()


def _values(texts: Mapping[str, list[str]]) -> str:
    if len(texts) == 1:
        return next(iter(texts))
    return "; ".join(_few([f"{text} for {', '.join(_few(variants))}" for text, variants in texts.items()]))


def _few(items: list[str]) -> list[str]:
    more = len(items) - _MOST_NAMES
    return items[:_MOST_NAMES] + [f"{more:,} more"] * (more > 0)
