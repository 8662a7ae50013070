"""The backend for every kind of Kubernetes job."""

import contextlib
import dataclasses
import functools
import logging
import secrets
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from fms_perf.backends.kube import cache, capacity, choice, creation, kueue, manifests, pods, pulling, resources, sizing
from fms_perf.backends.kube.choice import Choice
from fms_perf.backends.kube.client import ApiError, Cluster
from fms_perf.backends.kube.heartbeat import Heartbeat
from fms_perf.backends.kube.job import KubeJob, Shape
from fms_perf.backends.kube.manifests import Manifests, Origin, Site
from fms_perf.backends.kube.removal import Removals
from fms_perf.backends.kube.resources import BY_KIND, JOB_RESOURCES, Object, Resource, label
from fms_perf.backends.kube.tracker import Tracker
from fms_perf.clients import registry
from fms_perf.errors import RunError
from fms_perf.plan.launch import Launch, Round
from fms_perf.spec import matrix
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import Slot

log = logging.getLogger(__name__)

_CONSTRAINTS = Resource("security.openshift.io/v1", "SecurityContextConstraints", "securitycontextconstraints", False)
_IMAGE_USER = 1000
"""The uid of fms-hf-tuning's images. They give it by name, which Kubernetes cannot check against runAsNonRoot."""


