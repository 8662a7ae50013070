"""Deletes jobs without keeping anybody waiting, and knows which may be left."""

import shlex
from collections.abc import Sequence

from fms_perf.backends.kube import heartbeat
from fms_perf.backends.kube.client import ApiError, Cluster, Unreachable
from fms_perf.backends.kube.resources import JOB_RESOURCES, Resource

_NAMED = 5


class Removals:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.live: set[str] = set()
        """The jobs that may exist. Add one before creating it: a request can take effect and never be answered."""
        self._pending: list[tuple[str, Resource, str]] = []
        """The job's name, and an object of it."""

    def remove(self, job: str, objects: Sequence[tuple[Resource, str]]) -> None:
        """The job comes first. What a server that is away cannot delete now is left for `finish`."""
        self._pending += [(job, resource, name) for resource, name in objects]
        self.finish(patient=False)

    def finish(self, *, patient: bool) -> None:
        try:
            while self._pending:
                job, resource, name = self._pending[0]
                try:
                    self._cluster.delete(resource, name, patient=patient)
                except ApiError:
                    del self._pending[0]  # asking again would not help
                    raise
                del self._pending[0]
                if resource in JOB_RESOURCES.values():
                    self.live.discard(job)
        except Unreachable:
            if patient:
                raise

    def left_behind(self, benchmark: str) -> str | None:
        if not self.live:
            return None
        names = sorted(self.live)
        listed = ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
        command = shlex.join(["fms-perf", "clean", "--all", "--name", benchmark, *self._cluster.flags])
        return (
            f"Could not remove {listed}, which may still hold GPUs. Run `{command}` once the cluster answers. "
            f"Otherwise each pod ends itself within {heartbeat.PATIENCE // 60} minutes."
        )
