"""All that differs between the kinds of job, beside their templates."""

from collections.abc import Callable
from dataclasses import dataclass

from fms_perf.backends.kube import resources
from fms_perf.backends.kube.resources import Object, condition, label


@dataclass(frozen=True)
class Kind:
    backend: str
    container: str
    """The name of the trainer's container."""
    rank: Callable[[Object], int]
    """A pod's position among the job's nodes."""
    suspended: Callable[[Object], bool]
    own_runtime: bool = False

    @property
    def resource(self) -> resources.Resource:
        return resources.JOB_RESOURCES[self.backend]

    def children(self, nodes: int) -> list[resources.Resource]:
        """What we create beside a job, under its name."""
        services = [resources.SERVICES] * (self.backend == "job" and nodes > 1)
        return [resources.CONFIG_MAPS, *services, *[resources.TRAINING_RUNTIMES] * self.own_runtime]


def _replica(pod: Object) -> int:
    worker = label(pod, "training.kubeflow.org/replica-type").lower() == "worker"
    return 1 + int(label(pod, "training.kubeflow.org/replica-index")) if worker else 0


def _index(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", 0))


KINDS = {
    kind.backend: kind
    for kind in (
        Kind("pytorchjob", "pytorch", _replica, lambda job: bool(job["spec"].get("runPolicy", {}).get("suspend"))),
        Kind("trainjob", "node", _index, lambda job: bool(job["spec"].get("suspend")), own_runtime=True),
        Kind("job", "pytorch", _index, lambda job: bool(job["spec"].get("suspend"))),
    )
}


def ending(job: Object) -> Object | None:
    """The condition that says that a job of any kind is over."""
    return condition(job, "Failed") or condition(job, "Succeeded") or condition(job, "Complete")
