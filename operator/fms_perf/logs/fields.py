"""The names and values on a line or in a record, however a trainer separates them.

Lines that differ only in their digits have their values in the same places, so each shape is taken apart once.
"""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from fms_perf.quantities import measures, names
from fms_perf.quantities.measures import Unit
from fms_perf.quantities.names import Name

LONGEST = 4000
_DIGITS = str.maketrans("023456789", "1" * 9)
_DATE = re.compile(r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d[-/]\d\d(?:[-/]\d{4})?|[IWE]\d{4})[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?Z?")
_VALUE = re.compile(
    r"(?<![\w.])(?:(?P<span>(?:\d+ days?, )?\d+(?::\d\d){1,2}(?:\.\d+)?|(?:\d+[dhm] ?){1,3}[\d.]+[ms]\b)"
    r"|(?P<number>-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?)"
    r"(?: ?(?:/|of) *(?P<total>\d+)(?:\.\d+)?)?"
    r"|(?P<word>-?(?i:nan|inf))\b(?! iter))"
)
# What follows a value is its unit, unless a value of its own follows in turn.
_UNITS = (
    re.compile(r" ?([kKM]? ?[A-Za-z]++(?:/[A-Za-z]++| per [a-z]++){1,2})(?![\w/]| ?[:=(]| +\d)"),
    re.compile(r" ?([A-Za-z]++|%)(?![\w/]| ?[:=]| +\d)"),
)
_QUOTED_NAME = re.compile(r"""['"]([^'"]*)['"]: *(?:[\w.]+\(\[?)?['"]?$""")
_BEFORE_NAME = re.compile(r".*(?:[|,;:\t\n{]| - |\] )", re.DOTALL)


class Field(NamedTuple):
    label: str
    """The name as it is written, with 1 for each digit."""
    name: Name
    place: slice
    unit: Unit | None
    """The value's own, or else the name's."""
    scale: float
    total: slice | None
    """Where the 100 of `20/100` is."""

    def value(self, record: str) -> float:
        """In base units."""
        text = record[self.place]
        try:
            return float(text) * self.scale
        except ValueError:
            try:
                return measures.read(text).value * self.scale
            except ValueError:
                return math.nan

    def resolution(self, record: str) -> float:
        """The worth of its last digit."""
        digits, _, exponent = record[self.place].lower().partition("e")
        return self.scale * 10.0 ** (max(-99, min(99, int(exponent or 0))) - len(digits.partition(".")[2].rstrip("s")))


def shape(record: str) -> str:
    return record.translate(_DIGITS)


@lru_cache(maxsize=1024)
def of(shape: str) -> tuple[Field, ...]:
    text = _DATE.sub(lambda date: "|" * len(date[0]), shape[:LONGEST])
    fields, end = [], 0
    while value := _VALUE.search(text, end):
        label = _label(text[end : value.start()])
        name, end = names.read(label), value.end()
        own = Unit("time") if value["span"] else None
        for pattern in () if own else _UNITS:
            if (written := pattern.match(text, end)) and (own := measures.unit(written[1], name.kind)):
                end = written.end()
                break
        unit = own if own and own.kind != "count" else name.unit
        scale = (unit.scale if unit else 1) * (own.scale if own and own.kind == "count" else 1)
        place = slice(*value.span("number" if value["number"] else 0))
        total = slice(*value.span("total")) if value["total"] else None
        fields.append(Field(label, name._replace(kind=names.kind_of(unit) or name.kind), place, unit, scale, total))
    return tuple(fields)


def _label(between: str) -> str:
    """The name at the end of the text between two values."""
    between = between[-200:]
    if quoted := _QUOTED_NAME.search(between):
        return quoted[1]
    between = re.sub(r"(?:tensor|np\.\w+)\($", "", between).rstrip(" :=[(~")
    return _BEFORE_NAME.sub("", between, count=1).lstrip(" /)]").rstrip()
