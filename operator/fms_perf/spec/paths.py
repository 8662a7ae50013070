"""Paths to the fields of a spec, as `--set`, the matrix and its rules write them."""

import functools
from collections.abc import Sequence
from typing import Any

from pydantic.alias_generators import to_camel, to_snake

from fms_perf.errors import UsageError
from fms_perf.spec.workload import Workload
from fms_perf.spec.yaml_values import FREE_FORM

EFFECTIVE_BATCH = "effectiveBatch"
"""The one dimension of a matrix that is no field: samples an optimizer step, over all GPUs."""


@functools.lru_cache(maxsize=4096)
def field_path(path: str) -> tuple[str, ...]:
    """The keys below `spec` that a path means."""
    keys = path.removeprefix("spec.").split(".")
    workload_fields = {field.alias for field in Workload.model_fields.values()}
    keys = ["workload", *keys] if to_camel(keys[0]) in workload_fields else keys
    free = next((i + 1 for i, key in enumerate(keys) if to_camel(key) in {*FREE_FORM, "env", "matrix"}), len(keys))
    rest = [".".join(keys[free:])] if keys[0] == "matrix" and keys[free:] else keys[free:]
    return (*(key if key.isdigit() else to_camel(key) for key in keys[:free]), *rest)


def replaced(node: Any, keys: Sequence[str], value: Any) -> Any:
    """A copy of a document with one value set, sharing all that it did not touch. A number indexes a list."""
    if not keys:
        return value
    if isinstance(node, list | tuple):
        items, index = list(node), int(keys[0])
        items[index] = replaced(items[index], keys[1:], value)
        return items
    if node is None:
        node = {}
    return {**node, keys[0]: replaced(node.get(keys[0]), keys[1:], value)}


def with_value(spec: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    try:
        changed: dict[str, Any] = replaced(spec, field_path(path), value)
    except AttributeError, IndexError, TypeError, ValueError:
        raise UsageError(f"{path} is not a field of this Benchmark.") from None
    return changed


def is_named(value: Any) -> bool:
    """Whether a value of a matrix is a named group of settings."""
    return isinstance(value, dict) and "name" in value and value.keys() <= {"name", "set", "matrix", "skip"}


def assign(spec: dict[str, Any], path: str, value: Any) -> None:
    """Sets one field of a spec document, over whatever the document said about it, in its matrix too."""
    keys = field_path(path)
    node: Any = spec
    for key in keys:  # a file may spell maxRuns as max_runs
        if isinstance(node, dict) and to_snake(key) in node and key not in node:
            node[key] = node.pop(to_snake(key))
        node = node.get(key) if isinstance(node, dict) else None
        if key in FREE_FORM or key in ("env", "matrix"):
            break
    is_dimension = keys[0] == "matrix" and len(keys) == 2
    if is_dimension and not isinstance(value, list):
        value = [value]
    varied = _override(spec.get("matrix"), *((field_path(keys[1]), value) if is_dimension else (keys, [value])))
    if not (varied and (is_dimension or keys == (EFFECTIVE_BATCH,))):
        spec.update(with_value(spec, path, value))


def _override(matrix: Any, keys: tuple[str, ...], values: list[Any]) -> bool:
    """Gives these values to every dimension that varies a field, and says whether there was one."""
    varied = False
    for name, old in matrix.items() if isinstance(matrix, dict) else ():
        if field_path(name) == keys:
            matrix[name], varied = values, True
            continue
        for group in filter(is_named, old if isinstance(old, list) else ()):
            if isinstance(group.get("set"), dict):
                group["set"] = {path: value for path, value in group["set"].items() if field_path(path) != keys}
            varied |= _override(group.get("matrix"), keys, values)
    return varied
