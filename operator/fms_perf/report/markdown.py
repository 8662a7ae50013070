"""Blocks as GitHub Markdown, to paste into a pull request or a bug report."""

import re
from collections.abc import Iterable, Sequence

from fms_perf.report.blocks import (
    Block,
    Bullets,
    Code,
    Heading,
    Paragraph,
    Table,
    abridged,
    numeric_columns,
    split_source,
)
from fms_perf.report.text import plain

# An underscore inside a word starts no emphasis, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_A_LIST = re.compile(r"^(\d*)([-+.)] )")


def draw(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_draw, abridged(blocks))) + "\n"


def _draw(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {_escaped(text)}"
        case Paragraph(text, verdict):
            return f"**{_escaped(text).strip()}**" if verdict else _escaped(text)
        case Bullets(items):
            return "\n".join(f"- {_escaped(item)}" for item in items)
        case Code(text):
            fence = _fence(text, 3)
            return "\n".join([f"{fence}text", *map(plain, text.split("\n")), fence])
        case Table(header, rows):
            return _table(
                [[_escaped(cell, in_cell=True) for cell in row] for row in (header, *rows)], numeric_columns(block)
            )


def _table(rows: Sequence[Sequence[str]], numeric: Sequence[bool]) -> str:
    """Padded, so that it reads well as text too."""
    widths = [min(100, max(3, *map(len, column))) for column in zip(*rows, strict=True)]
    columns = list(zip(widths, numeric, strict=True))
    lines = [
        [cell.rjust(width) if right else cell.ljust(width) for cell, (width, right) in zip(row, columns, strict=True)]
        for row in rows
    ]
    lines.insert(1, [":".rjust(width, "-") if right else ":".ljust(width, "-") for width, right in columns])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _fence(code: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])


def _escaped(text: str, *, in_cell: bool = False) -> str:
    prose, source = map(plain, split_source(text))
    if in_cell and "|" in source:  # renderers disagree on how to escape that within code
        prose, source = prose + source, ""
    code = f"{_fence(source, 1)} {source} {_fence(source, 1)}" if "`" in source else source and f"`{source}`"
    return _OPENS_A_LIST.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", prose)) + code