class KubeBackend:
    """`owner` is an ownerReference for the jobs. Closing deletes nothing, so that a later process can adopt them."""

    def __init__(
        self, cluster: Cluster, *, benchmark: str, run: str, owner: Object | None = None, pinned: Mapping[str, str] = {}
    ) -> None:
        self.cluster = cluster
        self._benchmark, self._run = benchmark, run
        self._owners = [owner] if owner else []
        self._trackers: dict[Resource, Tracker] = {}
        self._jobs: list[KubeJob] = []
        self._nodes: list[Object] | None = []
        self._pinned = dict(pinned)
        self._choices: dict[tuple[str | None, ...], Choice] = {}
        self._pods_at_once = 1
        self._node_labels: dict[str, dict[str, str]] = {}
        self._pulled: set[tuple[str, str | None]] = set()
        """Nodes and images."""
        self._removals = Removals(cluster)
        self._heartbeat: Heartbeat | None = None

    def prepare(self, spec: Spec) -> None:
        cells = [cell.spec for cell in matrix.expand(spec) if cell.runs] or [spec]
        self.expect(*cells)
        if spec.cluster.queue:
            kueue.check_queue(self.cluster, spec.cluster.queue)
        self.resolve(cells[0], cells[0].variants[0])
        chosen = self.choice_for(cells[0])
        if not spec.backend or chosen.runtime:
            log.info("Using %s", chosen)
        if spec.cluster.queue and (doubt := choice.queue_doubt(self.cluster, self.sample(cells[0]))):
            log.warning("%s", doubt)
        stated = pods.stated_resources(cells[0].pod_template)
        if limits := sizing.defaults(cells[0].workload.gpus, stated, self._namespace.bounds)["limits"]:
            log.info("The namespace demands limits: a pod gets %s. podTemplate can set others.", sizing.listed(limits))
        for launch in cache.fetches(spec):
            pinned = dataclasses.replace(launch, variant=self.resolve(spec, launch.variant))
            name = launch.job_name(self._benchmark, self._run)
            cache.fill(functools.partial(self._start, name, pinned, fetch=True), launch)
        self.close()  # the fetch jobs' watches

    def expect(self, *cells: Spec) -> None:
        """Says what will run, so that a quota can be shared among the most pods that run at once."""
        self._pods_at_once = max(pods_at_once(cell) * cell.decision.parallel for cell in cells)

    def choice_for(self, spec: Spec) -> Choice:
        """The kind of job is chosen once, so that all trials of a run get the same."""
        key = spec.backend, spec.cluster.training_runtime
        if key not in self._choices:
            self._choices[key] = choice.choose(self.cluster, spec, functools.partial(self.sample, spec))
        return self._choices[key]

    def sample(self, spec: Spec, chosen: Choice | None = None) -> Manifests:
        """The objects of a trial of the first variant, for dry runs."""
        image = spec.image_of(spec.variants[0]) or ""
        variant = spec.variants[0].model_copy(update={"image": self._pinned.get(image, image)})
        launch = Launch(Slot(variant=variant.name), spec, variant, steps=None)
        site = self._site(chosen or self.choice_for(spec))
        return manifests.build("fms-perf-dry-run", launch, Origin(self._benchmark, self._run), site)

    def resolve(self, spec: Spec, variant: Variant) -> Variant:
        image = spec.image_of(variant) or ""
        if image not in self._pinned:
            self._pinned[image] = pin(image)
        return variant.model_copy(update={"image": self._pinned[image]})

    def check_fit(self, launches: Round) -> None:
        together = [launch for launch in launches if launch.gate is not None]
        if len(together) < 2:
            return
        all_pods = [pod for launch in together for pod in [self._build("fit", launch).pod] * launch.workload.nodes]
        nodes = None if together[0].spec.cluster.autoscaled else self.cluster.list_if_allowed(resources.NODES)
        if cause := capacity.shortfall(all_pods, nodes, self.cluster.list_if_allowed(resources.QUOTAS) or []):
            raise RunError(f"{len(together)} jobs cannot run at once: {cause}. Lower the concurrency.")

    def start(self, name: str, launch: Launch, folder: Path) -> KubeJob:
        if any(job.held for job in self._jobs):  # each would keep its GPUs
            cluster = launch.spec.cluster.model_copy(update={"hold": False})
            launch = dataclasses.replace(launch, spec=launch.spec.model_copy(update={"cluster": cluster}))
        if launch.workload.gpus and launch.gate is None and launch.spec.decision.parallel == 1:
            self._pull(name, launch)  # not while the other jobs of a round hold their GPUs
        return self._start(name, launch, folder)

    def remove(self, name: str) -> None:
        if name in self._removals.live:
            self._discard(name, [JOB_RESOURCES[chosen.backend] for chosen in self._choices.values()])
            return
        for chosen in self._choices.values():
            job = self.cluster.get(JOB_RESOURCES[chosen.backend], name)
            if job and label(job, resources.RUN) == manifests.label_value(self._run):
                self.cluster.delete(JOB_RESOURCES[chosen.backend], name)

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
        self._heartbeat = None
        for job in self._jobs:
            job.stop_following()
        for tracker in self._trackers.values():
            tracker.close()
        self._trackers.clear()
        with contextlib.suppress(ApiError):  # `left_behind` names it
            self._removals.finish(patient=False)

    def left_behind(self) -> str | None:
        return self._removals.left_behind(self._benchmark)

    @functools.cached_property
    def _namespace(self) -> Site:
        """What holds for every job of the run. It is read once, so that all trials get the same pod."""
        limit_ranges = self.cluster.list_if_allowed(resources.LIMIT_RANGES) or []
        bounds = sizing.Bounds(limit_ranges, self.cluster.list_if_allowed(resources.QUOTAS) or [], self._pods_at_once)
        user = None if self.cluster.serves(_CONSTRAINTS) else _IMAGE_USER
        return Site(user=user, bounds=bounds, node_labels=self._node_labels)

    def _site(self, chosen: Choice) -> Site:
        as_written = chosen.as_written and not self._owners  # a Benchmark's author may have no right to that
        return dataclasses.replace(
            self._namespace, backend=chosen.backend, runtime=chosen.runtime, as_written=as_written
        )

    def _oversized(self, pod: Object) -> bool:
        """The list of nodes can be long, so it is read again only when it says no."""
        if self._nodes is not None and not capacity.room(pod, self._nodes):
            self._nodes = self.cluster.list_if_allowed(resources.NODES)
        return self._nodes is not None and not capacity.room(pod, self._nodes)

    def _build(self, name: str, launch: Launch, *, fetch: bool = False) -> Manifests:
        origin = Origin(self._benchmark, self._run, {resources.ATTEMPT: secrets.token_hex(4)})
        return manifests.build(name, launch, origin, self._site(self.choice_for(launch.spec)), fetch=fetch)

    def _pull(self, name: str, trial: Launch) -> None:
        self._pulled |= {(node, at.image) for job in self._jobs for at in [job.placement()] for node in at.nodes}
        pod = self._build(name, trial).pod
        if self._oversized(pod):
            return
        for number, node in enumerate(pulling.nodes_without_image(trial, pod, self._nodes or ())):
            if (node, trial.image) not in self._pulled:
                self._pulled.add((node, trial.image))
                launch = pulling.launch_on(node, number, trial)
                log.info("Pulling %s onto %s, without a GPU.", trial.image, node)
                with tempfile.TemporaryDirectory() as folder, contextlib.suppress(RunError):
                    job = self._start(launch.job_name(self._benchmark, self._run), launch, Path(folder), fetch=True)
                    try:
                        pulling.wait_for(job)
                    finally:
                        job.remove()

    def _start(self, name: str, launch: Launch, folder: Path, *, fetch: bool = False) -> KubeJob:
        for earlier in self._jobs:
            self._node_labels |= earlier.node_labels()
        built = self._build(name, launch, fetch=fetch)
        self._removals.live.add(name)
        self._removals.finish(patient=True)
        self._removals.live.add(name)  # again, in case an earlier job of this name has just been removed
        resource, workload, cluster = built.kind.resource, launch.workload, launch.spec.cluster
        if resource not in self._trackers:
            selector = f"{resources.OURS},{resources.RUN}={manifests.label_value(self._run)}"
            self._trackers[resource] = Tracker(self.cluster, selector, resource)
        shape = Shape(
            built.kind,
            nodes=1 if fetch else workload.nodes,
            gpus=0 if fetch else workload.gpus * workload.nodes,
            pinned=bool(launch.nodes),
            oversized=self._oversized(built.pod),
            autoscaled=cluster.autoscaled,
            holds=cluster.hold and not fetch,
        )
        creating = False
        try:
            adopted = creation.existing(self.cluster, built)
            creating = not adopted
            job = adopted or creation.create(self.cluster, built, self._owners)
            creation.hand_over(self.cluster, built, job)
            started = KubeJob(self._trackers[resource], job, shape, folder, self._removals)
        except creation.NotOurs:
            self._removals.live.discard(name)
            raise
        except RunError, OSError, KeyboardInterrupt:  # nobody else knows of these objects yet
            if creating:
                self._discard(name, [BY_KIND[item["kind"]] for item in reversed(built.objects)])
            raise
        self._jobs = [*(earlier for earlier in self._jobs if earlier.held or not earlier.removed), started]
        self._heartbeat = self._heartbeat or Heartbeat(self.cluster, self._heartbeat_targets)
        if adopted:
            self._heartbeat.beat_now()
        return started

    def _heartbeat_targets(self) -> list[tuple[Resource, str]]:
        return [target for job in self._jobs for target in job.heartbeat_targets()]

    def _discard(self, name: str, kinds: Iterable[Resource]) -> None:
        """Removes what a start that was cut short may have made."""
        for resource in kinds:
            try:
                self._removals.remove(name, [(resource, name)])
            except ApiError:  # what may not be deleted was not created, and the first error says more
                self._removals.live.discard(name)


def pods_at_once(spec: Spec) -> int:
    """The pods of one round."""
    return spec.workload.nodes * sum(member.count for _, member in spec.members())


def pin(image: str) -> str:
    """By digest, unless the registry cannot be asked."""
    try:
        return registry.pin(image)
    except registry.Unreachable as error:
        log.warning("%s The digest that the first pod pulls will be used.", error)
        return image
