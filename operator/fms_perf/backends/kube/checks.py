"""Whether a Benchmark could run on a cluster, and how to mend what stands in the way. Nothing is created."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from fms_perf.backends.kube import capacity, choice, kueue, manifests, monitoring, references, resources, sizing
from fms_perf.backends.kube.backend import KubeBackend, pods_at_once
from fms_perf.backends.kube.choice import Choice
from fms_perf.backends.kube.client import ApiError, Cluster, tolerating
from fms_perf.backends.kube.references import Answer, Status
from fms_perf.backends.kube.resources import JOB_RESOURCES, Object, Resource, condition, label
from fms_perf.clients import gpu_metrics, registry
from fms_perf.errors import FmsPerfError, RunError
from fms_perf.spec.benchmark import Spec

_NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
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

    def __post_init__(self) -> None:
        self._chosen = Choice(self.spec.backend or "job")  # stays if none will do, so that the other checks can run

    def run(self) -> Iterator[Check]:
        first = _attempt("cluster", self._namespace)
        yield first
        if first.status != "failed":
            yield (jobs := _attempt("jobs", self._job_kind))
            yield (permissions := _attempt("permissions", self._permissions))
            if jobs.status == permissions.status == "ok":
                yield _attempt("admission", self._admission)
            yield _attempt("references", self._references)
            yield _attempt("nodes", self._nodes)
            yield _attempt("quota", self._quota)
            yield _attempt("prometheus", self._prometheus)
        for image in self.images or [""]:
            yield _attempt("registry", partial(self._registry, image))

    @cached_property
    def _backend(self) -> KubeBackend:
        backend = KubeBackend(self.cluster, benchmark="doctor", run="doctor")
        backend.expect(self.spec)
        return backend

    @cached_property
    def _built(self) -> manifests.Manifests:
        return self._backend.sample(self.spec, self._chosen)

    @property
    def _pods(self) -> list[Object]:
        """All that must run at once."""
        return [self._built.pod] * pods_at_once(self.spec)

    def _namespace(self) -> Answer:
        name = self.cluster.namespace
        version = self.cluster.request("GET", "/version").get("gitVersion")
        with tolerating(403):  # few users may read a namespace; the next checks will tell
            if not self.cluster.get(_NAMESPACES, name):
                return "failed", f"There is no namespace {name}.", "Choose one with -n, or create it."
        return "ok", f"Kubernetes {version} at {self.cluster.host}, namespace {name}."

    def _job_kind(self) -> Answer:
        named = self.spec.backend
        offered = [name for name, resource in JOB_RESOURCES.items() if self.cluster.serves(resource)]
        if named and named not in offered:
            others = " or ".join(f"--backend {name}" for name in offered)
            missing = f"The cluster has no {JOB_RESOURCES[named].kind}."
            return "failed", missing, f"Use {others}, or install {_INSTALL.get(named, 'it')}."
        if self.spec.cluster.queue:
            kueue.check_queue(self.cluster, self.spec.cluster.queue)
        if self.images:
            with suppress(FmsPerfError):  # the registry has a check of its own
                self._backend.resolve(self.spec, self.spec.variants[0])
        self._chosen = self._backend.choice_for(self.spec)
        return "ok", f"Trials will use {self._chosen}"

    def _permissions(self) -> Answer:
        if not (missing := choice.missing_permissions(self.cluster, self._chosen)):
            return "ok", f"All that the {self._chosen.backend} backend needs."
        step = "Ask for the role `edit`, and for Kubeflow's jobs on OpenShift AI also `training-edit`."
        return "failed", f"You may not: {missing}.", step

    def _admission(self) -> Answer:
        try:
            choice.dry_run(self.cluster, self._built)
        except ApiError as error:
            step = "If a webhook does not answer, its operator is down. Otherwise correct the field that is named."
            return "failed", str(error), step
        if self.spec.cluster.queue and (doubt := choice.queue_doubt(self.cluster, self._built)):
            return "warning", doubt, "Leave out --backend to get a kind of job that Kueue manages, if there is one."
        return "ok", f"A dry run of our {self._built.kind.resource.kind} is accepted."

    def _references(self) -> Answer:
        return references.check(self.cluster, self._pods, self._built.job["metadata"]["name"])

    def _nodes(self) -> Answer:
        if (nodes := self.cluster.list_if_allowed(resources.NODES)) is None:
            return "warning", "You may not list nodes, so GPUs were not counted.", "Trials do not need that permission."
        if not self.spec.cluster.gpu_limits(1):
            return "warning", "GPUs that come from resource claims are not counted.", "A pod that waits will say why."
        usable = [node for node in nodes if condition(node, "Ready") and not node["spec"].get("unschedulable")]
        open_to_us = [node for node in usable if not _barring_taints(node, self._built.pod)]
        resource = self.spec.cluster.gpu_resource
        counts = [(node, count) for node in open_to_us if (count := int(_allocatable(node).get(resource, 0)))]
        models = sorted({label(node, "nvidia.com/gpu.product") for node, _ in counts} - {""})
        offer = f"{sum(count for _, count in counts)} {resource} on {len(counts)} of {len(nodes)} nodes"
        offer += f" ({', '.join(models)})" if models else ""
        if capacity.room(self._built.pod, open_to_us) >= len(self._pods):
            return "ok", f"{offer}."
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
        return status, f"There is no room for {each}. Usable: {offer}.", step

    def _quota(self) -> Answer:
        if (quotas := self.cluster.list_if_allowed(resources.QUOTAS)) is None:
            return "warning", "You may not list quotas.", "Trials do not need that permission."
        if cause := capacity.shortfall(self._pods, None, quotas):
            return "failed", f"The pods do not fit: {cause}.", "Lower --gpus or --concurrency, or ask for more quota."
        if cause := capacity.shortfall(self._pods, None, [_unused(quota) for quota in quotas]):
            return "warning", f"Other jobs hold the quota: {cause} more.", "Wait, or see `oc get pods` for them."
        limited = sizing.listed(self._built.pod["spec"]["containers"][0].get("resources", {}).get("limits") or {})
        names = ", ".join(quota["metadata"]["name"] for quota in quotas)
        within = f"Within {names}." if quotas else "The namespace has none."
        return "ok", within + f" Each pod is limited to {limited}." * bool(limited)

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
            step = gpu_metrics.OF_A_TENANT if prometheus.namespace else step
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
    used = capacity.amounts(quota.get("status", {}).get("used"))
    hard = capacity.amounts(quota["spec"].get("hard"))
    left = {name: max(0, limit - used.get(name, 0)) for name, limit in hard.items()}
    return quota | {"spec": quota["spec"] | {"hard": left}}
