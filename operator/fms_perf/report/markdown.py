"""Blocks as GitHub Markdown, to paste into a pull request or a bug report."""

import re
from collections.abc import Iterable, Sequence

from fms_perf.report.blocks import Block, Bullets, Code, Heading, Paragraph, Table, abridged, numeric_columns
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
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            return "\n".join([f"{fence}text", *map(plain, text.split("\n")), fence])
        case Table(header, rows):
            rule = "|".join("---:" if numeric else ":---" for numeric in numeric_columns(block))
            return "\n".join([_row(header), f"|{rule}|", *map(_row, rows)])


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return _OPENS_A_LIST.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", plain(text)))
