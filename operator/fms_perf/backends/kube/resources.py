"""The kinds of object that we read and write, and the labels by which we know our own."""

from dataclasses import dataclass
from typing import Any

Object = dict[str, Any]
"""A Kubernetes object, as its JSON."""

MANAGED_BY = "app.kubernetes.io/managed-by"
OURS = f"{MANAGED_BY}=fms-perf"
"""The selector of everything that we create."""
BENCHMARK = "fms-perf.dev/benchmark"
RUN = "fms-perf.dev/run"
"""Missing on what was applied by hand."""
JOB = "fms-perf.dev/job"
"""The job's name, on the job and on all that belongs to it."""
ATTEMPT = "fms-perf.dev/attempt"
"""Tells a job's pods from those of an earlier job of the same name, which may still be stopping."""
LANE = "fms-perf.dev/lane"
QUEUE = "kueue.x-k8s.io/queue-name"
GATE = "fms-perf.dev/gate"
"""The pod annotation that appears in the pod as FMS_PERF_GATE."""
HEARTBEAT = "fms-perf.dev/heartbeat"
"""The annotation that says when fms-perf last followed a job."""


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"


PODS = Resource("v1", "Pod", "pods")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
SERVICES = Resource("v1", "Service", "services")
EVENTS = Resource("v1", "Event", "events")
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
NODES = Resource("v1", "Node", "nodes", namespaced=False)
JOBS = Resource("batch/v1", "Job", "jobs")
PYTORCH_JOBS = Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs")
TRAIN_JOBS = Resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs")
TRAINING_RUNTIMES = Resource("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "trainingruntimes")
CLUSTER_RUNTIMES = Resource("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes", False)

JOB_RESOURCES = {"pytorchjob": PYTORCH_JOBS, "trainjob": TRAIN_JOBS, "job": JOBS}
"""By backend."""
BY_KIND = {resource.kind: resource for resource in (CONFIG_MAPS, SERVICES, TRAINING_RUNTIMES, *JOB_RESOURCES.values())}


def permissions(backend: str) -> list[tuple[Resource, str, tuple[str, ...]]]:
    """What a backend needs in its namespace: resource, subresource and verbs. Reading more is optional."""
    jobs = dict.fromkeys([JOB_RESOURCES[backend], JOBS])  # the cache is always filled by a batch Job
    children = [CONFIG_MAPS, *{"job": [SERVICES], "trainjob": [TRAINING_RUNTIMES]}.get(backend, [])]
    return [
        (PODS, "", ("list", "watch", "patch", "delete")),
        (PODS, "log", ("get",)),
        (EVENTS, "", ("list", "watch")),
        *((resource, "", ("create", "get", "list", "watch", "delete")) for resource in jobs),
        *((resource, "", ("create", "patch", "delete")) for resource in children),
    ]


def label(item: Object, key: str) -> str:
    return str(item["metadata"].get("labels", {}).get(key, ""))


def condition(item: Object, kind: str, status: str = "True") -> Object | None:
    """The object's condition of this type, if it has this status."""
    conditions = item.get("status", {}).get("conditions") or []
    return next((entry for entry in conditions if entry["type"] == kind and entry["status"] == status), None)
