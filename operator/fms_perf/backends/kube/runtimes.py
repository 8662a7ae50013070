"""A TrainJob that lays our pod over an existing runtime, for users who may not create one, as on OpenShift AI.

A TrainJob cannot set all of a pod. Its container is restarted after a failure, which `fmsperf_unpack.py` sees
to, and it has no deadline, so the heartbeat alone ends it when we are gone.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from fms_perf.backends.kube import pods
from fms_perf.backends.kube.resources import Object
from fms_perf.errors import UsageError

PatchField = Literal["podTemplateOverrides", "runtimePatches"]
"""Where a TrainJob keeps pod settings: in Trainer 2.1, and from 2.2."""

STOCK = "torch-distributed"
"""The ClusterTrainingRuntime of Kubeflow and of OpenShift AI. A role in one namespace cannot list the others."""

_NODE = "node"
_PLACEMENT = {"affinity", "nodeSelector", "tolerations", "schedulingGates"}
_IN_EVERY_RELEASE = _PLACEMENT | {"volumes", "imagePullSecrets", "serviceAccountName"}
_POD_FIELDS = {
    "podTemplateOverrides": _IN_EVERY_RELEASE,
    "runtimePatches": _IN_EVERY_RELEASE | {"securityContext"},
}
_CONTAINER_FIELDS = {
    "podTemplateOverrides": {"name", "volumeMounts"},
    "runtimePatches": {"name", "volumeMounts", "securityContext"},
}
_NO_TOKEN = "fms-perf-no-token"


@dataclass(frozen=True)
class Runtime:
    kind: str
    name: str
    patch_field: PatchField
    pod_spec: Object = field(default_factory=dict)
    """What it gives a pod itself, where that is known."""


def pod_spec_of(runtime: Object) -> Object:
    """UsageError if it starts more than the trainer. A TrainJob cannot take that out, or keep it from doing harm."""
    first, *others = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    spec: Object = first["template"]["spec"]["template"]["spec"]
    trainer, *beside = spec["containers"] + spec.get("initContainers", [])
    extra = [part["name"] for part in (first, *others, trainer, *beside) if part["name"] != _NODE]
    if extra := extra + [key for key in trainer if key == "lifecycle" or key.endswith("Probe")]:
        raise UsageError(f"The runtime {runtime['metadata']['name']} would also run its {', '.join(extra)}.")
    return spec


def train_job(job: Object, pod: Object, template: Object, runtime: Runtime) -> Object:
    """`job` with `pod` in place of its own runtime. UsageError if a part of the user's template would be lost."""
    _check(template, pod, runtime)
    trainer = pod["spec"]["containers"][0]
    *program, settings = trainer["command"]
    container = {
        "image": trainer["image"],
        "command": program,
        "args": [settings],  # or those of the runtime would follow our command
        "env": trainer["env"],
        "resourcesPerNode": trainer.get("resources", {}),
    }
    patches = _dealt(_patch(pod, runtime.patch_field))
    spec = {
        "runtimeRef": job["spec"]["runtimeRef"] | {"kind": runtime.kind, "name": runtime.name},
        "trainer": job["spec"]["trainer"] | container,
        runtime.patch_field: [_entry(patch, number, runtime.patch_field) for number, patch in enumerate(patches)],
    }
    return job | {"spec": spec}


def _entry(patch: Object, number: int, patch_field: PatchField) -> Object:
    if patch_field == "podTemplateOverrides":
        return {"targetJobs": [{"name": _NODE}], **patch}
    job_set = {"spec": {"replicatedJobs": [{"name": _NODE, "template": {"spec": {"template": patch}}}]}}
    return {"manager": "fms-perf.dev/trial" + f"-{number}" * bool(number), "trainingRuntimeSpec": {"template": job_set}}


def _dealt(patch: Object) -> list[Object]:
    """One patch may mount a volume only once. The controller puts several together."""
    trainer, by_volume = patch["spec"]["containers"][0], defaultdict(list)
    for mount in trainer["volumeMounts"]:
        by_volume[mount["name"]].append(mount)
    trainer["volumeMounts"], *rest = ([*filter(None, mounts)] for mounts in zip_longest(*by_volume.values()))
    return [patch, *({"spec": {"containers": [{"name": _NODE, "volumeMounts": mounts}]}} for mounts in rest)]


def _patch(pod: Object, patch_field: PatchField) -> Object:
    spec = {key: value for key, value in pod["spec"].items() if key in _POD_FIELDS[patch_field]}
    trainer = {
        key: value for key, value in pod["spec"]["containers"][0].items() if key in _CONTAINER_FIELDS[patch_field]
    }
    if pod["spec"].get("automountServiceAccountToken") is False:  # Kubernetes mounts no token over another volume
        mount = {"name": _NO_TOKEN, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
        trainer["volumeMounts"] = [*trainer["volumeMounts"], mount]
        spec["volumes"] = [*spec["volumes"], {"name": _NO_TOKEN, "emptyDir": {}}]
    return {"metadata": pod["metadata"], "spec": spec | {"containers": [trainer]}}


def _beyond(wanted: Object, given: Object) -> set[str]:
    """The fields that are wanted and not given."""
    return {
        key
        for key, value in wanted.items()
        if value != given.get(key) and not (key == "envFrom" and all(each in given.get(key, ()) for each in value))
    }


def _check(template: Object, pod: Object, runtime: Runtime) -> None:
    spec, own = pods.normalised(template)["spec"], runtime.pod_spec.get("containers", [{}])[0]
    ours = {each["mountPath"] for each in pod["spec"]["containers"][0]["volumeMounts"]}
    for mount in own.get("volumeMounts", ()):
        if mount["mountPath"] not in ours or "subPathExpr" in mount:
            raise UsageError(f"The runtime {runtime.name} mounts {mount['mountPath']}, which trials cannot protect.")
    lost = _beyond(spec, runtime.pod_spec) - _POD_FIELDS[runtime.patch_field]
    lost |= _beyond(pods.trainer_of(template), own) - _CONTAINER_FIELDS[runtime.patch_field]
    lost -= {"containers", "automountServiceAccountToken", "env", "resources"}
    lost |= {"a second container" for container in spec.get("containers", []) if "image" in container}
    if lost:
        raise UsageError(
            f"A TrainJob on the runtime {runtime.name} cannot have {', '.join(sorted(lost))}, which podTemplate sets."
        )
