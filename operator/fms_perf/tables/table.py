"""A table by columns, and its cells as values."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from fms_perf.errors import UsageError
from fms_perf.tables import columns, numbers
from fms_perf.tables.numbers import Mark, Value

_Read = TypeVar("_Read")
_SAMPLE = 500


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
    _settings: dict[str, list[Value]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def metrics(self) -> list[str]:
        """The measured columns. One with such a name but no figure in it, like `fused_loss` or `time`, is not."""
        return [name for name in self.labels if columns.kind(name) and self._holds_figures(name)]

    def _holds_figures(self, name: str) -> bool:
        written = [cell for cell in self.cells[name][:_SAMPLE] if not numbers.is_nothing(cell)]
        return not written or name.startswith("train_") or any(is_figure(cell) for cell in written)

    def figures(self, name: str) -> list[float]:
        """A measured column, with NaN where there is no figure."""
        if self._mark == "." or (self._mark is None and self.delimiter != ";"):
            with suppress(ValueError):
                return [float(cell) if cell else math.nan for cell in self.cells[name]]
        return self._convert(name, numbers.quantity)

    def has_units(self, name: str) -> bool | None:
        """Whether the cells name their units. None if there are no figures."""
        sample = self.cells[name][:_SAMPLE]
        found = {numbers.has_unit(cell) and not cell.endswith("/s") for cell in sample if not numbers.is_nothing(cell)}
        return any(found) if found else None

    def settings(self, name: str) -> list[Value]:
        """A column's values for matching rows. One that the table lacks is empty."""
        if name not in self._settings:
            cells = self.cells.get(name, [""] * len(self))
            verbatim = name not in self.cells or columns.is_verbatim(name)
            self._settings[name] = list(cells) if verbatim else self._convert(name, numbers.setting)
        return self._settings[name]

    def spelled_like(self, other: "Table") -> "Table":
        """With names that differ from the other table's only in case or a final full stop spelt as it has them."""
        cells = dict(self.cells)
        for name in self.cells.keys() & other.cells.keys() - {*self.metrics}:
            ours, theirs = set(cells[name]), set(other.cells[name])
            known = {
                cell.casefold().rstrip("."): cell for cell in sorted(theirs, key=lambda cell: (cell not in ours, cell))
            }
            if fixes := {cell: known[key] for cell in ours - theirs if (key := cell.casefold().rstrip(".")) in known}:
                cells[name] = [fixes.get(cell, cell) for cell in cells[name]]
        return replace(self, cells=cells)

    @cached_property
    def _mark(self) -> Mark | None:
        """The decimal mark, if the measured columns show one and only one."""
        found = numbers.marks(cell for name in self.metrics for cell in self.cells[name][:_SAMPLE])
        return found.pop() if len(found) == 1 else None

    def _convert(self, name: str, convert: Callable[[str, Mark | None], _Read]) -> list[_Read]:
        cells = self.cells[name]
        values: dict[str, _Read] = {}
        own = numbers.marks(cells[:_SAMPLE])
        shown = own.pop() if len(own) == 1 else self._mark
        for cell in dict.fromkeys(cells):
            usual = self.delimiter == "," or (self.delimiter != ";" and "," not in cell)
            try:
                values[cell] = convert(cell, shown or ("." if usual else None))
            except ValueError as error:
                problem = (
                    "which could have a decimal mark or a thousands separator. Save it without thousands separators, "
                    "or with a fourth decimal"
                    if isinstance(error, numbers.Ambiguous)
                    else "which is not a number. Correct it, or leave it empty if the run gave no result"
                )
                where = f"{self.name}:{self.lines[cells.index(cell)]}"
                raise UsageError(f"{where}: {self.labels[name]} is {cell[:80]!r}, {problem}.") from None
        return [values[cell] for cell in cells]


def is_figure(cell: str) -> bool:
    try:
        return math.isfinite(numbers.quantity(cell, "."))
    except ValueError:
        return False


def of(records: Sequence[Mapping[str, Any]], name: str = "results") -> Table:
    """A table of our own results. None is an empty cell."""
    labels = {columns.canonical(label): label for record in records for label in record}
    rows = [{columns.canonical(label): value for label, value in record.items()} for record in records]
    cells: dict[str, Sequence[str]] = {
        column: ["" if row.get(column) is None else str(row[column]) for row in rows] for column in labels
    }
    return Table(name, labels, cells, range(2, len(records) + 2))
