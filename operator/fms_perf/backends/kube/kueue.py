"""Why Kueue keeps a job waiting, and whether waiting can help."""

import re

from fms_perf.backends.kube.client import Cluster
from fms_perf.backends.kube.diagnosis import Obstacle
from fms_perf.backends.kube.resources import Object, Resource, condition
from fms_perf.errors import RunError

JOB_UID = "kueue.x-k8s.io/job-uid"
"""On a Workload, the uid of the job or pod that it stands for."""
MANAGED = "kueue.x-k8s.io/managed"
"""On a pod that Kueue admits by itself."""

_PATIENCE = 10
"""Seconds for which a refusal must stand. Queues that were just created are unknown to Kueue for a moment."""
_FLAVOR = r"(?P<flavor>[a-z0-9.-]*[a-z0-9])"
# The messages of Kueue's flavor assigner. It gives them all the same reason, `Pending`.
_NEVER_FITS = [
    rf"insufficient quota for \S+ in flavor {_FLAVOR}(, [^,]*maximum capacity[^,]*| in ClusterQueue)",
    rf"flavor {_FLAVOR} doesn't match node affinity",
    rf"untolerated taint .*? in flavor {_FLAVOR}",
    r"resource (?P<flavor>\S+) unavailable in ClusterQueue",
]
_BUSY = rf"insufficient unused quota for \S+ in flavor {_FLAVOR}, \S+ more needed"
_MISCONFIGURED = re.compile(
    r"Queue \S+ (doesn't exist|not found)|doesn't match ClusterQueue selector|resources validation failed"
    r"|didn't satisfy LimitRange|[Dd]eactivat"
)


def resource(cluster: Cluster, kind: str) -> Resource | None:
    """One of Kueue's kinds, in the version that the cluster prefers. None without Kueue."""
    version = cluster.group_version("kueue.x-k8s.io")
    return Resource(version, kind, f"{kind.lower()}s") if version else None


def check_queue(cluster: Cluster, name: str) -> None:
    """A job in a queue that is not there would wait for ever."""
    if not (local_queues := resource(cluster, "LocalQueue")):
        raise RunError(f"The cluster has no Kueue, so the queue {name} would never admit a job.")
    queues = cluster.list_if_allowed(local_queues)
    if queues is not None and name not in (names := [queue["metadata"]["name"] for queue in queues]):
        known = ", ".join(names) or "none"
        raise RunError(f"There is no LocalQueue {name} in {cluster.namespace}. Its queues: {known}.")


def reason_of(workload: Object) -> str:
    """Why a Workload is not admitted: it was deactivated, it has no quota, or an admission check is not done."""
    if workload["spec"].get("active") is False:
        return f"its Workload was deactivated. {(condition(workload, 'Evicted') or {}).get('message', '')}".strip()
    if unreserved := condition(workload, "QuotaReserved", "False"):
        return str(unreserved.get("message", ""))
    checks = workload.get("status", {}).get("admissionChecks") or []
    return ", ".join(f"the check {c['name']} is {c['state']}" for c in checks if c["state"] != "Ready")


def workload_name(events: list[Object]) -> str:
    """From the events of a job. Events tell a user who may not read Workloads, which `edit` alone does not allow."""
    created = [event["message"] for event in events if event.get("reason") == "CreatedWorkload"]
    return str(created[-1].rpartition("/")[2]) if created else ""


def waiting(queue: str, reason: str) -> Obstacle:
    refusal = f"The queue {queue} can never admit this job: {reason.rstrip('.')}."
    if _MISCONFIGURED.search(reason):
        return Obstacle("waiting", f"{refusal} Check --queue, or ask the queue's administrator.", _PATIENCE)
    if any(map(_never_fits, re.split(r"(?:; )?couldn't assign flavors to pod set \S+ ", reason)[1:])):
        advice = "Ask for less with gpus or podTemplate, or choose another --queue."
        return Obstacle("waiting", f"{refusal} {advice}", _PATIENCE, "unschedulable")
    return Obstacle("waiting", f"in the queue {queue}: {reason}" if reason else f"in the queue {queue}")


def _never_fits(reasons: str) -> bool:
    """Whether every flavor is ruled out for good. A reason that we do not know may pass."""
    ruled_out = set()
    for pattern in _NEVER_FITS:
        ruled_out |= {match["flavor"] for match in re.finditer(pattern, reasons)}
        reasons = re.sub(pattern, "", reasons)
    reasons = re.sub(_BUSY, lambda match: "" if match["flavor"] in ruled_out else match[0], reasons)
    return bool(ruled_out) and not reasons.strip(", ")
