"""A table by columns, and its cells as values."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fms_perf.errors import UsageError
from fms_perf.quantities import measures, names, numbers
from fms_perf.quantities.measures import Kind, Quantity, Unit
from fms_perf.quantities.numbers import Mark, Value
from fms_perf.tables import columns

_SAMPLE = 500
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d).*|\d\d?[-/.]\d\d?[-/.]\d{2,4}(?: .*)?")
_REFERENCE = re.compile(r"(?i)[(*]*(?:base(?:line)?|ref(?:erence)?)[.)*]*")
_NUMERIC = re.compile(r"(?![\da-f]*[a-df][\da-f]*$(?<=\w{7}))[-+~<>\u2248$ ]*[.,]?\d.*")


@dataclass(frozen=True)
class Table:
    name: str
    labels: dict[str, str]
    """Each column's heading as it was written, by canonical name."""
    cells: dict[str, Sequence[str]]
    lines: Sequence[int]
    """Where in the file each row is."""
    delimiter: str = ","
    passed_over: Sequence[int] = ()
    """Lines among the rows that are not rows, such as remarks and totals."""
    units: Mapping[str, str] = field(default_factory=dict)
    """From a row of units under the header."""
    title: str = ""
    """The Markdown heading above it."""
    _settings: dict[str, list[Value]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def own_keys(self) -> list[str]:
        """If we wrote the table, the columns that say which cell of a matrix a row is."""
        return columns.own_keys(list(self.labels.values()))

    @cached_property
    def metrics(self) -> dict[str, Kind]:
        """The measured columns, and what each measures."""
        return {name: kind for name in self.labels if name not in self.own_keys and (kind := self._kind(name))}

    def _kind(self, name: str) -> Kind | None:
        named, unit, written = columns.kind(self._heading(name)), self.unit(name), self._written(name)
        if self.is_derived(name):
            return None
        if unit and unit.work and (named or not columns.is_incidental(name)):
            return names.kind_of(unit)
        if not named or self.holds_timestamps(name):
            return None
        # A column such as `fused_loss` or `time` may hold switches or words.
        holds_figures = not written or name.startswith("train_") or any(map(looks_numeric, written))
        return (names.kind_of(unit) or named) if holds_figures else None

    def is_derived(self, name: str) -> bool:
        """Whether a column sets one row's figures against another's, as in `% faster` or in `base, +24, -3`."""
        written = self._written(name)
        figures = [cell for cell in written if looks_numeric(cell)]
        if not (figures or all(map(_REFERENCE.fullmatch, written))):
            return False
        is_relative = any(cell[0] == "+" for cell in figures) or any(map(_REFERENCE.fullmatch, written))
        return columns.is_comparison(self.labels[name]) or (is_relative and bool(columns.kind(self._heading(name))))

    def _heading(self, name: str) -> str:
        return f"{self.labels[name]} ({self.units[name]})" if self.units.get(name) else self.labels[name]

    def _written(self, name: str) -> list[str]:
        return [cell for cell in dict.fromkeys(self.cells[name][:_SAMPLE]) if not numbers.is_nothing(cell)]

    def holds_timestamps(self, name: str) -> bool:
        heading, written = names.read(self._heading(name)), self._written(name)
        is_clock = (heading.kind == "time" and not heading.unit) or "timestamp" in name
        return bool(written) and all(_DATE.fullmatch(cell) or (is_clock and _is_timestamp(cell)) for cell in written)

    def unit(self, name: str) -> Unit | None:
        """The heading's, or else the base unit of the cells'. None if neither names one."""
        heading = names.read(self._heading(name))
        if heading.unit and heading.unit.kind != "count":
            return heading.unit
        for cell in self._written(name):
            if not cell[-1].isdigit() or ":" in cell:
                with suppress(ValueError):
                    if (own := measures.read(cell, ".", heading.kind).unit) and own.kind != "count":
                        return own.base
        return None

    def figures(self, name: str, unit: Unit | None = None) -> list[float]:
        """A measured column, with NaN where there is no figure. In its own unit, unless another is asked for."""
        heading, own = names.read(self._heading(name)), self.unit(name)
        unit = unit or own
        plain = heading.unit or (own if own and own.kind in ("rate", "time") else None)
        if plain in (None, unit) and (self._mark == "." or (self._mark is None and self.delimiter != ";")):
            with suppress(ValueError):
                return [float(cell) if cell else math.nan for cell in self.cells[name]]
        unclear = not heading.unit and own and (own.kind != "rate" and not any(":" in c for c in self._written(name)))

        def convert(cell: str, mark: Mark | None) -> float:
            value, written = measures.read(cell, mark, heading.kind)
            if written and written.kind == "count":
                value, written = value * written.scale, None
            if unclear and not written and value > 0:
                raise _NoUnit
            return Quantity(value, written or plain).to(unit)

        return self._convert(name, convert)

    def settings(self, name: str) -> list[Value]:
        """A column's values for matching rows. One that the table lacks is empty."""
        if name not in self._settings:
            cells = self.cells.get(name, [""] * len(self))
            verbatim = name not in self.cells or columns.is_verbatim(name)
            values: list[Value] = list(cells) if verbatim else self._convert(name, numbers.setting)
            merges_cells = name in self.own_keys and len(set(values)) < len(set(cells))  # as of 1.1 and 1.10
            self._settings[name] = list(cells) if merges_cells else values
        return self._settings[name]

    def spelled_like(self, other: Table) -> Table:
        """With names that differ from the other table's only in case or a final full stop spelt as it has them."""
        cells = dict(self.cells)
        for name in self.cells.keys() & other.cells.keys() - {*self.metrics, *self.own_keys}:
            ours, theirs = set(cells[name]), set(other.cells[name])
            known = {
                cell.casefold().rstrip("."): cell for cell in sorted(theirs, key=lambda cell: (cell not in ours, cell))
            }
            if fixes := {cell: known[key] for cell in ours - theirs if (key := cell.casefold().rstrip(".")) in known}:
                cells[name] = [fixes.get(cell, cell) for cell in cells[name]]
        same = self._same_speed(other)
        return replace(
            self,
            cells={same.get(name, name): column for name, column in cells.items()},
            labels={same.get(name, name): label for name, label in self.labels.items()},
            units={same.get(name, name): unit for name, unit in self.units.items()},
        )

    def _same_speed(self, other: Table) -> dict[str, str]:
        """The other table's name for a speed that each names in its own way, as `Throughput (tok/s)` and `tokens/s`."""
        ours, theirs = (
            [(name, unit) for name in one.metrics if name not in two.labels and (unit := one.unit(name)) and unit.work]
            for one, two in ((self, other), (other, self))
        )
        if len(ours) != 1 or len(theirs) != 1 or ("eval" in ours[0][0]) != ("eval" in theirs[0][0]):
            return {}
        return {ours[0][0]: theirs[0][0]} if ours[0][1].converts_to(theirs[0][1]) else {}

    @cached_property
    def _mark(self) -> Mark | None:
        """The decimal mark, if the measured columns show one and only one."""
        shown = numbers.marks(cell for name in self.metrics for cell in self.cells[name][:_SAMPLE])
        return shown.pop() if len(shown) == 1 else None

    def _convert[Read](self, name: str, convert: Callable[[str, Mark | None], Read]) -> list[Read]:
        cells = self.cells[name]
        values: dict[str, Read] = {}
        own = numbers.marks(cells[:_SAMPLE])
        shown = own.pop() if len(own) == 1 else self._mark
        for cell in dict.fromkeys(cells):
            usual = self.delimiter == "," or (self.delimiter != ";" and "," not in cell)
            try:
                values[cell] = convert(cell, shown or ("." if usual else None))
            except ValueError as error:
                where = f"{self.name}:{self.lines[cells.index(cell)]}"
                raise UsageError(f"{where}: {self.labels[name]} is {cell[:80]!r}, {_problem(error)}.") from None
        return [values[cell] for cell in cells]


class _NoUnit(ValueError):
    """A plain number among times or sizes that name their units."""


def _problem(error: ValueError) -> str:
    if isinstance(error, numbers.Ambiguous):
        return (
            "which could have a decimal mark or a thousands separator. Save it without thousands separators, "
            "or with a fourth decimal"
        )
    if isinstance(error, _NoUnit):
        return "without the unit that other cells have. Add it"
    return (
        "which is not a number in this column's kind of unit. Correct it, or leave it empty if the run gave no result"
    )


def looks_numeric(cell: str) -> bool:
    """Whether it starts like a number, understood or not. Dates and commit hashes do not count."""
    return bool(_NUMERIC.fullmatch(cell[:200])) and not _DATE.fullmatch(cell[:200])


def as_figure(cell: str) -> Quantity | None:
    try:
        quantity = measures.read(cell)
    except ValueError:
        return None
    return quantity if math.isfinite(quantity.value) else None


def _is_timestamp(cell: str) -> bool:
    return bool((figure := as_figure(cell)) and not figure.unit and measures.is_timestamp(figure.value))


def of(records: Sequence[Mapping[str, Any]], name: str = "results") -> Table:
    """A table of our own results. None is an empty cell."""
    header = header_of(records)
    labels = dict(zip(columns.distinct(header), header, strict=True))
    cells: dict[str, Sequence[str]] = {
        column: ["" if record.get(label) is None else str(record[label]) for record in records]
        for column, label in labels.items()
    }
    return Table(name, labels, cells, range(2, len(records) + 2))


def header_of(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """All their names. What stands before `variant` in any record does so here, and so reads back as a key."""
    shapes = list(dict.fromkeys(map(tuple, records)))
    keys = [name for shape in shapes if "variant" in shape for name in shape[: shape.index("variant")]]
    return list(dict.fromkeys([*keys, *(name for shape in shapes for name in shape)]))
