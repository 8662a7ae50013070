"""Benchmarks from YAML files and `--set`, with errors that name the field."""

import difflib
import logging
from typing import Any

from pydantic import ValidationError

from fms_perf.errors import UsageError
from fms_perf.redaction.given import Place
from fms_perf.spec import scenarios, yaml_values
from fms_perf.spec.benchmark import Benchmark, Spec
from fms_perf.spec.paths import assign, field_path

__all__ = ["assign", "describe", "field_path", "parse_yaml", "read_document", "validate"]

log = logging.getLogger(__name__)


def parse_yaml(text: str | bytes, source: str, path: tuple[str, ...] = ()) -> Any:
    """One YAML value. `path` says where in a Benchmark it belongs."""
    if path == ("require",) and isinstance(text, str) and not text.startswith("["):
        return [text]  # one rule, whose quotes and brackets are not YAML's
    values = yaml_values.documents(text, source, path)
    if len(values) > 1:
        raise UsageError(f"{source} holds {len(values)} YAML documents; expected one value.")
    return values[0] if values else None


def read_document(data: bytes, source: str) -> dict[str, Any]:
    """The Benchmark document in a file, which may hold other resources too, or fms-acceleration's scenarios."""
    documents = yaml_values.documents(data, source)
    if not documents:
        raise UsageError(f"{source} is empty; expected a Benchmark.")
    others = [item["kind"] for item in documents if _is_another_resource(item)]
    ours = [item for item in documents if not _is_another_resource(item)]
    if not ours:
        raise UsageError(f"{source} holds no Benchmark, only {', '.join(others)}.")
    if len(ours) > 1:
        raise UsageError(f"{source} holds {len(ours)} documents that could be the Benchmark. Give each its own file.")
    if others:
        log.warning("Only the Benchmark in %s is used; apply the rest yourself: %.200r", source, ", ".join(others))
    document = ours[0]
    if isinstance(document, dict) and "scenarios" in document and "spec" not in document:
        document, dropped = scenarios.convert(document, source)
        for setting in dropped:
            log.warning("Not carried over from %s: %s", source, setting)
    if not isinstance(document, dict) or "spec" not in document:
        raise UsageError(f"{source} does not hold a Benchmark: expected a mapping with a `spec`.")
    if not isinstance(document["spec"], dict):
        raise UsageError(
            f"{source}: `spec` must be a mapping, with its fields indented: it is {document['spec']!r:.80}."
        )
    return document


def _is_another_resource(document: Any) -> bool:
    kind = document.get("kind") if isinstance(document, dict) else None
    return isinstance(kind, str) and kind.lower() != "benchmark"


def validate(document: dict[str, Any], source: str = "") -> Benchmark:
    """The Benchmark in a document, or a UsageError that names each wrong field."""
    document = {key: value for key, value in document.items() if key != "status"}
    try:
        yaml_values.check(document)
        return Benchmark.model_validate(document)
    except UsageError as error:
        raise UsageError(f"{source}: " * bool(source) + str(error)) from None
    except ValidationError as error:
        raise UsageError(f"{source}: " * bool(source) + describe(error)) from None


def describe(error: ValidationError) -> str:
    problems: list[str] = []
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "too_short" and problems:
            continue  # a list is short only because its items were refused
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(str(problem["loc"][-1]), _field_names(), n=1)
            problems.append(f"{where}: unknown field" + (f" (did you mean {close[0]}?)" if close else ""))
        elif problem["type"] in ("value_error", "missing"):
            problems.append(f"{where}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": "))
        elif Place().below(where, {}).own:  # whose text may hold any secret
            problems.append(f"{where}: {problem['msg']}")
        else:
            problems.append(f"{where}: {problem['msg']}, but it is {problem['input']!r:.80}")
    return "; ".join(problems)


def _field_names() -> list[str]:
    schema = Spec.model_json_schema()
    return [name for model in (schema, *schema["$defs"].values()) for name in model.get("properties", {})]
