"""The Benchmark's reference page, derived from the model."""

from collections.abc import Iterator
from typing import Any

from fms_perf.spec.benchmark import Spec
from fms_perf.spec.crd import Schema, inlined
from fms_perf.spec.status import Status

_INTRODUCTION = """\
# The Benchmark

One document serves `fms-perf run -f`, `fms-perf render -f` and `oc apply -f`. Flags are shorthand for its fields, and
`--set path=value` sets any of them. `manifests/examples/` holds worked examples.

```yaml
apiVersion: fms-perf.dev/v1alpha1
kind: Benchmark
metadata: {name: pinned-transformers}
spec:
  variants:
    - {name: release, image: "quay.io/modh/fms-hf-tuning:release"}
    - {name: pinned, image: "quay.io/modh/fms-hf-tuning:release", packages: [transformers==4.40.2]}
  workload:
    model: bigcode/gpt_bigcode-santacoder
    dataset: {source: alpaca, replication: 0.1}
  decision: {threshold: 5%}
```

Write shares as `5%` and durations as `90s`, `30m` or `1h30m`. On a cluster a spec cannot be changed once it is applied,
every variant needs an image, and the [operator](operator.md) limits what `podTemplate` and `cluster` may name. Only the
operator writes `status`.

This page is generated from the model by `python -m fms_perf.controller.generate`.
"""


def page() -> str:
    defaults = Spec.model_validate({"variants": [{"name": "any"}]}).model_dump(mode="json", exclude={"variants"})
    sections = [*_sections("spec", inlined(Spec), defaults), *_sections("status", inlined(Status), {})]
    return "\n".join([_INTRODUCTION, *sections])


def _sections(path: str, schema: Schema, defaults: dict[str, Any]) -> Iterator[str]:
    lines = [f"## `{path}`", "", "| Field | Type (default) | Meaning |", "|---|---|---|"]
    for name, field in schema["properties"].items():
        default = "required" if name in schema.get("required", ()) else _shown(defaults.get(name, field.get("default")))
        cells = f"`{name}`", _kind(field) + f" ({default})" * bool(default), field.get("description", "")
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    yield "\n".join(lines) + "\n"
    for name, field in schema["properties"].items():
        if "properties" in (part := field.get("items", field)):
            yield from _sections(f"{path}.{name}" + "[]" * ("items" in field), part, defaults.get(name) or {})


def _shown(default: Any) -> str:
    if isinstance(default, dict | list) or default in (None, ""):
        return ""
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"


def _kind(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        return f"{_kind(field['items'])} list"
    kind: str = field.get("type", "any")
    if kind == "object" and "properties" not in field:
        return "map"
    if "minimum" in field and "maximum" in field:
        return f"{kind}, {field['minimum']:,} to {field['maximum']:,}"
    return kind
