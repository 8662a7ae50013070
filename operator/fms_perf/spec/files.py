"""Benchmarks from YAML files and `--set`, with errors that name the field."""

import difflib
import re
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from fms_perf.errors import UsageError
from fms_perf.spec.benchmark import Benchmark, Spec
from fms_perf.spec.workload import Workload

# Fields that hold text, whatever it looks like: a tag may be 1.10, 0123456 or 12e3456.
_TEXT_FIELDS = {"name", "image", "python", "model", "source", "command", "packages", "env", "queue", "repository"}
_FREE_FORM = {"args", "modelConfig", "podTemplate", "arguments"}


class _Loader(yaml.SafeLoader):
    pass


# PyYAML reads 5e-5 as text, unlike kubectl and everyone who writes a learning rate.
_Loader.add_implicit_resolver(  # type: ignore[no-untyped-call]
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def _keep_text(node: yaml.Node, path: tuple[str, ...]) -> None:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _keep_text(value, (*path, *str(key.value).split(".")))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_text(item, path)
    elif _TEXT_FIELDS.intersection(path) and not _FREE_FORM.intersection(path) and not node.tag.endswith(":null"):
        node.tag = "tag:yaml.org,2002:str"


def parse_yaml(text: str | bytes, source: str, path: tuple[str, ...] = ()) -> Any:
    """One YAML value. `path` says where in a Benchmark it belongs."""
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        if node is None:
            return None
        _keep_text(node, path)
        return loader.construct_document(node)  # type: ignore[no-untyped-call]
    except yaml.YAMLError as error:
        raise UsageError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def read_document(data: bytes, source: str) -> dict[str, Any]:
    """The Benchmark document in a file."""
    document = parse_yaml(data, source)
    if not isinstance(document, dict):
        raise UsageError(f"{source} does not hold a Benchmark: expected a mapping with a `spec`.")
    return document


def field_path(path: str) -> list[str]:
    """The keys below `spec` that a `--set` or matrix path means."""
    keys = path.removeprefix("spec.").split(".")
    workload_fields = {field.alias for field in Workload.model_fields.values()}
    keys = ["workload", *keys] if to_camel(keys[0]) in workload_fields else keys
    free = next((i + 1 for i, key in enumerate(keys) if to_camel(key) in {*_FREE_FORM, "env", "matrix"}), len(keys))
    rest = [".".join(keys[free:])] if keys[0] == "matrix" and keys[free:] else keys[free:]
    return [key if key.isdigit() else to_camel(key) for key in keys[:free]] + rest


def assign(spec: dict[str, Any], path: str, value: Any) -> None:
    """Sets one field of a spec document. A number in the path indexes a list."""
    *parents, last = field_path(path)
    node: Any = spec
    try:
        for key in parents:
            node = node[int(key)] if isinstance(node, list) else node.setdefault(key, {})
        node[int(last) if isinstance(node, list) else last] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise UsageError(f"{path} is not a field of this Benchmark.") from None


def validate(document: dict[str, Any], source: str = "") -> Benchmark:
    """The Benchmark in a document, or a UsageError that names each wrong field."""
    try:
        return Benchmark.model_validate({key: value for key, value in document.items() if key != "status"})
    except ValidationError as error:
        raise UsageError(f"{source}: " * bool(source) + describe(error)) from None


def describe(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "too_short" and problems:
            continue  # a list is short only because its items were refused
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(str(problem["loc"][-1]), _field_names(), n=1)
            problems.append(f"{where}: unknown field" + (f" (did you mean {close[0]}?)" if close else ""))
        elif problem["type"] in ("value_error", "missing"):
            problems.append(f"{where}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": "))
        else:
            problems.append(f"{where}: {problem['msg']}, but it is {problem['input']!r:.80}")
    return "; ".join(problems)


def _field_names() -> list[str]:
    schema = Spec.model_json_schema()
    return [name for model in (schema, *schema["$defs"].values()) for name in model.get("properties", {})]
