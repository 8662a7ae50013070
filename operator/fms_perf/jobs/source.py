"""Finds a job and the objects that it names, in a file or on the cluster."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fms_perf.backends.kube.resources import JOB_RESOURCES, Object, Resource
from fms_perf.errors import UsageError
from fms_perf.spec import yaml_values

if TYPE_CHECKING:
    from fms_perf.backends.kube.client import Cluster

Connect = Callable[[str | None], "Cluster"]
"""Takes the namespace that a document names."""
_KINDS = "PyTorchJob, TrainJob or Job"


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
        return str(metadata.get("name") or metadata["generateName"]).rstrip("-.")

    @property
    def label(self) -> str:
        return f"{self.job['kind']}/{self.name}"

    def lookup(self, resource: Resource, name: str) -> Object | None:
        """From the file if it is there. None if the cluster lacks it too, or will not show it."""
        for item in self.documents:
            if item.get("kind") == resource.kind and item["metadata"].get("name") == name:
                return item
        if not self.connect:
            return None
        from fms_perf.backends.kube.client import ApiError

        try:
            return self.connect(self.job["metadata"].get("namespace")).get(resource, name)
        except ApiError as error:
            if error.status != 403:
                raise
            return None


def read(named: str, connect: Connect, *, offline: bool = False) -> Source:
    """`named` is a file, - or KIND/NAME. With `offline`, a file is read without asking the cluster anything."""
    kind, _, name = named.partition("/")
    resource = JOB_RESOURCES.get(kind.partition(".")[0].lower().removesuffix("s"))
    is_file = "/" in name or name.endswith((".yaml", ".yml", ".json")) or os.path.isfile(named)  # noqa: PTH113
    if resource and name and not is_file:
        cluster = connect(None)
        if job := cluster.get(resource, name):
            return Source(job, connect)
        raise UsageError(f"There is no {resource.kind} {name} in the namespace {cluster.namespace}. Check -n.")
    documents = _documents(named)
    jobs = [item for item in documents if item.get("kind") in [kind.kind for kind in JOB_RESOURCES.values()]]
    if not jobs:
        held = ", ".join(dict.fromkeys(str(item.get("kind")) for item in documents)) or "nothing"
        raise UsageError(f"{named} holds no {_KINDS}, only {held:.200}." + " Use -f for that." * ("Benchmark" in held))
    # A batch Job beside a training job fetches its data, or the like.
    jobs = [job for job in jobs if job["kind"] != "Job"] or jobs
    if len(jobs) > 1:
        raise UsageError(f"{named} holds {len(jobs)} jobs. Give the one to measure a file of its own.")
    return Source(jobs[0], None if offline else connect, documents)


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
    return [item for item in documents if isinstance(item, dict) and isinstance(item.get("metadata"), dict)]
