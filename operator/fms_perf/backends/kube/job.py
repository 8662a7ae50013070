"""One trial on the cluster: its state, from what the watches and its logs have told so far."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fms_perf import units
from fms_perf.backends.base import Job, State
from fms_perf.backends.kube import diagnosis, kinds, kueue, resources
from fms_perf.backends.kube.diagnosis import Obstacle, container_state
from fms_perf.backends.kube.follow import Follower, epoch
from fms_perf.backends.kube.removal import Removals
from fms_perf.backends.kube.resources import Object, Resource, condition, label
from fms_perf.backends.kube.tracker import Tracker
from fms_perf.errors import RunError
from fms_perf.report.text import plain
from fms_perf.trial import Outcome, Placement

log = logging.getLogger(__name__)

_AFTERMATH = 15
"""Seconds after a pod's failure in which the cluster may yet name a cause, and the other pods say their last."""
_HELD_AFTERMATH = 3
_NO_CONTROLLER, _SLOW_CONTROLLER = 60, 900
"""Seconds to wait for a job's pods. A controller that has made others may be backing off after an outage."""
_RENDEZVOUS = 120
"""A pod that fails after this many seconds, with another still to start, is taken to have timed out waiting for it."""


@dataclass(frozen=True)
class Shape:
    """What was asked for, as far as following the job needs it."""

    kind: kinds.Kind
    nodes: int
    gpus: int
    """Over all nodes."""
    pinned: bool = False
    oversized: bool = False
    """No node has as much of some resource as a pod needs."""
    autoscaled: bool = False
    holds: bool = False
    """After a failure its containers stay alive."""


