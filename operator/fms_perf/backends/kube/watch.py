"""One watch on one kind of object, kept up for as long as it is wanted."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator

import urllib3

from fms_perf.backends.kube.client import ApiError, Cluster, Unreachable
from fms_perf.backends.kube.resources import Object, Resource

_WATCH_SECONDS = 50
"""Under the idle limit of common load balancers, which drop a quiet connection without a word."""


class Stream:
    """A long response that one thread reads and another may cut short."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.stopped = threading.Event()
        self.rest = b""
        """The unfinished line at which the last response ended."""
        self._response: urllib3.BaseHTTPResponse | None = None

    def batches(self, path: str, timeout: float, **query: str) -> Iterator[list[bytes]]:
        """Lines, without their ends, as they arrive."""
        response = self._response = self.cluster.stream(path, timeout=timeout, **query)
        pending = bytearray()
        try:
            while not self.stopped.is_set() and (data := response.read1(1 << 20)):
                pending += data
                if b"\n" in data:
                    *lines, rest = bytes(pending).split(b"\n")
                    pending = bytearray(rest)
                    yield lines
            self.rest = bytes(pending)
        finally:
            response.close()

    def stop(self) -> None:
        self.stopped.set()
        if self._response:
            with contextlib.suppress(OSError, RuntimeError, ValueError):  # it has been closed
                self._response.shutdown()


class Watch:
    """`changed` hears, in order, of the matching objects that are new or different, and of those that are gone."""

    def __init__(
        self, cluster: Cluster, resource: Resource, selector: str, changed: Callable[[list[Object], list[Object]], None]
    ) -> None:
        self._objects: dict[str, Object] = {}
        self.error: Exception | None = None
        """Why it has stopped."""
        self.current = True
        """False while the server is away, when no news means nothing."""
        self._cluster, self._selector, self._changed = cluster, selector, changed
        self._path = cluster.path(resource)
        self._stream = Stream(cluster)
        self._version = self._list()
        threading.Thread(target=self._run, name=f"watch-{resource.plural}", daemon=True).start()

    def stop(self) -> None:
        self._stream.stop()

    def _list(self) -> str:
        answer = self._cluster.request("GET", self._path, labelSelector=self._selector)
        before, self._objects = self._objects, {item["metadata"]["uid"]: item for item in answer["items"] or []}
        self._changed(list(self._objects.values()), [item for uid, item in before.items() if uid not in self._objects])
        self.current = True
        return str(answer["metadata"]["resourceVersion"])

    def _run(self) -> None:
        try:
            while not self._stream.stopped.is_set():
                try:
                    self._follow()
                except (Unreachable, ApiError, urllib3.exceptions.HTTPError, ValueError) as error:
                    if isinstance(error, ApiError) and error.status in (401, 403):
                        raise
                    self.current = False
                    if not self._stream.stopped.wait(0.2):
                        self._version = self._list()
        except Exception as error:  # for the engine's thread to raise
            self.error = error

    def _follow(self) -> None:
        query = {"labelSelector": self._selector, "resourceVersion": self._version, "allowWatchBookmarks": "true"}
        limit = _WATCH_SECONDS
        for lines in self._stream.batches(self._path, limit + 10, watch="true", timeoutSeconds=str(limit), **query):
            for event in map(json.loads, lines):
                item = event["object"]
                if event["type"] == "ERROR":  # as a rule, our version is too old
                    raise ApiError(item.get("code", 410), item.get("message", ""))
                self._version = item["metadata"]["resourceVersion"]
                if event["type"] == "DELETED":
                    self._objects.pop(item["metadata"]["uid"], None)
                    self._changed([], [item])
                elif event["type"] != "BOOKMARK":
                    self._objects[item["metadata"]["uid"]] = item
                    self._changed([item], [])
        self._stream.stopped.wait(0.05)
