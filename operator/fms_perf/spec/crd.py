"""The Benchmark's CustomResourceDefinition, derived from the model that also reads files and flags."""

from typing import Any

from fms_perf.spec.benchmark import Spec
from fms_perf.spec.fields import Model
from fms_perf.spec.status import Status

GROUP = "fms-perf.dev"
VERSION = "v1alpha1"
PLURAL = "benchmarks"

Schema = dict[str, Any]

_FREE_FORM = "x-kubernetes-preserve-unknown-fields"
# A structural schema allows few keywords. Defaults stay in the model, so that a stored spec is what its author wrote.
_KEYWORDS = {
    *("type", "description", "enum", "pattern", "required", "minimum", "maximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_HAS_COMMAND = "has(self.command) && size(self.command) > 0"
_FROZEN = "a Benchmark is one measurement and cannot be changed; delete it, or apply it under another name"
_RULES: dict[str, list[tuple[str, str]]] = {
    "": [
        ("self == oldSelf", _FROZEN),
        ("!(has(self.sweep) && has(self.bisect))", "a Benchmark is a sweep or a bisection, not both"),
    ],
    "backend": [("self != 'local'", "the operator does not run the local backend; use `fms-perf run -f` for that")],
    # Lists that are keyed by name are equal in any order, but the first variant is the baseline.
    "variants": [("self.map(v, v.name) == oldSelf.map(v, v.name)", _FROZEN)],
    "variants.python": [("false", "a variant on a cluster has an image, not a python")],
    "workload": [
        (
            f"!has(self.trainer) || (self.trainer == 'command') == ({_HAS_COMMAND})",
            "workload.command and `trainer: command` go together",
        ),
        (
            "!has(self.skipTrainIterationRange) || size(self.skipTrainIterationRange) == 0"
            " || (has(self.trainer) && self.trainer == 'builtin')",
            "skipTrainIterationRange needs `trainer: builtin`",
        ),
    ],
}
_COLUMNS = [
    {"name": "State", "type": "string", "jsonPath": ".status.state"},
    {"name": "Verdict", "type": "string", "jsonPath": ".status.verdict"},
    {"name": "Change", "type": "string", "jsonPath": ".status.change"},
    {"name": "Trials", "type": "integer", "jsonPath": ".status.trials"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Baseline", "type": "string", "jsonPath": ".spec.variants[0].image", "priority": 1},
    {"name": "Candidate", "type": "string", "jsonPath": ".spec.variants[-1].image", "priority": 1},
    {"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1},
]


def inlined(model: type[Model]) -> Schema:
    """The model's JSON schema with references resolved, and optional fields as their plain type."""
    root = model.model_json_schema()

    def resolve(node: Schema) -> Schema:
        if "$ref" in node:
            node = root["$defs"][node["$ref"].rpartition("/")[2]] | node
        if len(choices := [choice for choice in node.get("anyOf", ()) if choice.get("type") != "null"]) == 1:
            node = resolve(choices[0]) | node
        node = {key: value for key, value in node.items() if key not in ("$ref", "$defs", "anyOf")}
        if "description" in node:
            node["description"] = " ".join(node["description"].split())
        if "properties" in node:
            node["properties"] = {name: resolve(field) for name, field in node["properties"].items()}
        for values in node.pop("patternProperties", {}).values():
            node["additionalProperties"] = values
        return node | {
            key: resolve(node[key]) for key in ("items", "additionalProperties") if isinstance(node.get(key), dict)
        }

    return resolve(root)


def _structural(node: Schema) -> Schema:
    schema = {key: value for key, value in node.items() if key in _KEYWORDS}
    if "const" in node:
        schema["enum"] = [node["const"]]
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if exclusive in node:
            schema |= {bound: node[exclusive], exclusive: True}
    if "properties" in node:
        schema["properties"] = {name: _structural(field) for name, field in node["properties"].items()}
    elif "items" in node:
        schema["items"] = _structural(node["items"])
    elif isinstance(node.get("additionalProperties"), dict):
        schema["additionalProperties"] = _structural(node["additionalProperties"])
    if node.get("type", "object") == "object" and "additionalProperties" not in schema:
        # Also where the fields are known: `oc apply` lets the server drop a misspelt one without a word, and the
        # Benchmark would run with the default. Kept, it is refused by `policy`, or else by the operator.
        schema[_FREE_FORM] = True
    return schema


def _keyed(schema: Schema, key: str) -> None:
    schema |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


def _spec_schema() -> Schema:
    spec: Schema = _structural(inlined(Spec)) | {"description": "What to measure."}
    variants = spec["properties"]["variants"]
    variants["items"]["required"].append("image")
    _keyed(variants, "name")
    for path, rules in _RULES.items():
        node = spec
        for name in filter(None, path.split(".")):
            node = node.get("items", node)["properties"][name]
        node["x-kubernetes-validations"] = [{"rule": rule, "message": message} for rule, message in rules]
    return spec


def _metadata() -> dict[str, Any]:
    # Uninstalling the chart must not delete every Benchmark in the cluster.
    return {"name": f"{PLURAL}.{GROUP}", "annotations": {"helm.sh/resource-policy": "keep"}}


def definition() -> dict[str, Any]:
    status: Schema = _structural(inlined(Status)) | {"description": "What the operator has found."}
    _keyed(status["properties"]["conditions"], "type")
    schema = {
        "type": "object",
        "description": "A Benchmark compares the speed and memory of fine-tuning images.",
        "required": ["spec"],
        "properties": {"spec": _spec_schema(), "status": status},
    }
    names = {"kind": "Benchmark", "plural": PLURAL, "singular": "benchmark"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": _metadata(),
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": names | {"shortNames": ["bench"], "categories": ["fms-perf"]},
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": _COLUMNS,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def policy() -> list[dict[str, Any]]:
    """An admission policy, with its binding, that refuses unknown fields by name."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": _metadata()}
    rule = {"apiGroups": [GROUP], "apiVersions": [VERSION], "resources": [PLURAL], "operations": ["CREATE"]}
    check = {
        "matchConstraints": {"resourceRules": [rule]},
        "variables": [{"name": "unknown", "expression": _unknown("object.spec", "spec", inlined(Spec))}],
        "validations": [
            {"expression": "variables.unknown == ''", "messageExpression": "'unknown field:' + variables.unknown"}
        ],
    }
    binding = {"policyName": _metadata()["name"], "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": check},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def _unknown(value: str, path: str, schema: Schema) -> str:
    """A CEL expression for the paths of the fields that the schema lacks, each after a space."""
    if "items" in schema:
        return f"{value}.map(item, {_unknown('item', path + '[]', schema['items'])}).join()"
    parts = [f"{value}.filter(key, !(key in {list(schema['properties'])})).map(key, ' {path}.' + key).join()"]
    for name, field in schema["properties"].items():
        if "properties" in field.get("items", field):
            parts.append(f"(has({value}.{name}) ? {_unknown(f'{value}.{name}', f'{path}.{name}', field)} : '')")
    return " + ".join(parts)
