"""Finds a job and the objects that it names, in a file or on the cluster."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fms_perf.backends.kube.resources import JOB_RESOURCES, Object, Resource
from fms_perf.errors import UsageError
from fms_perf.jobs import shapes
from fms_perf.spec import yaml_values

if TYPE_CHECKING:
    from fms_perf.backends.kube.client import Cluster

Connect = Callable[[str | None], "Cluster"]
"""Takes the namespace that a document names."""
_KINDS = "PyTorchJob, TrainJob or batch Job"
_APP_WRAPPERS = Resource("workload.codeflare.dev/v1beta2", "AppWrapper", "appwrappers")


@dataclass(frozen=True)
class Source:
    job: Object
    connect: Connect | None
    """None where the cluster must not be asked."""
    documents: list[Object] = field(default_factory=list)
    """All that the job's file holds."""

    @property
    def name(self) -> str:
        metadata = self.job["metadata"]
        return str(metadata.get("name") or metadata.get("generateName") or "job").rstrip("-.")

    @property
    def label(self) -> str:
        return f"{self.job['kind']}/{self.name}"

    def lookup(self, resource: Resource, name: str) -> Object | None:
        """From the file if it is there. None if the cluster lacks it too, or will not show it."""
        for item in self.documents:
            if (
                item.get("kind") == resource.kind
                and isinstance(own := item["metadata"], dict)
                and own.get("name") == name
            ):
                return shapes.checked(item, resource.kind)
        if not self.connect:
            return None
        from fms_perf.backends.kube.client import ApiError

        try:
            found = self.connect(self.job["metadata"].get("namespace")).get(resource, name)
        except ApiError as error:
            if error.status != 403:
                raise
            return None
        return found and shapes.checked(found, resource.kind)


def read(named: str, connect: Connect, *, offline: bool = False) -> Source:
    """`named` is a file, - or KIND/NAME. With `offline`, a file is read without asking the cluster anything."""
    kind, _, name = named.partition("/")
    kind, _, group = kind.lower().partition(".")
    resource = (JOB_RESOURCES | {"appwrapper": _APP_WRAPPERS}).get(kind.removesuffix("s"))
    is_file = "/" in name or name.endswith((".yaml", ".yml", ".json")) or os.path.isfile(named)  # noqa: PTH113
    if resource and name and not is_file and (not group or group.endswith(resource.group)):
        cluster, offline = connect(None), False
        if not (job := cluster.get(resource, name)):
            raise UsageError(f"There is no {resource.kind} {name} in the namespace {cluster.namespace}. Check -n.")
        if resource != _APP_WRAPPERS:
            return Source(shapes.checked(job, resource.kind), connect)
        documents = _unwrapped(job)
    else:
        documents = [part for item in _documents(named) for part in _unwrapped(item)]
    jobs = [item for item in documents if _kind(item) in [kind.kind for kind in JOB_RESOURCES.values()]]
    if not jobs:
        held = ", ".join(dict.fromkeys(map(_kind, documents))) or "nothing"
        way_on = "Copy the trainer's pod into a PyTorchJob or a batch Job, or give its command with --command alone."
        raise UsageError(
            f"{named} holds no {_KINDS}, only {held:.200}. {'Use -f for that.' if 'Benchmark' in held else way_on}"
        )
    # A batch Job beside a training job fetches its data, or the like.
    jobs = [job for job in jobs if job["kind"] != "Job"] or jobs
    if len(jobs) > 1:
        raise UsageError(f"{named} holds {len(jobs)} jobs. Give the one to measure a file of its own.")
    return Source(shapes.checked(jobs[0], jobs[0]["kind"]), None if offline else connect, documents)


def _documents(named: str) -> list[Object]:
    try:
        with sys.stdin.buffer if named == "-" else Path(named).open("rb") as file:
            data = file.read(yaml_values.MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"--from {named}: {error.strerror}. Name a file, or a {_KINDS} on the cluster as in pytorchjob/NAME."
        ) from None
    documents = []
    for document in yaml_values.documents(data, named, ("podTemplate",)):  # whose values keep their YAML types
        listed = document.get("items") if isinstance(document, dict) else None  # as `oc get -o yaml` prints several
        documents += listed if isinstance(listed, list) else [document]
    return [{"metadata": {}} | item for item in documents if isinstance(item, dict)]


def _unwrapped(item: Object) -> list[Object]:
    """An AppWrapper stands for its components, which run in its namespace and its queue."""
    if item.get("kind") != _APP_WRAPPERS.kind:
        return [item]
    wrapper = shapes.checked(item, _APP_WRAPPERS.kind)
    outer, parts = wrapper["metadata"], [component["template"] for component in wrapper["spec"]["components"]]
    for part in parts:
        own = part.get("metadata", {})
        part["metadata"] = outer | own | {"labels": own.get("labels", {}) | outer.get("labels", {})}
    return parts


def _kind(item: Object) -> str:
    """Volcano, among others, has a kind named Job too."""
    kind, group = str(item.get("kind")), str(item.get("apiVersion", "")).rpartition("/")[0]
    return f"Job of {group}" if kind == "Job" and group not in ("", "batch") else kind
