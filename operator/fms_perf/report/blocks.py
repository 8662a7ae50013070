"""A report as plain data. Sections build blocks from users' text as it is; each format escapes it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fms_perf.result import severity


class WithSource(str):
    """Text for a paragraph or a cell, in which one line of source is set as code."""

    source = ""

    @classmethod
    def of(cls, text: str, source: str | None) -> WithSource:
        marked = cls(text)
        marked.source = source if source and text.endswith(source) else ""
        return marked


def split_source(text: str) -> tuple[str, str]:
    """The prose, and the source that ends it."""
    source = text.source if isinstance(text, WithSource) else ""
    return text.removesuffix(source), source


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    verdict: str | None = None
    """Makes it a headline in that verdict's colour."""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    """Columns of numbers are aligned, and cells that hold a verdict or status are coloured, by each format."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]] = field(default_factory=list)
    brief: int | None = None
    """Terminal and Markdown show only this many rows, and say how many more there are."""


@dataclass(frozen=True)
class Code:
    text: str


Block = Heading | Paragraph | Bullets | Table | Code

_NUMBER = re.compile(r"-|[-+]?[\d,.]+(e[-+]\d+)? ?(%|[A-Za-z°]{0,3})( to .*)?")


def tone(word: str | None) -> str:
    """`bad`, `good` or `open` for a verdict or status, else empty. Colour only ever repeats the word."""
    return severity.of(word).tone


def numeric_columns(table: Table) -> list[bool]:
    """Which columns are set flush right."""
    sample = table.rows[:50]
    return [
        bool(column) and all(_NUMBER.fullmatch(row[column]) for row in sample) for column in range(len(table.header))
    ]


def abridged(blocks: Iterable[Block]) -> Iterator[Block]:
    """With long tables cut to their `brief`."""
    for block in blocks:
        if isinstance(block, Table) and block.brief is not None and len(block.rows) > block.brief:
            yield Table(block.header, block.rows[: block.brief])
            yield Paragraph(f"{len(block.rows) - block.brief:,} more rows are in -o html and -o json.")
        else:
            yield block
