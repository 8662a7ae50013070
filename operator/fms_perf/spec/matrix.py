"""The cells of a Benchmark's matrix."""

import copy
import itertools
from dataclasses import dataclass
from typing import Any

from fms_perf.spec.benchmark import Spec
from fms_perf.spec.files import assign


@dataclass(frozen=True)
class Cell:
    index: int
    key: dict[str, Any]
    spec: Spec
    """The spec with this cell's values applied, and no matrix."""
    left_out: str | None = None
    """The `require` rule that it does not meet."""
    invalid: str | None = None
    """Why it cannot work."""

    @property
    def runs(self) -> bool:
        return self.left_out is None and self.invalid is None


def expand(spec: Spec) -> list[Cell]:
    """Every cell, the last dimension varying fastest. A spec without a matrix has one."""
    base = spec.model_dump(mode="json", exclude_defaults=True, exclude={"matrix", "require"})
    cells = []
    for index, values in enumerate(itertools.product(*spec.matrix.values())):
        key = dict(zip(spec.matrix, values, strict=True))
        document = copy.deepcopy(base)
        for path, value in key.items():
            assign(document, path, value)
        cells.append(Cell(index, key, Spec.model_validate(document)))
    return cells
