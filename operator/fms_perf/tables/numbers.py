"""Numbers as spreadsheets and people write them. One that can be read in two ways is never guessed."""

import math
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
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN: dict[Mark, re.Pattern[str]] = {
    ".": re.compile(r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?|,\d+)(?:[eE][-+]?\d+)?"),
}
_CLOCK = re.compile(r"(?:(\d{1,5}) days?, )?(\d{1,6}):(\d\d):(\d\d(?:[.,]\d+)?)")
_QUANTITY = re.compile(r"(.*?\d) ?([A-Za-z%/]*)")
_UNITS: dict[str, float] = {"ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "%": 0.01, "b": 1}
_UNITS |= {
    f"{prefix}{binary}b": base**power
    for power, prefix in enumerate("kmgt", 1)
    for binary, base in (("", 1000), ("i", 1024))
}


class Ambiguous(ValueError):
    """As in 1,234 with nothing to show whether the comma groups digits."""


def is_nothing(cell: str) -> bool:
    return bool(_NOTHING.fullmatch(cell))


def has_unit(cell: str) -> bool:
    return ":" in cell or cell[-1:].isalpha()


def marks(cells: Iterable[str]) -> set[Mark]:
    """The decimal marks that some cell can only be read with."""
    found: set[Mark] = set()
    for cell in cells:
        if ("." in cell or "," in cell) and (parts := _QUANTITY.fullmatch(_GROUPING.sub("", cell))):
            readings = [mark for mark, pattern in _WRITTEN.items() if pattern.fullmatch(parts[1])]
            found.update(readings if len(readings) == 1 else ())
    return found


def number(text: str, mark: Mark | None) -> float:
    text = _GROUPING.sub("", text).replace("\u2212", "-")
    readings = [each for each, pattern in _WRITTEN.items() if pattern.fullmatch(text)]
    if not readings:
        raise ValueError(text)
    if mark is None and _EITHER.fullmatch(text):
        raise Ambiguous(text)
    comma = (mark if mark in readings else readings[0]) == ","
    return float(text.replace(".", "").replace(",", ".") if comma else text.replace(",", ""))


def quantity(cell: str, mark: Mark | None) -> float:
    """A measured value, in base units if it has a unit. NaN for a cell that says there is none."""
    if is_nothing(cell):
        return math.nan
    if clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    parts = _QUANTITY.fullmatch(cell.removesuffix("."))
    if not parts or (parts[2] and parts[2].lower() not in _UNITS and not parts[2].endswith("/s")):
        raise ValueError(cell)
    return number(parts[1], mark) * _UNITS.get(parts[2].lower(), 1)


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
