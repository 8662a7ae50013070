"""Creates the objects of a job, so that doing it twice, or after a kill, gives one job."""

import re
import time

from fms_perf.backends.kube import resources
from fms_perf.backends.kube.client import ApiError, Cluster, tolerating
from fms_perf.backends.kube.manifests import Manifests
from fms_perf.backends.kube.resources import BY_KIND, Object, label
from fms_perf.errors import RunError

_WEBHOOK_LAG = 30
"""Seconds for which the webhooks of Trainer and Kueue, which read from caches, may not know of a new runtime."""
_TO_GO = 300
_UNKNOWN_RUNTIME = re.compile("must be created before|runtime '[^']*' not found|TrainingRuntime.* not found")


class NotOurs(RunError):
    """Somebody else's object has the name, and must be left alone."""


def existing(cluster: Cluster, built: Manifests) -> Object | None:
    """The job of this name, to be adopted. One that is being deleted is waited out."""
    name = built.job["metadata"]["name"]
    deadline = time.monotonic() + _TO_GO
    while (job := cluster.get(built.kind.resource, name)) and job["metadata"].get("deletionTimestamp"):
        _wait_to_go(job, deadline)
    _require_ours(job, built.job)
    return job


def create(cluster: Cluster, built: Manifests, owners: list[Object]) -> Object:
    """The children come first, so that the pod never waits for one."""
    for child in built.children:
        _create_child(cluster, child, owners)
    deadline = time.monotonic() + _WEBHOOK_LAG
    while True:
        try:
            return cluster.create(built.kind.resource, _owned(built.job, owners))
        except ApiError as error:
            if error.status == 409 and (job := existing(cluster, built)):  # a repeated request arrived twice
                return job
            if not _UNKNOWN_RUNTIME.search(str(error)) or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _create_child(cluster: Cluster, child: Object, owners: list[Object]) -> None:
    resource, name = BY_KIND[child["kind"]], child["metadata"]["name"]
    deadline = time.monotonic() + _TO_GO
    while True:
        with tolerating(409):
            cluster.create(resource, _owned(child, owners))
            return
        _require_ours(cluster.patch(resource, name, {}), child)  # an empty patch needs no further permission
        cluster.delete(resource, name)  # left by an earlier job of this name
        _wait_to_go(child, deadline)


def _wait_to_go(item: Object, deadline: float) -> None:
    if time.monotonic() > deadline:
        raise RunError(f"The earlier {item['kind']} {item['metadata']['name']} does not go away. Check its finalizers.")
    time.sleep(0.2)


def hand_over(cluster: Cluster, built: Manifests, job: Object) -> None:
    """Makes the job the owner of its children, so that however it is deleted, they go too."""
    metadata = job["metadata"]
    owners = [{"apiVersion": job["apiVersion"], "kind": job["kind"], "name": metadata["name"], "uid": metadata["uid"]}]
    for child in built.children:
        if not cluster.patch(BY_KIND[child["kind"]], metadata["name"], {"metadata": {"ownerReferences": owners}}):
            _create_child(cluster, child, owners)


def _owned(item: Object, owners: list[Object]) -> Object:
    return item | {"metadata": item["metadata"] | {"ownerReferences": owners}}


def _require_ours(present: Object | None, ours: Object) -> None:
    if present and any(label(present, key) != label(ours, key) for key in (resources.MANAGED_BY, resources.RUN)):
        name = ours["metadata"]["name"]
        raise NotOurs(f"The {ours['kind']} {name} is not this run's. Delete it, or choose another --name.")
