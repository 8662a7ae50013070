"""The backend for every kind of Kubernetes job."""

import dataclasses
import functools
import logging
import secrets
import time
from collections.abc import Mapping
from pathlib import Path

from fms_perf.backends.kube import cache, capacity, manifests, resources
from fms_perf.backends.kube.client import ApiError, Cluster
from fms_perf.backends.kube.job import KubeJob, Shape
from fms_perf.backends.kube.manifests import Manifests, Origin
from fms_perf.backends.kube.resources import BY_KIND, JOB_RESOURCES, Object, Resource, label
from fms_perf.backends.kube.tracker import Tracker
from fms_perf.clients import registry
from fms_perf.errors import RunError
from fms_perf.plan.launch import Launch, Round
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant

log = logging.getLogger(__name__)

_CONSTRAINTS = Resource("security.openshift.io/v1", "SecurityContextConstraints", "securitycontextconstraints", False)
_IMAGE_USER = 1000
"""The uid of fms-hf-tuning's images. They give it by name, which Kubernetes cannot check against runAsNonRoot."""
_WEBHOOK_LAG = 30
"""Seconds for which Trainer's webhook, which reads from a cache, may not know of a new runtime."""


class KubeBackend:
    """`owner` is an ownerReference for the jobs. Closing deletes nothing, so that a later process can adopt them."""

    def __init__(
        self, cluster: Cluster, *, benchmark: str, run: str, owner: Object | None = None, pinned: Mapping[str, str] = {}
    ) -> None:
        self.cluster = cluster
        self._benchmark, self._run = benchmark, run
        self._owners = [owner] if owner else []
        self._trackers: dict[Resource, Tracker] = {}
        self._resource = resources.JOBS
        self._jobs: list[KubeJob] = []
        self._nodes: list[Object] | None = []
        self._pinned = dict(pinned)

    def prepare(self, spec: Spec) -> None:
        wanted = self._resource = JOB_RESOURCES[spec.backend_name]
        if not self.cluster.serves(wanted):
            offered = [f"--backend {name}" for name, kind in JOB_RESOURCES.items() if self.cluster.serves(kind)]
            raise RunError(
                f"The cluster has no {wanted.kind} ({wanted.plural}.{wanted.group}). It offers {' and '.join(offered)}."
            )
        if spec.cluster.queue:
            self._check_queue(spec.cluster.queue)
        for launch in cache.fetches(spec):
            pinned = dataclasses.replace(launch, variant=self.resolve(spec, launch.variant))
            name = launch.job_name(self._benchmark, self._run)
            cache.fill(functools.partial(self._start, name, pinned, fetch=True), launch)
        self.close()  # the fetch jobs' watches

    def resolve(self, spec: Spec, variant: Variant) -> Variant:
        image = spec.image_of(variant) or ""
        if image not in self._pinned:
            self._pinned[image] = pin(image)
        return variant.model_copy(update={"image": self._pinned[image]})

    def check_fit(self, launches: Round) -> None:
        together = [launch for launch in launches if launch.gate is not None]
        if len(together) < 2:
            return
        pods = [pod for launch in together for pod in [self._build("fit", launch).pod] * launch.workload.nodes]
        nodes = None if together[0].spec.cluster.autoscaled else self.cluster.list_if_allowed(resources.NODES)
        if cause := capacity.shortfall(pods, nodes, self.cluster.list_if_allowed(resources.QUOTAS) or []):
            raise RunError(f"{len(together)} jobs cannot run at once: {cause}. Lower the concurrency.")

    def start(self, name: str, launch: Launch, folder: Path) -> KubeJob:
        if any(job.held for job in self._jobs):  # each would keep its GPUs
            cluster = launch.spec.cluster.model_copy(update={"hold": False})
            launch = dataclasses.replace(launch, spec=launch.spec.model_copy(update={"cluster": cluster}))
        return self._start(name, launch, folder)

    def remove(self, name: str) -> None:
        job = self.cluster.get(self._resource, name)
        if job and label(job, resources.RUN) == manifests.label_value(self._run):
            self.cluster.delete(self._resource, name)

    def close(self) -> None:
        for job in self._jobs:
            job.stop_following()
        for tracker in self._trackers.values():
            tracker.close()
        self._trackers.clear()

    @functools.cached_property
    def _origin(self) -> Origin:
        return Origin(self._benchmark, self._run, user=None if self.cluster.serves(_CONSTRAINTS) else _IMAGE_USER)

    def _check_queue(self, name: str) -> None:
        """A job in a queue that is not there would wait for ever."""
        version = self.cluster.group_version("kueue.x-k8s.io")
        if not version:
            raise RunError(f"The cluster has no Kueue, so the queue {name} would never admit a job.")
        queues = self.cluster.list_if_allowed(Resource(version, "LocalQueue", "localqueues"))
        if queues is not None and name not in (names := [queue["metadata"]["name"] for queue in queues]):
            known = ", ".join(names) or "none"
            raise RunError(f"There is no LocalQueue {name} in {self.cluster.namespace}. Its queues: {known}.")

    def _oversized(self, pod: Object) -> bool:
        """The list of nodes can be long, so it is read again only when it says no."""
        if self._nodes is not None and not capacity.room(pod, self._nodes):
            self._nodes = self.cluster.list_if_allowed(resources.NODES)
        return self._nodes is not None and not capacity.room(pod, self._nodes)

    def _build(self, name: str, launch: Launch, *, fetch: bool = False) -> Manifests:
        origin = dataclasses.replace(self._origin, labels={resources.ATTEMPT: secrets.token_hex(4)})
        return manifests.build(name, launch, origin, fetch=fetch)

    def _start(self, name: str, launch: Launch, folder: Path, *, fetch: bool = False) -> KubeJob:
        built = self._build(name, launch, fetch=fetch)
        resource, workload, cluster = built.kind.resource, launch.workload, launch.spec.cluster
        if resource not in self._trackers:
            selector = f"{resources.OURS},{resources.RUN}={manifests.label_value(self._run)}"
            self._trackers[resource] = Tracker(self.cluster, selector, [resource])
        shape = Shape(
            built.kind,
            nodes=1 if fetch else workload.nodes,
            gpus=0 if fetch else workload.gpus * workload.nodes,
            pinned=bool(launch.nodes),
            oversized=self._oversized(built.pod),
            autoscaled=cluster.autoscaled,
            holds=cluster.hold and not fetch,
        )
        found = self._existing(built)
        try:
            job = found or self._create(built)
            self._hand_over(built, job)
            started = KubeJob(self._trackers[resource], job, shape, folder)
        except (ApiError, OSError, KeyboardInterrupt):  # nobody else knows of these objects yet
            if not found:
                self._discard(built)
            raise
        self._jobs = [*(earlier for earlier in self._jobs if earlier.held or not earlier.removed), started]
        return started

    def _existing(self, built: Manifests) -> Object | None:
        name = built.job["metadata"]["name"]
        while (job := self.cluster.get(built.kind.resource, name)) and job["metadata"].get("deletionTimestamp"):
            time.sleep(0.5)
        _require_ours(job, built.job)
        return job

    def _create(self, built: Manifests) -> Object:
        """The children come first, so that the pod never waits for one."""
        for child in built.children:
            self._create_child(child, self._owners)
        deadline = time.monotonic() + _WEBHOOK_LAG
        while True:
            try:
                return self.cluster.create(built.kind.resource, _owned(built.job, self._owners))
            except ApiError as error:
                if error.status == 409 and (job := self._existing(built)):  # a repeated request arrived twice
                    return job
                if "must be created before" not in str(error) or time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def _create_child(self, child: Object, owners: list[Object]) -> None:
        resource, name = BY_KIND[child["kind"]], child["metadata"]["name"]
        while True:
            try:
                self.cluster.create(resource, _owned(child, owners))
                return
            except ApiError as error:
                if error.status != 409:
                    raise
            _require_ours(self.cluster.patch(resource, name, {}), child)  # an empty patch needs no further permission
            self.cluster.delete(resource, name)  # left by an earlier job of this name
            time.sleep(0.2)

    def _hand_over(self, built: Manifests, job: Object) -> None:
        """Makes the job the owner of its children, so that however it is deleted, they go too."""
        metadata = job["metadata"]
        owners = [
            {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": metadata["name"], "uid": metadata["uid"]}
        ]
        for child in built.children:
            if not self.cluster.patch(
                BY_KIND[child["kind"]], metadata["name"], {"metadata": {"ownerReferences": owners}}
            ):
                self._create_child(child, owners)

    def _discard(self, built: Manifests) -> None:
        for item in reversed(built.objects):
            try:
                self.cluster.delete(BY_KIND[item["kind"]], item["metadata"]["name"])
            except ApiError:
                continue  # what may not be deleted was not created, and the first error says more


def pin(image: str) -> str:
    """By digest, unless the registry cannot be asked."""
    try:
        return registry.pin(image)
    except registry.Unreachable as error:
        log.warning("%s The digest that the first pod pulls will be used.", error)
        return image


def _owned(item: Object, owners: list[Object]) -> Object:
    return item | {"metadata": item["metadata"] | {"ownerReferences": owners}}


def _require_ours(found: Object | None, ours: Object) -> None:
    if found and any(label(found, key) != label(ours, key) for key in (resources.MANAGED_BY, resources.RUN)):
        name = ours["metadata"]["name"]
        raise RunError(f"The {ours['kind']} {name} is not this run's. Delete it, or choose another --name.")
