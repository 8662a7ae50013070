"""What statuses and events say: why a pod does not run yet, or was stopped from outside."""

import re
from dataclasses import dataclass
from typing import Literal

from fms_perf.backends.kube.resources import Object, condition
from fms_perf.trial import Outcome

_FOR_GOOD = re.compile(
    "not found|manifest unknown|name unknown|unauthorized|denied|authoriz|no match for platform", re.I
)
_PASSING = re.compile(r"were unschedulable|node\.kubernetes\.io/")
_REFUSALS = {"FailedCreate", "FailedCreatePod", "FailedCreateService", "TrainJobResourcesCreationFailed"}
_SETUP_FAULTS = {"FailedAttachVolume", "FailedMount", "FailedMapVolume", "FailedCreatePodSandBox", "NetworkNotReady"}
_KUBEFLOW_INIT = "init-pytorch"
# Seconds. A pod that has a node holds its GPUs, so it gets far less time than one that waits for them.
_FOR_ROOM, _TO_INITIALISE, _TO_START = 24 * 3600, 4 * 3600, 3600
_FOR_A_VOLUME = 480
"""Kubernetes takes six minutes to detach a volume from a node that was lost."""
_FOR_A_HELD_VOLUME = 90
"""Enough for the pod of the trial before to let go of it."""


@dataclass(frozen=True)
class Obstacle:
    phase: Literal["waiting", "starting"]
    message: str
    patience: float = _FOR_ROOM
    """Seconds after which it is taken to be there for good."""
    outcome: Outcome | None = None
    """How the trial then ends. None if no trial could get past it, which ends the run."""


def statuses(pod: Object, field: str = "containerStatuses") -> list[Object]:
    return pod.get("status", {}).get(field) or []


def container_status(pod: Object, container: str) -> Object:
    return next((status for status in statuses(pod) if status["name"] == container), {})


def container_state(pod: Object, container: str, state: str) -> Object | None:
    """The details of `running` or `terminated`, if that is the container's state. A restart is passed over."""
    status = container_status(pod, container)
    first_life = status.get("lastState") if is_restartable(pod) else None
    details: Object | None = (first_life or status.get("state", {})).get(state)
    return details


def is_over(pod: Object, container: str) -> bool:
    restarted = is_restartable(pod) and container_status(pod, container).get("restartCount")
    return bool(restarted or pod["status"]["phase"] in ("Succeeded", "Failed"))


def is_restartable(pod: Object) -> bool:
    """Only on an existing training runtime, where we cannot forbid it."""
    return bool(pod["spec"].get("restartPolicy", "Never") != "Never")


def pulled_image(pod: Object, container: str) -> str:
    """The reference that ran, by digest if the runtime tells one that a registry would know."""
    asked: str = next(entry["image"] for entry in pod["spec"]["containers"] if entry["name"] == container)
    pulled: str = container_status(pod, container).get("imageID", "").rpartition("://")[2]
    return pulled if "@" in pulled and "@" not in asked else asked


def disruption(pod: Object, container: str) -> str | None:
    """How the cluster took a pod away, if it did. A plain deletion leaves no such mark."""
    name, status = pod["metadata"]["name"], pod.get("status", {})
    mark = condition(pod, "DisruptionTarget") or status
    if mark.get("reason") not in (None, "", "DeadlineExceeded") and (
        mark is not status or status["phase"] != "Pending"
    ):
        return f"The pod {name} was stopped by the cluster: {mark['reason']}. {mark.get('message', '')}".strip()
    if preempted := condition(pod, "TerminationTarget"):  # Kueue's mark on a pod that it admitted by itself
        return f"The pod {name} was stopped by its queue: {preempted.get('message', '')}"
    ended = container_state(pod, container, "terminated") or {}
    if status.get("phase") == "Unknown" or ended.get("reason") in ("Unknown", "ContainerStatusUnknown"):
        return None if pod["metadata"].get("deletionTimestamp") else f"The pod {name} was lost with its node."
    if (_failed_init(pod) or {}).get("name") == _KUBEFLOW_INIT:
        return f"The pod {name} gave up waiting for the job's first pod."
    return None


def _failed_init(pod: Object) -> Object | None:
    started = statuses(pod, "initContainerStatuses")
    return next((status for status in started if status.get("state", {}).get("terminated", {}).get("exitCode")), None)


def refusal(events: list[Object], *, freeing: bool) -> Obstacle | None:
    """Why a job's controller cannot create its pods. `freeing`: pods of ours have just gone, or are going."""
    # Kubeflow also reports the pods of an earlier job of the same name, until they have stopped.
    messages = [event["message"] for event in events if event.get("reason") in _REFUSALS]
    if not (refusals := [message for message in messages if "already exists" not in message]):
        return None
    cause = refusals[-1].removeprefix("Error creating: ").rstrip(".")
    if "exceeded quota" in cause:
        advice = "Free some of the quota, ask for less, or let a queue (--queue) do the waiting."
        return Obstacle("waiting", f"The namespace's quota is used up: {cause}. {advice}", 90 if freeing else 0)
    lasting = re.search("forbidden|invalid", cause)
    return Obstacle("waiting", f"The cluster refuses the job's pods: {cause}.", 1 if lasting else 60)


