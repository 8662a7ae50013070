"""Whether a Benchmark could run on a cluster, and how to mend what stands in the way. Nothing is created."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from fms_perf.backends.kube import capacity, manifests, monitoring, resources
from fms_perf.backends.kube.backend import KubeBackend
from fms_perf.backends.kube.client import ApiError, Cluster
from fms_perf.backends.kube.resources import JOB_RESOURCES, Object, Resource, condition, label
from fms_perf.clients import gpu_metrics, registry
from fms_perf.errors import FmsPerfError, RunError
from fms_perf.plan.launch import Launch
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.cluster import Cluster as Options
from fms_perf.trial import Slot

Status = Literal["ok", "warning", "failed"]
"""With a warning, comparisons still run."""
Answer = tuple[Status, str] | tuple[Status, str, str]

_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False)
_NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
_LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
_INSTALL = {"pytorchjob": "the Kubeflow Training Operator", "trainjob": "Kubeflow Trainer and JobSet"}
_STILL_COMPARES = "Comparisons run without it, with GPU figures from the pod's own sampler."


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    message: str
    next_step: str | None = None


@dataclass
class Checkup:
    cluster: Cluster
    spec: Spec
    images: list[str]
    """With none, the repository is checked."""
    prometheus_url: str | None

    def run(self) -> Iterator[Check]:
        first = _attempt("cluster", self._namespace)
        yield first
        if first.status != "failed":
            yield (jobs := _attempt("jobs", self._job_kind))
            yield (permissions := _attempt("permissions", self._permissions))
            if jobs.status == permissions.status == "ok":
                yield _attempt("admission", self._admission)
            yield _attempt("nodes", self._nodes)
            yield _attempt("quota", self._quota)
            yield _attempt("prometheus", self._prometheus)
        for image in self.images or [""]:
            yield _attempt("registry", partial(self._registry, image))

    @cached_property
    def _built(self) -> manifests.Manifests:
        variant = self.spec.variants[0]
        launch = Launch(Slot(variant=variant.name), self.spec, variant, steps=None)
        return manifests.build("fms-perf-doctor", launch, manifests.Origin("doctor", "doctor"))

    @property
    def _pods(self) -> list[Object]:
        """All that must run at once."""
        return [self._built.pod] * self.spec.workload.nodes * sum(member.count for _, member in self.spec.members())

    def _namespace(self) -> Answer:
        name = self.cluster.namespace
        version = self.cluster.request("GET", "/version").get("gitVersion")
        try:
            if not self.cluster.get(_NAMESPACES, name):
                return "failed", f"There is no namespace {name}.", "Choose one with -n, or create it."
        except ApiError as error:
            if error.status != 403:  # few users may read a namespace; the next checks will tell
                raise
        return "ok", f"Kubernetes {version} at {self.cluster.host}, namespace {name}."

    def _job_kind(self) -> Answer:
        backend = self.spec.backend_name
        offered = [name for name, resource in JOB_RESOURCES.items() if self.cluster.serves(resource)]
        if backend not in offered:
            others = " or ".join(f"--backend {name}" for name in offered)
            missing = f"The cluster has no {JOB_RESOURCES[backend].kind}."
            return "failed", missing, f"Use {others}, or install {_INSTALL.get(backend, 'it')}."
        # With no cache to fill, preparing only checks the queue.
        bare = Spec(backend=backend, variants=self.spec.variants[:1], cluster=Options(queue=self.spec.cluster.queue))
        KubeBackend(self.cluster, benchmark="doctor", run="doctor").prepare(bare)
        return "ok", f"Backends on offer: {', '.join(offered)}."

    def _permissions(self) -> Answer:
        missing = {}
        for resource, subresource, verbs in resources.permissions(self.spec.backend_name):
            if denied := [verb for verb in verbs if not self._may(verb, resource, subresource)]:
                name = ".".join(filter(None, [resource.plural, resource.group])) + f"/{subresource}" * bool(subresource)
                missing[name] = denied
        if not missing:
            return "ok", f"All that the {self.spec.backend_name} backend needs."
        listed = "; ".join(f"{', '.join(verbs)} {name}" for name, verbs in missing.items())
        grant = f"`oc adm policy add-role-to-user edit USER -n {self.cluster.namespace}`"
        return "failed", f"You may not: {listed}.", f"Ask for a Role with these. {grant} covers the built-in kinds."

    def _may(self, verb: str, resource: Resource, subresource: str) -> bool:
        attributes = {"verb": verb, "group": resource.group, "resource": resource.plural, "subresource": subresource}
        review = {"spec": {"resourceAttributes": {"namespace": self.cluster.namespace, **attributes}}}
        return bool(self.cluster.create(_REVIEWS, review)["status"]["allowed"])

    def _admission(self) -> Answer:
        resource = self._built.kind.resource
        if resource == resources.TRAIN_JOBS:  # a TrainJob is refused until its runtime exists
            resource = resources.TRAINING_RUNTIMES
        item = next(item for item in self._built.objects if item["kind"] == resource.kind)
        try:
            self.cluster.create(resource, item, dry_run=True)
        except ApiError as error:
            step = "If a webhook does not answer, its operator is down. Otherwise correct the field that is named."
            return "failed", str(error), step
        return "ok", f"A dry run of our {resource.kind} is accepted."

    def _nodes(self) -> Answer:
        if (nodes := self.cluster.list_if_allowed(resources.NODES)) is None:
            return "warning", "You may not list nodes, so GPUs were not counted.", "Trials do not need that permission."
        usable = [node for node in nodes if condition(node, "Ready") and not node["spec"].get("unschedulable")]
        open_to_us = [node for node in usable if not _barring_taints(node, self._built.pod)]
        resource = self.spec.cluster.gpu_resource
        counts = [(node, count) for node in open_to_us if (count := int(_allocatable(node).get(resource, 0)))]
        models = sorted({label(node, "nvidia.com/gpu.product") for node, _ in counts} - {""})
        found = f"{sum(count for _, count in counts)} {resource} on {len(counts)} of {len(nodes)} nodes"
        found += f" ({', '.join(models)})" if models else ""
        if capacity.room(self._built.pod, open_to_us) >= len(self._pods):
            return "ok", f"{found}."
        others = {name for node in nodes for name in _allocatable(node) if "gpu" in name or "/mig-" in name} - {
            resource
        }
        if capacity.room(self._built.pod, usable) >= len(self._pods):
            taints = {taint for node in usable for taint in _barring_taints(node, self._built.pod)}
            step = f"Tolerate {', '.join(sorted(taints))} in podTemplate.spec.tolerations."
        elif capacity.room(self._built.pod, nodes) >= len(self._pods):
            step = "The nodes that would do are cordoned or not ready: see `oc get nodes`."
        elif counts or not self.spec.workload.gpus:
            step = "Lower --gpus, --nodes or --concurrency, or check podTemplate's nodeSelector and requests."
        elif others:
            step = f"Use what the nodes offer: --set cluster.gpuResource={min(others)}."
        else:
            step = "Install the NVIDIA GPU Operator, or train on CPUs with --gpus 0."
        status: Status = "warning" if self.spec.cluster.autoscaled else "failed"
        each = f"{len(self._pods)} x {self.spec.workload.gpus} GPUs"
        return status, f"There is no room for {each}. Usable: {found}.", step

    def _quota(self) -> Answer:
        if (quotas := self.cluster.list_if_allowed(resources.QUOTAS)) is None:
            return "warning", "You may not list quotas.", "Trials do not need that permission."
        if cause := capacity.shortfall(self._pods, None, quotas):
            return "failed", f"The pods do not fit: {cause}.", "Lower --gpus or --concurrency, or ask for more quota."
        if cause := capacity.shortfall(self._pods, None, [_unused(quota) for quota in quotas]):
            return "warning", f"Other jobs hold the quota: {cause} more.", "Wait, or see `oc get pods` for them."
        if (unstated := _unstated(self._built.pod, quotas)) and self.cluster.list_if_allowed(_LIMIT_RANGES) == []:
            step = "Give them under resources in podTemplate's container `pytorch`."
            return "failed", f"A quota refuses pods that do not state {', '.join(unstated)}.", step
        names = ", ".join(quota["metadata"]["name"] for quota in quotas)
        return "ok", f"Within {names}." if quotas else "The namespace has none."

    def _registry(self, image: str) -> Answer:
        try:
            if image:
                pinned = registry.pin(image)
                return "ok", f"{image} is {'pinned already' if '@' in image else pinned.rpartition('@')[2]}."
            registry.check(self.spec.repository)
        except registry.Unreachable as error:
            return "warning", str(error), "Comparisons still run, on the digest that the first pod pulls."
        return "ok", f"{self.spec.repository} can be read."

    def _prometheus(self) -> Answer:
        if not (find := monitoring.finder(self.cluster, self.prometheus_url)):
            return "warning", "This is not OpenShift, and no --prometheus-url is given.", _STILL_COMPARES
        try:
            prometheus = find()
            gpus = gpu_metrics.exported_gpus(prometheus)
        except RunError as error:
            return "warning", str(error), _STILL_COMPARES
        if not gpus:
            step = "Have it scrape dcgm-exporter: in the GPU Operator, set dcgmExporter.serviceMonitor.enabled."
            return "warning", f"{prometheus.name} has no DCGM metrics.", step
        return "ok", f"{prometheus.name} has DCGM metrics of {gpus} GPUs."


def _attempt(name: str, check: Callable[[], Answer]) -> Check:
    try:
        return Check(name, *check())
    except FmsPerfError as error:  # its message ends with the next step
        return Check(name, "failed", str(error))


def _allocatable(node: Object) -> dict[str, str]:
    return {name: amount for name, amount in node["status"].get("allocatable", {}).items() if amount.isdigit()}


def _barring_taints(node: Object, pod: Object) -> list[str]:
    def tolerates(toleration: Object, taint: Object) -> bool:
        same_value = toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
        return same_value and all(toleration.get(key) in (None, "", taint[key]) for key in ("key", "effect"))

    barring = [taint for taint in node["spec"].get("taints", []) if taint["effect"] != "PreferNoSchedule"]
    return [t["key"] for t in barring if not any(tolerates(one, t) for one in pod["spec"].get("tolerations") or [])]


def _unused(quota: Object) -> Object:
    """The quota, less what is in use."""
    from kubernetes.utils import parse_quantity

    used = quota.get("status", {}).get("used", {})
    left = {
        k: max(0, parse_quantity(v) - parse_quantity(used.get(k, 0))) for k, v in quota["spec"].get("hard", {}).items()
    }
    return quota | {"spec": quota["spec"] | {"hard": left}}


def _unstated(pod: Object, quotas: list[Object]) -> list[str]:
    """A quota on CPU or memory admits only pods that say how much they need."""
    counted = {
        name for quota in quotas if not quota["spec"].keys() - {"hard"} for name in quota["spec"].get("hard", {})
    }
    unstated = set()
    for container in pod["spec"]["containers"]:
        asked = container.get("resources") or {}
        for name in "cpu", "memory":
            if name not in (asked.get("limits") or {}):
                stated = {name, f"requests.{name}"} if name in (asked.get("requests") or {}) else set()
                unstated |= counted & {name, f"requests.{name}", f"limits.{name}"} - stated
    return sorted(unstated)
