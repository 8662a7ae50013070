"""Tells the cluster that somebody still follows a job.

The pod has no token, so the beat is an annotation, which the kubelet shows it as a file. A pod that sees none for
PATIENCE seconds ends itself, and `clean` takes its job for abandoned.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from fms_perf.backends.kube.resources import HEARTBEAT, Object, Resource
from fms_perf.errors import RunError

if TYPE_CHECKING:
    from fms_perf.backends.kube.client import Cluster

PATIENCE = 300
"""Long enough for the API server to be away for as long as we wait for it, or for an operator to restart."""
_BEATS = 10
"""In that time."""


class Heartbeat:
    """`targets` gives the objects to annotate, by resource and name."""

    def __init__(self, cluster: Cluster, targets: Callable[[], Iterable[tuple[Resource, str]]]) -> None:
        self._cluster, self._targets = cluster, targets
        self._due = threading.Event()
        self._stopped = False
        threading.Thread(target=self._run, name="heartbeat", daemon=True).start()

    def beat_now(self) -> None:
        self._due.set()

    def stop(self) -> None:
        self._stopped = True
        self._due.set()

    def _run(self) -> None:
        while True:
            self._due.wait(PATIENCE / _BEATS)
            self._due.clear()
            if self._stopped:
                return
            for resource, name in self._targets():
                with contextlib.suppress(RunError):  # the watches report trouble with the cluster
                    self._cluster.patch(
                        resource, name, {"metadata": {"annotations": {HEARTBEAT: str(int(time.time()))}}}
                    )


def last_beat(item: Object) -> int:
    """In seconds since the epoch; 0 if there was none."""
    beat = item["metadata"].get("annotations", {}).get(HEARTBEAT, "")
    return int(beat) if beat.isdecimal() else 0
