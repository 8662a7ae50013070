"""What fms-perf has left in a namespace, and whether anything still needs it."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from fms_perf.backends.kube import resources
from fms_perf.backends.kube.client import ApiError, Cluster
from fms_perf.backends.kube.follow import epoch
from fms_perf.backends.kube.kinds import ending
from fms_perf.backends.kube.manifests import label_value
from fms_perf.backends.kube.resources import BY_KIND, JOB_RESOURCES, PODS, Object, Resource, label

log = logging.getLogger(__name__)

_ARRIVING = 60
"""Seconds for which a ConfigMap may be waiting for its job to be created."""

IsStored = Callable[[str, float], bool]
"""Whether the trial of the job with this name and creation time is in the results."""


@dataclass(frozen=True)
class Leftover:
    """A job with all that belongs to it, or what remains of one."""

    name: str
    objects: list[tuple[Resource, Object]]
    """Jobs first, so that no controller replaces what is deleted after them."""
    needed: str | None
    """Why it is still needed, if it is."""


def find(cluster: Cluster, benchmark: str | None, is_stored: IsStored) -> list[Leftover]:
    selector = resources.OURS + (f",{resources.BENCHMARK}={label_value(benchmark)}" if benchmark else "")
    groups: dict[str, list[tuple[Resource, Object]]] = defaultdict(list)
    unseen = []
    for resource in dict.fromkeys([*JOB_RESOURCES.values(), PODS, *BY_KIND.values()]):
        try:
            items = cluster.list(resource, selector) if cluster.serves(resource) else []
        except ApiError as error:
            if error.status != 403 or resource == PODS:
                raise
            log.warning("Skipping %s: you may not list them.", resource.plural)
            unseen.append(resource)
            continue
        for item in items:
            if not item["metadata"].get("deletionTimestamp"):
                groups[label(item, resources.JOB) or item["metadata"]["name"]].append((resource, item))
    blind = any(resource in unseen for resource in JOB_RESOURCES.values())
    return [Leftover(name, group, _need(group, is_stored, blind)) for name, group in sorted(groups.items())]


def _need(group: list[tuple[Resource, Object]], is_stored: IsStored, blind: bool) -> str | None:
    jobs = [item for resource, item in group if resource in JOB_RESOURCES.values()]
    pods = [item for resource, item in group if resource == PODS]
    for _, item in group:
        for owner in item["metadata"].get("ownerReferences", []):
            if owner["kind"] == "Benchmark":
                return f"it belongs to the Benchmark {owner['name']}"
    if not all(map(ending, jobs)) or any(pod["status"]["phase"] not in ("Succeeded", "Failed") for pod in pods):
        return "it has not ended"
    created = max(epoch(item["metadata"]["creationTimestamp"]) for item in jobs or [item for _, item in group])
    if not jobs and blind:
        return "its job may be of a kind that you may not list"
    if not jobs:
        return "its job may be about to start" if time.time() - created < _ARRIVING else None
    # Until then, the pod's log is the only record of what was measured.
    if pods and not label(jobs[0], resources.RUN) and not is_stored(jobs[0]["metadata"]["name"], created):
        return "`fms-perf collect` has not recorded it in --results"
    return None


def delete(cluster: Cluster, resource: Resource, item: Object, *, dry_run: bool) -> None:
    """That very object, and not a later one of its name."""
    options = {"propagationPolicy": "Background", "preconditions": {"uid": item["metadata"]["uid"]}}
    try:
        cluster.request(
            "DELETE", cluster.path(resource, item["metadata"]["name"]), options | {"dryRun": ["All"] * dry_run}
        )
    except ApiError as error:
        if error.status not in (404, 409):
            raise
