"""The types of the fields that are read from a job and its objects, so that an error can name the field."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from fms_perf.backends.kube.resources import Object
from fms_perf.errors import UsageError

Shape = dict[str, "Shape"] | list["Shape"] | tuple[str, Callable[[Any], bool]]
"""A mapping, a list, or a value's description and test. A key that ends in ! is required, and may hold wildcards."""

_TEXT: Shape = "text", lambda value: isinstance(value, str)
_SCALAR: Shape = "text or a number", lambda value: isinstance(value, str | int | float)
_COUNT: Shape = "a whole number", lambda value: str(value).isdecimal()
_NAMED: dict[str, Shape] = {"name!": _TEXT}
_METADATA: Shape = dict.fromkeys(("name", "generateName", "namespace"), _SCALAR) | {
    "labels": {"*": _SCALAR},
    "annotations": {"*": _SCALAR},
}
_AMOUNTS: Shape = dict.fromkeys(("*/gpu*", "*/mig-*", "*/gaudi*"), _COUNT) | {"*": _SCALAR}
_RESOURCES: Shape = {"limits": _AMOUNTS, "requests": _AMOUNTS, "claims": [_NAMED]}
_PROGRAM: dict[str, Shape] = {
    "image": _TEXT,
    "command": [_SCALAR],
    "args": [_SCALAR],
    "env": [_NAMED | {"value": _SCALAR, "valueFrom": {"configMapKeyRef": _NAMED | {"key!": _TEXT}}}],
}
_CONTAINER: Shape = _PROGRAM | {
    "name!": _TEXT,
    "workingDir": _TEXT,
    "envFrom": [{"prefix": _TEXT, "configMapRef": _NAMED}],
    "resources": _RESOURCES,
    "volumeMounts": [_NAMED | {"mountPath!": _TEXT, "subPath": _TEXT}],
    "securityContext": {"runAsUser": _COUNT, "capabilities": {"add": [_TEXT]}},
}
_FILES: Shape = _NAMED | {"items": [{"key!": _TEXT, "path!": _TEXT}]}
_POD_SPEC: dict[str, Shape] = {
    "containers": [_CONTAINER],
    "initContainers": [_CONTAINER],
    "volumes": [_NAMED | {"configMap": _FILES, "projected": {"sources": [{"configMap": _FILES}]}, "hostPath": {}}],
    "resourceClaims": [_NAMED | {"resourceClaimName": _TEXT, "resourceClaimTemplateName": _TEXT}],
    "securityContext": {"runAsUser": _COUNT},
}
_PATCH: dict[str, Shape] = {"metadata": _METADATA, "spec": _POD_SPEC}
_POD: Shape = {"metadata": _METADATA, "spec!": _POD_SPEC | {"containers!": [_CONTAINER]}}
_JOB: Shape = {"template!": _POD, "completions": _COUNT, "parallelism": _COUNT}
_JOB_SET: Shape = {"replicatedJobs!": [_NAMED | {"template!": {"metadata": _METADATA, "spec!": _JOB}}]}
_RUNTIME: Shape = {"mlPolicy": {"numNodes": _COUNT, "torch": {}}, "template!": {"spec!": _JOB_SET}}
_JOB_SET_PATCH: Shape = {"spec": {"replicatedJobs": [_NAMED | {"template": {"spec": {"template": _PATCH}}}]}}
_DEVICES: dict[str, Shape] = {"deviceClassName": _TEXT, "count": _COUNT}
_CLAIM: Shape = {"devices": {"requests": [_DEVICES | {"exactly": _DEVICES, "firstAvailable": [_DEVICES]}]}}
_SPECS: dict[str, Shape] = {
    "Job": _JOB,
    "PyTorchJob": {"pytorchReplicaSpecs!": {"*": {"replicas": _COUNT, "template!": _POD}}, "elasticPolicy": {}},
    "TrainJob": {
        "runtimeRef!": _NAMED | {"kind": _TEXT},
        "trainer": _PROGRAM | {"numNodes": _COUNT, "resourcesPerNode": _RESOURCES},
        "podSpecOverrides": [_POD_SPEC | {"targetJobs!": [_NAMED]}],
        "podTemplateOverrides": [_PATCH | {"targetJobs!": [_NAMED]}],
        "runtimePatches": [{"trainingRuntimeSpec": {"template": _JOB_SET_PATCH}}],
    },
    "JobSet": _JOB_SET,
    "TrainingRuntime": _RUNTIME,
    "ClusterTrainingRuntime": _RUNTIME,
    "AppWrapper": {"components!": [{"template!": {"metadata": _METADATA}}]},
    "ResourceClaim": _CLAIM,
    "ResourceClaimTemplate": {"spec!": _CLAIM},
}


def checked(item: Object, kind: str) -> Object:
    """The object without the fields that are null, which Kubernetes takes for absent."""
    own: dict[str, Shape] = (
        {"data": ("a mapping", lambda value: isinstance(value, dict))}
        if kind == "ConfigMap"
        else {"spec!": _SPECS[kind]}
    )
    try:
        return {"metadata": {}} | dict(_checked(item, {"metadata": _METADATA} | own, ""))
    except UsageError as error:
        raise UsageError(f"Cannot read the {kind}: {error} Correct it in a copy of its file.") from None


def _checked(value: Any, shape: Shape, path: str) -> Any:
    if isinstance(shape, list) and isinstance(value, list):
        return [_checked(entry, shape[0], f"{path}[{index}]") for index, entry in enumerate(value)]
    if isinstance(shape, dict) and isinstance(value, dict):
        for key in shape:
            if key.endswith("!") and value.get(key[:-1]) in (None, "", [], {}):
                raise UsageError(f"{f'{path}.{key[:-1]}'.lstrip('.')} is missing.")
        fields = {}
        for key, entry in value.items():
            inner = next((shape[name] for name in shape if fnmatchcase(key, name.rstrip("!"))), None)
            if entry is not None or (inner is _COUNT and "/" in key):  # a template's GPUs, which nobody filled in
                fields[key] = entry if inner is None else _checked(entry, inner, f"{path}.{key}")
        return fields
    if isinstance(shape, tuple) and shape[1](value):
        return value
    expected = shape[0] if isinstance(shape, tuple) else "a list" if isinstance(shape, list) else "a mapping"
    found = {dict: "a mapping", list: "a list", str: "text", type(None): "empty"}.get(type(value), value)
    raise UsageError(f"{path.lstrip('.')} must be {expected}, but it is {found}.")