def unscheduled(pod: Object, events: list[Object], *, oversized: bool, autoscaled: bool, pinned: bool) -> Obstacle:
    """Tells a pod that waits its turn from one that no node could take even if it were empty."""
    message = (condition(pod, "PodScheduled", "False") or {}).get("message", "")
    reasons = re.split(r"\.? (?:no new claims|preemption:)", message)[0].rstrip(".,")
    if missing := re.search('persistentvolumeclaim "[^"]*" not found', message):
        return Obstacle("waiting", f"A volume is missing: {missing[0]}. Create the claim, or correct its name.", 2)
    if "PersistentVolumeClaim" in reasons:
        return Obstacle("waiting", f"A claim is unbound or in use: {reasons}. Check `oc get pvc`.", _FOR_A_VOLUME)
    # The scheduler says of each node whether removing other pods from it could help.
    hopeless = oversized or re.search(r"preemption: 0/(\d+) nodes are available: \1 Preemption is not helpful", message)
    growing = autoscaled or any(event.get("reason") in ("TriggeredScaleUp", "Nominated") for event in events)
    if message and hopeless and pinned:
        return Obstacle("waiting", f"The node of its pair cannot take it: {reasons}.", 20, "evicted")
    if message and hopeless and not growing and not _PASSING.search(message):
        advice = "Check gpus and podTemplate, or set cluster.autoscaled if nodes are added on demand."
        return Obstacle("waiting", f"No node could take this pod: {reasons}. {advice}", 10, "unschedulable")
    return Obstacle("waiting" if reasons else "starting", reasons)


def _has_the_trainers_image(pod: Object, name: str, trainer: str) -> bool:
    images = {each["name"]: each["image"] for each in pod["spec"]["containers"] + pod["spec"].get("initContainers", [])}
    return bool(images.get(name) == images[trainer])


def unstarted(pod: Object, container: str, events: list[Object]) -> Obstacle:
    """What holds up a pod that has a node."""
    node = pod["spec"]["nodeName"]
    if failed := _failed_init(pod):
        last_words = failed["state"]["terminated"].get("message", "").strip()[-500:] or "Check podTemplate."
        return Obstacle("starting", f"The init container {failed['name']} failed on {node}. {last_words}", 2)
    for status in statuses(pod, "initContainerStatuses") + statuses(pod):
        state = status.get("state", {})
        details = state.get("waiting") or state.get("terminated") or {}
        reason, message = details.get("reason", ""), details.get("message", "").rstrip(".")
        if "running" in state and status in statuses(pod, "initContainerStatuses") and not status.get("ready"):
            return Obstacle("starting", f"{node}: the init container {status['name']} is running", _TO_INITIALISE)
        if reason in ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"):
            # A later try may be well under way while the status still tells of the last, so failures are counted.
            failures = [event for event in events if event.get("message", "").startswith("Failed to pull image")]
            failures = [event for event in failures if "QPS exceeded" not in event["message"]]
            cause = failures[-1]["message"] if failures else message
            tries = sum(event.get("count") or 1 for event in failures)
            lasting = tries >= 3 or _FOR_GOOD.search(cause) or reason in ("InvalidImageName", "ErrImageNeverPull")
            text = f"{node} cannot pull {status['image']}: {cause}. Check the name and podTemplate's imagePullSecrets."
            outcome: Outcome | None = (
                "image-not-pulled" if _has_the_trainers_image(pod, status["name"], container) else None
            )
            return Obstacle("starting", text, 0 if lasting else _TO_START, outcome)
        if reason in ("CreateContainerConfigError", "CreateContainerError", "RunContainerError", "StartError"):
            advice = " Set podTemplate.spec.securityContext.runAsUser." * ("runAsNonRoot" in message)
            advice += " The image needs `python` on its PATH." * ("python" in message)
            patience = 300 if re.search("timed out|deadline exceeded|is reserved", message) else 2
            return Obstacle("starting", f"The container cannot start on {node}: {message}.{advice}", patience)
    latest = events[-1] if events else {}
    if latest.get("reason") == "FailedMount" and re.search('(secret|configmap) ".*" not found', latest["message"]):
        return Obstacle("starting", f"A volume is missing: {latest['message']}. Check podTemplate.", 10)
    # The kubelet turns to images only once the volumes and the network are ready.
    if not any(event.get("reason") in ("Pulling", "Pulled", "Created", "Started") for event in events):
        faults = [event["message"].rstrip(".") for event in events if event.get("reason") in _SETUP_FAULTS]
        if held := next((fault for fault in faults if "already used by" in fault), None):
            advice = "Use a copy of the claim, or a nodeSelector for the node that has it."
            return Obstacle("starting", f"{node} cannot mount a claim: {held}. {advice}", _FOR_A_HELD_VOLUME)
        if faults:
            return Obstacle("starting", f"{node} cannot set the pod up: {faults[-1]}.", _FOR_A_VOLUME)
    shown = latest.get("type") == "Warning" or latest.get("reason") == "Pulling"
    return Obstacle("starting", f"{node}: {latest['message']}" if shown else "", _TO_START)
