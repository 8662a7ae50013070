"""Watches on pods, jobs, events and Kueue's Workloads, that serve any number of jobs."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Protocol

from fms_perf.backends.kube import kueue, resources
from fms_perf.backends.kube.client import ApiError, Cluster
from fms_perf.backends.kube.resources import Object, Resource, label
from fms_perf.backends.kube.watch import Watch

_Key = tuple[str, str]
_QUOTA_LAG = 10
"""Seconds for which a quota may go on counting a pod that is gone."""


class Listener(Protocol):
    def pods_changed(self, present: list[Object], gone: list[Object]) -> None: ...

    def job_changed(self, job: Object, *, gone: bool) -> None: ...


def _key(item: Object) -> _Key:
    return label(item, resources.JOB), label(item, resources.ATTEMPT)


class Tracker:
    def __init__(self, cluster: Cluster, selector: str, kind: Resource) -> None:
        self.cluster, self._selector = cluster, selector
        self.lock = threading.RLock()
        """Held while listeners are told anything."""
        self.saw_pods = False
        self._listeners: dict[_Key, Listener] = {}
        self._pods: dict[str, Object] = {}
        self._jobs: dict[str, Object] = {}
        self._events: dict[str, dict[str, Object]] = defaultdict(dict)
        self._workloads: dict[str, Object] = {}
        """By the uid of their job."""
        self._last_freed = -float(_QUOTA_LAG)
        self._watches: list[Watch] = []
        try:
            self._watches.append(Watch(cluster, resources.PODS, selector, self._pods_changed))
            self._watches.append(Watch(cluster, resources.EVENTS, "", self._events_changed))
            self._watches.append(Watch(cluster, kind, selector, self._jobs_changed))
            self._watch_workloads()
        except BaseException:
            self.close()
            raise

    def _watch_workloads(self) -> None:
        if (workloads := kueue.resource(self.cluster, "Workload")) and self.cluster.may("watch", workloads):
            with suppress(ApiError):
                self._watches.append(Watch(self.cluster, workloads, kueue.JOB_UID, self._workloads_changed))

    def listen(self, job: Object, listener: Listener) -> None:
        """Tells the listener what is known of the job and its pods, and then of every change."""
        with self.lock:
            self._listeners[_key(job)] = listener
            listener.job_changed(self._jobs.get(job["metadata"]["uid"], job), gone=False)
            listener.pods_changed([pod for pod in self._pods.values() if _key(pod) == _key(job)], [])

    def forget(self, job: Object) -> None:
        with self.lock:
            self._listeners.pop(_key(job), None)

    def events(self, name: str, since: Object) -> list[Object]:
        """The events about objects of this name since an object was created, the latest last."""
        created = since["metadata"]["creationTimestamp"]
        with self.lock:
            events = list(self._events.get(name, {}).values())
        return [event for event in events if event["metadata"]["creationTimestamp"] >= created]

    def queue_reason(self, item: Object) -> str:
        """Why Kueue has not admitted this job or pod, if it has said."""
        with self.lock:
            if workload := self._workloads.get(item["metadata"]["uid"]):
                return kueue.reason_of(workload)
            name = kueue.workload_name(self.events(item["metadata"]["name"], item))
            events = self.events(name, item) if name else []
        return str(events[-1]["message"]) if events and events[-1].get("type") == "Warning" else ""

    def lags(self, job: Object) -> bool:
        """Whether the job has pods that the watch has yet to tell of. This asks the server."""
        listed = self.cluster.list(resources.PODS, f"{self._selector},{resources.JOB}={job['metadata']['name']}")
        return any(_key(pod) == _key(job) and pod["metadata"]["uid"] not in self._pods for pod in listed)

    def freeing(self) -> bool:
        """Whether pods of earlier trials may still count against a quota."""
        with self.lock:
            leaving = any(_key(pod) not in self._listeners for pod in self._pods.values())
        return leaving or time.monotonic() - self._last_freed < _QUOTA_LAG

    def current(self) -> bool:
        """Whether what is known is up to date. Raises what has stopped a watch."""
        for watch in self._watches:
            if watch.error:
                raise watch.error
        return all(watch.current for watch in self._watches)

    def close(self) -> None:
        for watch in self._watches:
            watch.stop()

    def _pods_changed(self, present: list[Object], gone: list[Object]) -> None:
        with self.lock:
            self.saw_pods |= bool(present)
            self._pods.update((pod["metadata"]["uid"], pod) for pod in present)
            for pod in gone:
                self._pods.pop(pod["metadata"]["uid"], None)
                self._last_freed = time.monotonic()
            for key in self._listeners.keys() & map(_key, present + gone):
                self._listeners[key].pods_changed(
                    *([pod for pod in pods if _key(pod) == key] for pods in (present, gone))
                )

    def _jobs_changed(self, present: list[Object], gone: list[Object]) -> None:
        with self.lock:
            self._jobs.update((job["metadata"]["uid"], job) for job in present)
            for job in gone:
                self._jobs.pop(job["metadata"]["uid"], None)
            for job in present + gone:
                if listener := self._listeners.get(_key(job)):
                    listener.job_changed(job, gone=job["metadata"]["uid"] not in self._jobs)

    def _workloads_changed(self, present: list[Object], gone: list[Object]) -> None:
        with self.lock:
            for workload in gone:
                self._workloads.pop(label(workload, kueue.JOB_UID), None)
            self._workloads.update((label(workload, kueue.JOB_UID), workload) for workload in present)

    def _events_changed(self, present: list[Object], gone: list[Object]) -> None:
        with self.lock:
            for event in gone + present:
                name = event["involvedObject"].get("name", "")
                self._events[name].pop(event["metadata"]["uid"], None)
                if not self._events[name]:
                    del self._events[name]
            for event in sorted(present, key=lambda event: event.get("lastTimestamp") or ""):
                name = event["involvedObject"].get("name", "")
                self._events[name][event["metadata"]["uid"]] = {"message": ""} | event
