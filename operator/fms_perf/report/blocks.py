"""A report as plain data. Sections build blocks from users' text as it is; each format escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field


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
