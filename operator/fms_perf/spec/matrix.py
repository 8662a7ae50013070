"""The cells of a Benchmark's matrix.

A dimension is a path to a field with a list of values, or a label with a list of named groups of settings:
`{name: ep2, set: {args.fast_moe: [2]}}`. A group may bring a `matrix` of its own, or a reason to `skip` it.
"""

import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, TypeAdapter, ValidationError

from fms_perf.errors import UsageError
from fms_perf.spec import rules
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.fields import Model, Text
from fms_perf.spec.files import describe
from fms_perf.spec.paths import EFFECTIVE_BATCH, field_path, is_named, with_value

MAX_CELLS = 50_000
MAX_VALUES = 5_000_000
"""Cells times the values that each must hold and check: its variants, arguments and settings."""
_SAME_IN_EVERY_CELL = {"backend", "bisect", "matrix", "require", "sweep"}


@dataclass(frozen=True)
class Cell:
    index: int
    key: dict[str, Any]
    spec: Spec
    """The spec with this cell's values applied, and no matrix. Without them, if they are not valid."""
    left_out: str | None = None
    """The `require` rule that it does not meet, or its group's reason to skip it."""
    invalid: str | None = None
    """Why it cannot work."""

    @property
    def runs(self) -> bool:
        return self.left_out is None and self.invalid is None

    @property
    def reason(self) -> str | None:
        return "; also invalid: ".join(filter(None, (self.left_out, self.invalid))) or None

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={shown(value)}" for name, value in self.key.items())


def shown(value: Any) -> str:
    """A value of a matrix, as a user would write it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


class _Group(Model):
    name: Text
    set: dict[str, Any] = Field({})
    matrix: dict[str, list[Any]] = Field({})
    skip: Text | None = None


@dataclass(frozen=True)
class _Choice:
    """One value from each of some dimensions."""

    key: dict[str, Any]
    settings: dict[str, Any]
    skip: str | None = None


@dataclass
class _Dimensions:
    """Reads a matrix, and remembers what it varies."""

    labels: set[str] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)
    values: int = 0

    def choices(self, matrix: Mapping[str, list[Any]]) -> list[_Choice]:
        for keys, count in Counter(field_path(name) for name in matrix).items():
            if count > 1:
                raise UsageError(f"The matrix varies {'.'.join(keys)} twice; keep one list.")
        dimensions = [self._dimension(name, values) for name, values in matrix.items()]
        if (count := math.prod(map(len, dimensions))) > MAX_CELLS:
            size = f"{count:,}" if count < 10**15 else "far too many"
            raise UsageError(f"The matrix has {size} cells, and the limit is {MAX_CELLS:,}. Split it, or vary less.")
        self.hold(count * sum(1 + max(len(choice.settings) for choice in choices) for choices in dimensions))
        return [
            _Choice(
                {name: value for part in parts for name, value in part.key.items()},
                {path: value for part in parts for path, value in part.settings.items()},
                next((part.skip for part in parts if part.skip), None),
            )
            for parts in itertools.product(*dimensions)
        ]

    def _dimension(self, name: str, values: list[Any]) -> list[_Choice]:
        if not values:
            raise UsageError(f"matrix.{name} has no values, so nothing would run.")
        named = all(map(is_named, values)) and any(len(value) > 1 for value in values)
        for text, count in Counter(shown(value["name"] if named else value) for value in values).items():
            if count > 1:
                raise UsageError(f"matrix.{name} lists {text:.80} twice. Repeats come from `decision`, not the matrix.")
        if not named:
            path = self._path(name)
            return [_Choice({name: value}, {path: value}) for value in values]
        self.labels.add(name)
        try:
            groups = TypeAdapter(list[_Group]).validate_python(values)
        except ValidationError as error:
            raise UsageError(f"matrix.{name}.{describe(error)}") from None
        choices = []
        for group in groups:
            settings = {self._path(path): value for path, value in group.set.items()}
            inner = self.choices(group.matrix)
            self.hold(len(inner) * len(settings))
            choices += [_Choice({name: group.name} | c.key, settings | c.settings, group.skip or c.skip) for c in inner]
        return choices

    def _path(self, path: str) -> str:
        keys = field_path(path)
        if keys[0] in _SAME_IN_EVERY_CELL:
            raise UsageError(f"The matrix cannot vary {path}: all cells share it. Write one Benchmark for each.")
        if keys == (EFFECTIVE_BATCH,):
            self.labels.add(path)
            self.paths.update(f"args.{name}" for name in rules.BATCH_ARGUMENTS)
            return EFFECTIVE_BATCH
        self.paths.add(path)
        return path

    def hold(self, values: int) -> None:
        self.values += values
        if self.values > MAX_VALUES:
            raise UsageError(f"The cells of the matrix hold over {MAX_VALUES:,} values in all. Split it, or vary less.")


def expand(spec: Spec, config_of: rules.ConfigOf | None = None) -> list[Cell]:
    """Every cell, the last dimension varying fastest. A spec without a matrix has one."""
    dimensions = _Dimensions()
    choices = dimensions.choices(spec.matrix)
    plain = spec.model_copy(update={"matrix": {}, "require": ()})
    requirements = rules.Requirements(spec.require, dimensions.labels, len(choices))
    requirements.check_names(dimensions.paths, plain)

    # What no dimension touches is handed over as it is: validated once, and shared by all cells.
    touched = {field_path(path)[0] for path in dimensions.paths}
    written = plain.model_dump(mode="json", exclude_defaults=True)
    kept = {info.alias: getattr(plain, name) for name, info in Spec.model_fields.items()}
    base = {name: value if name in touched else kept[name] for name, value in written.items()}
    dimensions.hold(len(choices) * _count(base))

    cells = []
    for index, choice in enumerate(choices):
        try:
            applied = _apply(base, choice.settings) if spec.matrix else plain
        except ValueError as error:
            cells.append(Cell(index, choice.key, plain, invalid=str(error)))
            continue
        invalid = None
        if EFFECTIVE_BATCH in choice.settings:
            try:
                args = applied.workload.args | rules.split_batch(applied, choice.settings[EFFECTIVE_BATCH])
                applied = applied.model_copy(update={"workload": applied.workload.model_copy(update={"args": args})})
            except ValueError as error:
                invalid = str(error)
        left_out = choice.skip or (None if invalid else requirements.unmet(applied, choice.key))
        invalid = invalid or rules.impossible(applied, None if left_out else config_of)
        cells.append(Cell(index, choice.key, applied, left_out, invalid))
    return cells


def _count(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return 1 + sum(map(_count, value.values() if isinstance(value, dict) else value))
    return 1


def _apply(document: dict[str, Any], settings: Mapping[str, Any]) -> Spec:
    """ValueError if the values are wrong for this cell; UsageError if a path is wrong for any."""
    for path, value in settings.items():
        if path != EFFECTIVE_BATCH:
            document = with_value(document, path, value)
    try:
        return Spec.model_validate(document)
    except ValidationError as error:
        for problem in error.errors():
            if problem["type"] == "extra_forbidden":
                raise UsageError(f"The matrix sets {describe(error)}.") from None
            where = tuple(map(str, problem["loc"]))
            for path in settings:
                keys = field_path(path)
                if problem["type"] != "value_error" and len(where) < len(keys) and keys[: len(where)] == where:
                    raise UsageError(f"{path} is not a field of this Benchmark.") from None
        raise ValueError(describe(error)) from None
