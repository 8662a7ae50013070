"""A job's pod as the podTemplate of trials: the same, without what ties it to that job."""

import logging
import posixpath
import re

from fms_perf.backends.kube.resources import Object

log = logging.getLogger(__name__)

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


def template(pod: Object, trainer: Object, job: str) -> Object:
    """Changes the pod into a podTemplate."""
    spec, metadata = pod["spec"], pod.get("metadata") or {}
    starting = spec.pop("initContainers", None) or []
    sidecars = [*spec["containers"], *(each for each in starting if each.get("restartPolicy") == "Always")]
    if others := [str(container["name"]) for container in sidecars if container is not trainer]:
        log.warning("Trials run without the sidecar %s, since there is no telling what it writes.", ", ".join(others))
    if starting := [container for container in starting if container not in sidecars]:
        names = ", ".join(str(container["name"]) for container in starting)
        log.warning("The init container %s cannot change your volumes in a trial, but it could upload.", names)
    spec["initContainers"] = starting
    for container in trainer, *starting:
        for mount in container.get("volumeMounts") or ():
            mount["mountPath"] = posixpath.normpath(mount["mountPath"])
    resource, _ = gpus_of(trainer)
    resources = {
        part: {name: amount for name, amount in amounts.items() if name != resource}
        if isinstance(amounts, dict)
        else amounts
        for part, amounts in (trainer.get("resources") or {}).items()
    }
    container = {"name": "trainer"} | _without(trainer | {"resources": _without(resources)}, *_CONTAINER_FIELDS)
    spec = _without(spec | {"containers": [container]}, *_POD_FIELDS)
    kept = {
        part: {key: value for key, value in (metadata.get(part) or {}).items() if not _MEMBERSHIP.fullmatch(key)}
        for part in ("labels", "annotations")
    }
    kept["labels"] = {key: value for key, value in kept["labels"].items() if value != job}
    return _without({"metadata": _without(kept), "spec": spec})


def _without(mapping: Object, *keys: str) -> Object:
    """Also without what is empty."""
    return {key: value for key, value in mapping.items() if key not in keys and value not in (None, {}, [])}
