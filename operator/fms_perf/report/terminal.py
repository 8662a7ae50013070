"""Blocks as text for a terminal: borderless tables, and colour only where there is one to show it."""

import sys
from collections.abc import Iterable
from typing import TextIO

from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from fms_perf.report.blocks import Block, Bullets, Code, Heading, Paragraph, Table, abridged, numeric_columns, tone
from fms_perf.report.text import plain

_STYLES = {"bad": "red", "good": "green", "open": "yellow", "": ""}


def draw(blocks: Iterable[Block], stream: TextIO | None = None) -> str:
    """Fitted to the stream that it is for, by default standard output."""
    stream = stream or sys.stdout
    # Piped text is not wrapped, so that a row stays one line for grep.
    console = Console(file=stream, width=None if stream.isatty() else 100_000, highlight=False)
    previous: Block | None = None
    with console.capture() as captured:
        for block in abridged(blocks):
            if previous and not isinstance(previous, Heading):
                console.print()
            _draw(console, previous := block)
    return "".join(line.rstrip() + "\n" for line in captured.get().splitlines())


def _draw(console: Console, block: Block) -> None:
    match block:
        case Heading(text):
            console.print(Text(plain(text), "bold"))
        case Paragraph(text, verdict):
            console.print(Text(plain(text), f"bold {_STYLES[tone(verdict)]}" if verdict else ""))
        case Code(text):
            console.print(Text("\n".join(f"  {plain(line)}" for line in text.split("\n"))), soft_wrap=True)
        case Bullets(items):
            grid = rich_table.Table.grid(rich_table.Column(no_wrap=True), rich_table.Column(overflow="fold"))
            for item in items:
                grid.add_row("- ", Text(plain(item)))
            console.print(grid)
        case Table(header, rows):
            grid = rich_table.Table(box=None, pad_edge=False, header_style="dim")
            for name, numeric in zip(header, numeric_columns(block), strict=True):
                grid.add_column(Text(plain(name).upper()), justify="right" if numeric else "left", overflow="fold")
            for row in rows:
                grid.add_row(*(Text(plain(cell), _STYLES[tone(cell)]) for cell in row))
            console.print(grid)