class KubeJob:
    def __init__(
        self, tracker: Tracker, job: Object, shape: Shape, folder: Path, removals: Removals | None = None
    ) -> None:
        self.name: str = job["metadata"]["name"]
        self.logs = [folder / f"{self.name}.{node}.log" for node in range(shape.nodes)]
        self.removed = self.held = False
        self._tracker, self._job, self._shape = tracker, job, shape
        self._removals = removals or Removals(tracker.cluster)
        self._container = shape.kind.container
        self._created = epoch(job["metadata"]["creationTimestamp"])
        if 0 <= time.time() - self._created < 2:  # the server tells whole seconds
            self._created = time.time()
        self._pods: dict[int, Object] = {}
        self._gone: set[int] = set()
        self._followers: dict[int, Follower] = {}
        self._exits: dict[int, int] = {}
        """Exit codes of the pods that ended by themselves, in the order in which they did."""
        self._interruption: str | None = None
        self._since: dict[str, tuple[float, object]] = {}
        self._freeing = tracker.freeing()
        self._ended: State | None = None
        self._finished: float | None = None
        for path in self.logs:
            path.write_bytes(b"")
        tracker.listen(job, self)

    def job_changed(self, job: Object, *, gone: bool) -> None:
        self._job = job
        if gone or job["metadata"].get("deletionTimestamp"):
            self._interrupt(f"The job {self.name} was deleted.")
        elif self._pods and self._shape.kind.suspended(job):
            self._interrupt(f"The job {self.name} was suspended after it had started, as when a queue preempts it.")

    def pods_changed(self, present: list[Object], gone: list[Object]) -> None:
        ours = []
        for pod in gone + present:
            rank = self._shape.kind.rank(pod)
            if rank < self._shape.nodes and self._pods.get(rank, pod)["metadata"]["uid"] == pod["metadata"]["uid"]:
                self._pods[rank] = pod  # never one that a controller made in its place
                self._gone |= {rank} if pod in gone else set()
                ours.append((rank, pod))
        # Removals first: when news comes in one batch its order is unknown, and a crash may be a removal's effect.
        for rank, pod in ours:
            if cause := diagnosis.disruption(pod, self._container):
                self._interruption = cause
            elif self._leaving(rank) and rank not in self._exits:
                self._interrupt(f"The pod {pod['metadata']['name']} was deleted.")
        for rank, pod in ours:
            self._follow(rank, pod)

    def _leaving(self, rank: int) -> bool:
        return rank in self._gone or "deletionTimestamp" in self._pods[rank]["metadata"]

    def _interrupt(self, cause: str) -> None:
        # Controllers delete the other pods once the first has succeeded or any has failed. That is no interruption.
        if not (0 in self._exits or any(self._exits.values())):
            self._interruption = self._interruption or cause

    def _follow(self, rank: int, pod: Object) -> None:
        ended = container_state(pod, self._container, "terminated")
        if ended and ended.get("reason") == "StartError":
            return
        if rank not in self._followers and (ended or container_state(pod, self._container, "running")):
            name, restartable = pod["metadata"]["name"], diagnosis.is_restartable(pod)
            self._followers[rank] = Follower(self._tracker.cluster, name, self._container, self.logs[rank], restartable)
        if rank in self._followers and (ended or rank in self._gone):
            self._followers[rank].terminated.set()
        if ended and not self._leaving(rank):
            self._exits.setdefault(rank, ended["exitCode"])

    def state(self) -> State:
        with self._tracker.lock:
            if not self._ended:
                state = self._assess()
                if state.phase != "ended":
                    return state
                self._ended = state
                self.stop_following()
            return self._ended

    def _assess(self) -> State:
        if not self._tracker.current():
            self._since.clear()
        codes = [follower.exit_code for follower in self._followers.values()]  # first: a follower sets it last
        for rank, follower in self._followers.items():
            if follower.error:
                raise follower.error
            # With a hole in its log a good trial could look like a failed one. After a crash nothing more is needed.
            if follower.lost and not (self._leaving(rank) and any(self._exits.values())):
                return State("ended", self._interruption or follower.lost, "evicted")
        if codes == [0] * self._shape.nodes:
            return State("ended", exit_code=0)
        for pod in self._pods.values():
            if any(event.get("reason") == "NodeNotReady" for event in self._events(pod)):
                self._interrupt(f"The node {pod['spec'].get('nodeName')} stopped answering.")
        if self._interruption:
            return State("ended", self._interruption, "evicted")
        if ended := self._ending():
            return ended
        if len(codes) == self._shape.nodes:
            return State("running")
        obstacle = self._obstacle()
        if not self._lasted("obstacle", obstacle.patience, (obstacle.phase, obstacle.patience, obstacle.outcome)):
            return State(obstacle.phase, obstacle.message)
        if len(self._pods) < self._shape.nodes and self._tracker.lags(self._job):
            self._since.clear()
            return State("starting")
        if not obstacle.outcome:
            waited = f"{self.name} has not started in {units.duration(obstacle.patience)}. " * (obstacle.patience > 60)
            raise RunError(waited + (obstacle.message or "The cluster gives no reason; see `oc get events`."))
        return State("ended", obstacle.message, obstacle.outcome)

    def _ending(self) -> State | None:
        """The end of a trial that did not plainly succeed, once all that can be known about it is known."""
        for rank, pod in self._pods.items():
            if pod.get("status", {}).get("reason") == "DeadlineExceeded":
                outcome: Outcome = "timed-out" if rank in self._followers else "evicted"
                return State("ended", f"The pod {pod['metadata']['name']} ran past its deadline.", outcome)
        failures = [code for code in self._exits.values() if code]
        failures += [follower.exit_code for follower in self._followers.values() if follower.exit_code]
        over = [
            rank in self._gone or (rank in self._exits and diagnosis.is_over(pod, self._container))
            for rank, pod in self._pods.items()
        ]
        settled = over == [True] * self._shape.nodes
        if failures and not settled:
            settled = self._lasted("failure", _HELD_AFTERMATH if self._shape.holds else _AFTERMATH)
        unread = any(follower.terminated.is_set() and not follower.finished for follower in self._followers.values())
        return self._conclude(failures[0] if failures else 0) if settled and not unread else None

    def _conclude(self, code: int) -> State:
        for pod in self._pods.values():
            if code and (container_state(pod, self._container, "terminated") or {}).get("reason") == "OOMKilled":
                return State("ended", f"The pod {pod['metadata']['name']} was OOMKilled.", "host-oom", code)
        span = self.placement()
        if len(self._followers) < self._shape.nodes and span.finished - span.started > _RENDEZVOUS:
            return State("ended", f"The pods of {self.name} gave up waiting for one that never started.", "evicted")
        if not code and not self._gone and any(follower.exit_code is None for follower in self._followers.values()):
            return State("ended", f"The end of the log of {self.name} could not be read.", "evicted")
        return State("ended", exit_code=code)

    def _obstacle(self) -> Obstacle:
        shape = self._shape
        obstacles = []
        for rank, pod in self._pods.items():
            if label(pod, kueue.MANAGED) and pod["spec"].get("schedulingGates"):
                obstacles.append(self._queued(pod))
            elif not pod["spec"].get("nodeName"):
                known = {"oversized": shape.oversized, "autoscaled": shape.autoscaled, "pinned": shape.pinned}
                obstacles.append(diagnosis.unscheduled(pod, self._events(pod), **known))
            elif rank not in self._followers:
                obstacles.append(diagnosis.unstarted(pod, self._container, self._events(pod)))
        if len(self._pods) < shape.nodes:
            obstacles.append(self._missing_pods())
        return min(obstacles, key=lambda obstacle: (obstacle.patience, obstacle.phase != "waiting"))

    def _queued(self, item: Object) -> Obstacle:
        if not (queue := label(item, resources.QUEUE)):
            return Obstacle("waiting", "the job is suspended")
        reason = self._tracker.queue_reason(item)
        if not reason and time.time() - self._created > _NO_CONTROLLER:
            reason = "Kueue gives no reason, so check that this LocalQueue exists"
        return kueue.waiting(queue, reason)

    def _missing_pods(self) -> Obstacle:
        kind = self._shape.kind
        if kind.suspended(self._job):
            self._since.pop("no pods", None)
            return self._queued(self._job)
        if ending := kinds.ending(self._job):
            cause = f"The job {self.name} has ended, and its pods are gone: {ending.get('message', ending['type'])}"
            return Obstacle("waiting", cause, 3, "evicted")
        # A TrainJob's pods are made by a batch Job two levels down.
        events = [
            event for name in (self.name, f"{self.name}-node-0") for event in self._tracker.events(name, self._job)
        ]
        if refusal := diagnosis.refusal(events, freeing=self._freeing):
            return refusal
        if self._lasted("no pods", _SLOW_CONTROLLER if self._tracker.saw_pods else _NO_CONTROLLER):
            advice = "Check that its controller runs, or use --backend job."
            return Obstacle(
                "waiting", f"Nothing has made the pods of the {kind.resource.kind} {self.name}. {advice}", 0
            )
        return Obstacle("starting", "")

    def _events(self, pod: Object) -> list[Object]:
        events = self._tracker.events(pod["metadata"]["name"], pod)
        return [event for event in events if event["involvedObject"].get("uid") == pod["metadata"]["uid"]]

    def _lasted(self, matter: str, seconds: float, detail: object = None) -> bool:
        """Whether this matter has stood for that long with the same detail."""
        now = time.monotonic()
        if matter not in self._since or self._since[matter][1] != detail:
            self._since[matter] = now, detail
        return now - self._since[matter][0] >= seconds

    def placement(self) -> Placement:
        with self._tracker.lock:
            pods = [pod for _, pod in sorted(self._pods.items())]
            spans = [self._span(rank) for rank in self._followers]
        now = self._finished or time.time()
        scheduled = [epoch(entry["lastTransitionTime"]) for pod in pods if (entry := condition(pod, "PodScheduled"))]
        started = min((start for start, _ in spans), default=now)
        return Placement(
            nodes=[pod["spec"]["nodeName"] for pod in pods if pod["spec"].get("nodeName")],
            pods=[pod["metadata"]["name"] for pod in pods],
            namespace=self._tracker.cluster.namespace,
            image=diagnosis.pulled_image(pods[0], self._container) if pods else None,
            gpus=self._shape.gpus,
            created=self._created,
            scheduled=min(started, max([self._created, *scheduled])) if scheduled else now,
            started=started,
            finished=max(started, max((end or now for _, end in spans), default=now)),
        )

    def _span(self, rank: int) -> tuple[float, float | None]:
        """When a container began and ended. Its status tells whole seconds, and its log the fractions."""
        pod, follower = self._pods[rank], self._followers[rank]
        ended = container_state(pod, self._container, "terminated") or {}
        times = ended or container_state(pod, self._container, "running") or {}
        first, last = (epoch(at.decode()) if at else None for at in (follower.position.first, follower.position.last))
        start = epoch(times["startedAt"]) if times.get("startedAt") else first or self._created
        start = min(first, start + 1) if first else start
        if follower.exit_code is not None:
            return start, last
        return start, max(epoch(ended["finishedAt"]), last or 0) if ended.get("finishedAt") else None

    def node_labels(self) -> dict[str, dict[str, str]]:
        """What its pods selected, by their node. Kueue adds the labels of the flavor that it chose."""
        with self._tracker.lock:
            specs = [pod["spec"] for pod in self._pods.values()]
        return {spec["nodeName"]: spec.get("nodeSelector") or {} for spec in specs if spec.get("nodeName")}

    def heartbeat_targets(self) -> list[tuple[Resource, str]]:
        """Its pods, or while it has none its ConfigMap, which is much larger."""
        with self._tracker.lock:
            pods = [(resources.PODS, pod["metadata"]["name"]) for pod in self._pods.values()]
        return [] if self.removed else pods or [(resources.CONFIG_MAPS, self.name)]

    def release(self, at: float) -> None:
        for pod in self.placement().pods:
            self._tracker.cluster.patch(resources.PODS, pod, {"metadata": {"annotations": {resources.GATE: repr(at)}}})

    def stop_following(self) -> None:
        with self._tracker.lock:
            self._finished = self._finished or time.time()
            self._tracker.forget(self._job)
            for follower in self._followers.values():
                follower.stop()

    def remove(self) -> None:
        if self.removed:
            return
        self.stop_following()
        cluster = self._tracker.cluster
        if self._shape.holds and self._ended and self._ended.exit_code and not self._ended.outcome:
            self.held = True
            self._removals.live.discard(self.name)
            log.warning(
                "Holding the failed trial and its GPUs: `oc rsh -n %s %s`. To free them: `fms-perf clean --all "
                "--name %s`.",
                cluster.namespace,
                self.placement().pods[0],
                label(self._job, resources.BENCHMARK),
            )
        else:
            # The garbage collector would get to the rest, but later. The pods are not forced: the scheduler would hand
            # out their GPUs while the processes still hold the memory.
            pods = [(resources.PODS, pod) for pod in self.placement().pods]
            children = [(child, self.name) for child in self._shape.kind.children(self._shape.nodes)]
            self._removals.remove(self.name, [(self._shape.kind.resource, self.name), *pods, *children])
        self.removed = True


def wait_to_end(jobs: Mapping[str, Job]) -> None:
    """Logs each change of a job's state meanwhile, under its key."""
    shown: dict[str, State] = {}
    while True:
        time.sleep(0.25)  # first, since a job that is over counts as running until its log has been read
        states = {name: state for name, job in jobs.items() if (state := job.state()).phase != "ended"}
        if not states:
            return
        for name, state in states.items():
            if shown.get(name) != state:
                log.info("%s: %s %s", name, state.phase, plain(state.message))
        shown = states
