"""What fms-perf has left in a namespace, and whether anything still needs it."""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from fms_perf import store
from fms_perf.backends.kube import heartbeat, resources
from fms_perf.backends.kube.client import ApiError, Cluster, tolerating
from fms_perf.backends.kube.follow import epoch
from fms_perf.backends.kube.kinds import ending
from fms_perf.backends.kube.manifests import label_value
from fms_perf.backends.kube.resources import BY_KIND, JOB_RESOURCES, PODS, Object, Resource, label
from fms_perf.trial import Trial

log = logging.getLogger(__name__)

_ARRIVING = 60
"""Seconds for which a ConfigMap may be waiting for its job to be created."""


@dataclass(frozen=True)
class Results:
    """What a results folder knows of jobs."""

    folder: Path

    def has_trial(self, job: str, created: float) -> bool:
        trials = (store.read(run.trial_folder / f"{job}.json", Trial) for run in store.runs(self.folder))
        return any(trial and trial.placement.created >= created for trial in trials)

    def has_idle_run(self, run_label: str) -> bool:
        """Whether the run is here, and no process is measuring it."""
        return any(label_value(run.id) == run_label and not run.in_use for run in store.runs(self.folder))


@dataclass(frozen=True)
class Leftover:
    """A job with all that belongs to it, or what remains of one."""

    name: str
    objects: list[tuple[Resource, Object]]
    """Jobs first, so that no controller replaces what is deleted after them."""
    needed: str | None
    """Why it is still needed, if it is."""


def find(cluster: Cluster, benchmark: str | None, results: Results) -> list[Leftover]:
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
    return [Leftover(name, group, _need(group, results, blind)) for name, group in sorted(groups.items())]


def _need(group: list[tuple[Resource, Object]], results: Results, blind: bool) -> str | None:
    jobs = [item for resource, item in group if resource in JOB_RESOURCES.values()]
    pods = [item for resource, item in group if resource == PODS]
    for _, item in group:
        for owner in item["metadata"].get("ownerReferences", []):
            if owner["kind"] == "Benchmark":
                return f"it belongs to the Benchmark {owner['name']}"
    if not all(map(ending, jobs)) or any(pod["status"]["phase"] not in ("Succeeded", "Failed") for pod in pods):
        return None if _is_abandoned([item for _, item in group], results) else "it has not ended"
    created = max(epoch(item["metadata"]["creationTimestamp"]) for item in jobs or [item for _, item in group])
    if not jobs and blind:
        return "its job may be of a kind that you may not list"
    if not jobs:
        return "its job may be about to start" if time.time() - created < _ARRIVING else None
    # Until then, the pod's log is the only record of what was measured.
    if pods and not label(jobs[0], resources.RUN) and not results.has_trial(jobs[0]["metadata"]["name"], created):
        return "`fms-perf collect` has not recorded it in --results"
    return None


def _is_abandoned(objects: list[Object], results: Results) -> bool:
    """Whether the fms-perf that started a job is gone. One that was applied by hand never had any."""
    if not (run := label(objects[0], resources.RUN)):
        return False
    signs = [max(epoch(item["metadata"]["creationTimestamp"]), heartbeat.last_beat(item)) for item in objects]
    return results.has_idle_run(run) or time.time() - max(signs) > heartbeat.PATIENCE


def delete(cluster: Cluster, resource: Resource, item: Object, *, dry_run: bool) -> None:
    """That very object, and not a later one of its name."""
    options = {"propagationPolicy": "Background", "preconditions": {"uid": item["metadata"]["uid"]}}
    with tolerating(404, 409):
        cluster.request(
            "DELETE", cluster.path(resource, item["metadata"]["name"]), options | {"dryRun": ["All"] * dry_run}
        )
