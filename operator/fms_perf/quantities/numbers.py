"""Numbers as spreadsheets and people write them. One that can be read in two ways is never guessed."""

import re
from collections.abc import Iterable
from typing import Literal

Mark = Literal[".", ","]
Value = int | float | bool | str

_NOTHING = re.compile(
    r"(?i)|[-\u2013\u2014?x\u274c]+|[-+]?(nan|inf)|#?n/?a|<na>|none|null|#[\w/]+[!?]|.*\b(oom|out.of.memory|fail(ed|ure)?"
    r"|error|crash(ed)?|timeout|timed.out|killed|skipped|dnf|missing)\b.*"
)
_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_LEADING = re.compile(r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN: dict[Mark, re.Pattern[str]] = {
    ".": re.compile(r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?|,\d+)(?:[eE][-+]?\d+)?"),
}


class Ambiguous(ValueError):
    """As in 1,234 with nothing to show whether the comma groups digits."""


def is_nothing(cell: str) -> bool:
    return bool(_NOTHING.fullmatch(cell))


def marks(cells: Iterable[str]) -> set[Mark]:
    """The decimal marks that some cell can only be read with."""
    shown: set[Mark] = set()
    for cell in cells:
        if ("." in cell or "," in cell) and ":" not in cell and (digits := _LEADING.match(_GROUPING.sub("", cell))):
            readings = [mark for mark, pattern in _WRITTEN.items() if pattern.fullmatch(digits[0])]
            shown.update(readings if len(readings) == 1 else ())
    return shown


def number(text: str, mark: Mark | None) -> float:
    text = _GROUPING.sub("", text).replace("\u2212", "-")
    readings = [each for each, pattern in _WRITTEN.items() if pattern.fullmatch(text)]
    if not readings:
        raise ValueError(text)
    if mark is None and _EITHER.fullmatch(text):
        raise Ambiguous(text)
    comma = (mark if mark in readings else readings[0]) == ","
    return float(text.replace(".", "").replace(",", ".") if comma else text.replace(",", ""))


def setting(cell: str, mark: Mark | None) -> Value:
    """A cell's value for matching rows: 16.0 is 16, 2e-5 is 0.00002 and TRUE is true."""
    if (word := cell.casefold()) in ("true", "false"):
        return word == "true"
    if word in ("nan", "<na>"):  # how pandas prints an empty cell
        return ""
    if cell.isdecimal():
        return int(cell) if len(cell) < 30 else cell
    try:
        value = number(cell, mark)
    except Ambiguous:
        raise
    except ValueError:
        return cell
    return cell if abs(value) >= 2**53 else int(value) if value.is_integer() else value
