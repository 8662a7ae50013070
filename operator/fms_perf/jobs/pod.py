"""A job's pod as the podTemplate of trials: the same, without what ties it to that job or could change its data."""

import logging
import posixpath
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from fms_perf.backends.kube.resources import Object
from fms_perf.errors import UsageError

log = logging.getLogger(__name__)

WRITABLE = "/fms-perf/writable"
"""The entrypoint looks below this for a second, writable mount of the volume that holds the job's output."""
# How a pod is named, restarted and stopped is the trial's to say.
_POD_FIELDS = (
    *("restartPolicy", "activeDeadlineSeconds", "terminationGracePeriodSeconds", "schedulingGates"),
    *("hostname", "subdomain", "readinessGates"),
)
_CONTAINER_FIELDS = (
    *("name", "image", "command", "args", "imagePullPolicy", "ports", "stdin", "tty", "lifecycle"),
    *("livenessProbe", "readinessProbe", "startupProbe", "terminationMessagePath", "terminationMessagePolicy"),
)
# With these, the job's controller, its Services or its gang scheduler would take a trial's pod for one of the job's.
_MEMBERSHIP = re.compile(
    r"app|name|job-name|controller-uid|app\.kubernetes\.io/.*|(batch\.kubernetes\.io|training\.kubeflow\.org)/.*"
    r"|jobset\.sigs\.k8s\.io/.*|kueue\.x-k8s\.io/(?!podset-.*topology).*|scheduling\..*/(group-name|pod-group)"
)
_PRIVATE_VOLUMES = {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI", "image"}
_GPU = re.compile(r"[^/]+/(gpu|mig-|gaudi).*")


def trainer_of(pod_spec: Object, name: str) -> Object:
    containers: list[Object] = pod_spec["containers"]
    named = [container for container in containers if container.get("name") == name]
    with_gpus = [container for container in containers if gpus_of(container)[1]]
    return (named or with_gpus or containers)[0]


def gpus_of(container: Object) -> tuple[str | None, int]:
    """The resource, and how many of it."""
    resources = container.get("resources") or {}
    amounts = (resources.get("requests") or {}) | (resources.get("limits") or {})
    return next(((name, int(count)) for name, count in amounts.items() if _GPU.fullmatch(name)), (None, 0))


def template(pod: Object, trainer: Object, job: str, outputs: Sequence[str] | None) -> Object:
    """Changes the pod into a podTemplate. `outputs` are the job's output folders, or None if only the pod can tell."""
    spec, metadata = pod["spec"], pod.get("metadata") or {}
    if others := [str(container["name"]) for container in spec["containers"] if container is not trainer]:
        log.warning("Trials run without the sidecar %s, since there is no telling what it writes.", ", ".join(others))
    spec["containers"] = [trainer]
    _protect_volumes(spec, outputs)
    resource, _ = gpus_of(trainer)
    resources = {
        part: {name: amount for name, amount in amounts.items() if name != resource}
        if isinstance(amounts, dict)
        else amounts
        for part, amounts in (trainer.get("resources") or {}).items()
    }
    container = {"name": "trainer"} | _without(trainer | {"resources": _without(resources)}, *_CONTAINER_FIELDS)
    spec = _without(spec, *_POD_FIELDS) | {"containers": [container]}
    _allow_root(spec, container)
    kept = {
        part: {key: value for key, value in (metadata.get(part) or {}).items() if not _MEMBERSHIP.fullmatch(key)}
        for part in ("labels", "annotations")
    }
    kept["labels"] = {key: value for key, value in kept["labels"].items() if value != job}
    return _without({"metadata": _without(kept), "spec": spec})


def _protect_volumes(spec: Object, outputs: Sequence[str] | None) -> None:
    """Whatever outlives the pod is mounted read-only, in init containers too."""
    lasting = {volume["name"]: volume for volume in spec.get("volumes") or () if _is_lasting(volume)}
    trainer = spec["containers"][0]
    for container in trainer, *(spec.get("initContainers") or ()):
        if container.get("volumeDevices"):
            raise UsageError("The job uses a raw block device, which cannot be made read-only. Take it out of a copy.")
        mounts = container.get("volumeMounts") or []
        for mount in mounts:
            mount["mountPath"] = posixpath.normpath(mount["mountPath"])
            if mount["name"] in lasting and mount.pop("subPathExpr", None):  # the kubelet would make that folder
                log.warning("Trials get an empty folder at %s, which is one for each pod.", mount["mountPath"])
                mount["name"] = f"own-{len(spec['volumes'])}"
                spec["volumes"].append({"name": mount["name"], "emptyDir": {}})
        writable = [mount for mount in mounts if mount["name"] in lasting and not _read_only(mount, lasting)]
        if container is trainer:
            mounts += [
                mount | {"mountPath": WRITABLE + mount["mountPath"]}
                for mount in writable
                if outputs is None or any(_mount_of(folder, mounts) is mount for folder in outputs[:1])
            ]
        elif writable:
            log.warning("The init container %s gets its claims read-only.", container["name"])
        for mount in writable:
            mount["readOnly"] = True


def _is_lasting(volume: Object) -> bool:
    is_device = str((volume.get("hostPath") or {}).get("path")).startswith("/dev/")
    return not (is_device or _PRIVATE_VOLUMES & volume.keys() or volume.keys() == {"name"})


def _read_only(mount: Object, volumes: dict[str, Object]) -> bool:
    parts = [mount, *(part for part in volumes[mount["name"]].values() if isinstance(part, dict))]
    return any(part.get("readOnly") for part in parts)


def _mount_of(folder: str, mounts: list[Object]) -> Object | None:
    holding = [mount for mount in mounts if PurePosixPath(folder).is_relative_to(mount["mountPath"])]
    return max(holding, key=lambda mount: len(mount["mountPath"]), default=None)


def _allow_root(spec: Object, container: Object) -> None:
    """Our pod is restricted, which the API server would find at odds with a job that says it is not."""
    own = container.get("securityContext") or {}
    if ((spec.get("securityContext") or {}) | own).get("runAsUser") == 0:
        spec["securityContext"] = (spec.get("securityContext") or {}) | {"runAsNonRoot": False}
        own.setdefault("capabilities", {}).setdefault("drop", [])
    if own.get("privileged") or "SYS_ADMIN" in ((own.get("capabilities") or {}).get("add") or ()):
        own["allowPrivilegeEscalation"] = True
    if own:
        container["securityContext"] = own


def _without(mapping: Object, *keys: str) -> Object:
    """Also without what is empty."""
    return {key: value for key, value in mapping.items() if key not in keys and value not in (None, {}, [])}
