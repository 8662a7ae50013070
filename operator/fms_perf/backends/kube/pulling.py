"""Brings an image onto its node before any GPU is held there, where that node is known."""

import time
from collections.abc import Sequence

from fms_perf.backends.base import Job
from fms_perf.backends.kube import capacity, pods
from fms_perf.backends.kube.resources import Object
from fms_perf.plan.launch import Launch
from fms_perf.spec.cluster import Cluster
from fms_perf.spec.workload import Workload
from fms_perf.trial import Stage

_TO_BE_PLACED = 10
"""Seconds. Where a queue or a quota keeps the pod waiting, the trial pulls for itself."""
_TO_BE_ADMITTED = ("imagePullSecrets", "serviceAccountName", "securityContext", "tolerations", "priorityClassName")
_GPU_NODES = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


def nodes_without_image(launch: Launch, pod: Object, known: Sequence[Object]) -> list[str]:
    """Those of its pair, or else the only ones that fit. `known` are the cluster's nodes, if they may be listed."""
    fitting = [node["metadata"]["name"] for node in known if capacity.room(pod, [node])]
    names = launch.nodes or (fitting if len(fitting) <= launch.workload.nodes else ())
    have = {
        node["metadata"]["name"]
        for node in known
        if any(launch.image in (image.get("names") or ()) for image in node["status"].get("images") or ())
    }
    return [name for name in dict.fromkeys(names) if name not in have]


def launch_on(node: str, number: int, trial: Launch) -> Launch:
    """With none of the user's volumes, sidecars and init containers, which nothing would confine."""
    template = pods.normalised(trial.spec.pod_template)["spec"]
    kept = {key: template[key] for key in _TO_BE_ADMITTED if template.get(key)}
    kept["tolerations"] = [_GPU_NODES, *kept.get("tolerations", ())]
    plain = {"pod_template": kept, "workload": Workload(), "cluster": Cluster(queue=trial.spec.cluster.queue)}
    slot = trial.slot.model_copy(update={"stage": f"{trial.slot.stage} {Stage.FETCH}", "job": number})
    variant = trial.variant.model_copy(update={"args": {}, "env": {}, "packages": ()})
    return Launch(slot, trial.spec.model_copy(update=plain), variant, None, nodes=(node,))


def wait_for(job: Job) -> None:
    """However it ends, the trial comes next, and reports an image that cannot be pulled."""
    began = time.monotonic()
    while job.state().phase in ("waiting", "starting"):
        if not job.placement().nodes and time.monotonic() - began > _TO_BE_PLACED:
            return
        time.sleep(0.05)
