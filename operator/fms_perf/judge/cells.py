"""An account of every cell of a matrix."""

from collections.abc import Sequence
from typing import Any, Literal

from fms_perf.spec.matrix import Cell
from fms_perf.trial import Record, Trial


class CellResult(Record):
    key: dict[str, Any]
    variant: str
    status: Literal["ran", "out-of-memory", "invalid", "left-out", "failed", "not-run"]
    reason: str | None = None
    metrics: dict[str, float] = {}


def account(cells: Sequence[Cell], trials: Sequence[Trial]) -> list[CellResult]:
    """One entry for each cell and variant."""
    return []
