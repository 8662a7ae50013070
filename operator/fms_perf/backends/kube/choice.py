"""Which kind of job this user can really run here. It asks by discovery, access reviews and dry runs alone."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import get_args

from fms_perf.backends.kube import resources, runtimes
from fms_perf.backends.kube.client import ApiError, Cluster, Unreachable
from fms_perf.backends.kube.manifests import Manifests
from fms_perf.backends.kube.resources import CLUSTER_RUNTIMES, JOB_RESOURCES, TRAIN_JOBS, TRAINING_RUNTIMES, Object
from fms_perf.backends.kube.runtimes import PatchField, Runtime
from fms_perf.errors import FmsPerfError, RunError, UsageError
from fms_perf.spec.benchmark import Spec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    backend: str
    runtime: Runtime | None = None
    """For `trainjob`: an existing one, in place of one for each job."""
    passed_over: dict[str, str] = field(default_factory=dict)
    """Why each of the backends before it would not do."""
    as_written: bool = False
    """The namespace admits the pod of a copied job without our restrictions."""

    def __str__(self) -> str:
        runtime = f" with the runtime {self.runtime.name}" if self.runtime else ""
        reasons = "".join(f" Not {backend}: {reason}" for backend, reason in self.passed_over.items())
        return f"the {self.backend} backend{runtime}.{reasons}"


Builder = Callable[[Choice], Manifests]
"""Gives the objects of a typical trial."""


def choose(cluster: Cluster, spec: Spec, build: Builder) -> Choice:
    """The backend that the spec names, or else the first that works, starting with a copied job's own."""
    chosen = _kind(cluster, spec, build)
    if not spec.workload.origin:
        return chosen
    as_written = replace(chosen, as_written=True)
    if refusal := _pod_refusal(cluster, build(as_written).pod):
        log.warning("Trials run without root and without capabilities, whatever the job's own pod has. %s", refusal)
        return chosen
    return as_written


def _pod_refusal(cluster: Cluster, pod: Object) -> str | None:
    """Admission looks at a job's pods only when its controller makes them. Quotas come last, and may have room then."""
    if not cluster.may("create", resources.PODS):
        return "You may not create pods, so there is no telling what the namespace admits."
    try:
        cluster.create(resources.PODS, pod | {"metadata": {"generateName": "fms-perf-"}}, dry_run=True)
    except ApiError as error:
        return None if "exceeded quota" in str(error) else str(error)
    return None


def _kind(cluster: Cluster, spec: Spec, build: Builder) -> Choice:
    if spec.backend:
        wanted = JOB_RESOURCES[spec.backend]
        if not cluster.serves(wanted):
            offered = [f"--backend {name}" for name, kind in JOB_RESOURCES.items() if cluster.serves(kind)]
            raise RunError(
                f"The cluster has no {wanted.kind} ({wanted.plural}.{wanted.group}). It offers {' and '.join(offered)}."
            )
        return Choice(spec.backend, _runtime(cluster, spec, build) if wanted == TRAIN_JOBS else None)
    passed_over: dict[str, str] = {}
    # Every backend needs the rights to a batch Job, so none will do where that does not.
    backends = ["job"] if spec.backend_name == "job" else dict.fromkeys([spec.backend_name, *JOB_RESOURCES])
    for backend in ["trainjob"] if spec.cluster.training_runtime else backends:
        try:
            return Choice(backend, _try(cluster, spec, backend, build), passed_over)
        except FmsPerfError as error:
            if isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status in (401, 404)):
                raise  # no login, or no namespace
            if isinstance(error, UsageError) and backend == "job":
                raise
            passed_over[backend] = str(error)
    raise RunError(" ".join(["No kind of job can run here.", *(f"{kind}: {why}" for kind, why in passed_over.items())]))


def missing_permissions(cluster: Cluster, choice: Choice) -> str:
    """As in `create, patch configmaps; get pods/log`. Empty if there are none."""
    missing = []
    for resource, subresource, verbs in resources.permissions(choice.backend):
        if resource == TRAINING_RUNTIMES and choice.runtime:
            continue
        if denied := [verb for verb in verbs if not cluster.may(verb, resource, subresource)]:
            name = ".".join(filter(None, [resource.plural, resource.group])) + f"/{subresource}" * bool(subresource)
            missing.append(f"{', '.join(denied)} {name}")
    return "; ".join(missing)


def dry_run(cluster: Cluster, built: Manifests) -> Object | None:
    """The job as the cluster would store it. None if that cannot be learnt."""
    if not built.kind.own_runtime:
        return cluster.create(built.kind.resource, built.job, dry_run=True)
    cluster.create(TRAINING_RUNTIMES, built.children[-1], dry_run=True)
    # A TrainJob is refused until its runtime exists, so the stock one stands in, where the cluster has it.
    stand_in = copy.deepcopy(built.job)
    stand_in["spec"]["runtimeRef"] |= {"kind": "ClusterTrainingRuntime", "name": runtimes.STOCK}
    try:
        return cluster.create(TRAIN_JOBS, stand_in, dry_run=True)
    except ApiError:
        return None


def queue_doubt(cluster: Cluster, built: Manifests) -> str | None:
    """Why the job may not wait in its queue. Kueue's webhook suspends the jobs that it will admit."""
    if not (stored := dry_run(cluster, built)) or built.kind.suspended(stored):
        return None
    unmanaged = f"Kueue does not manage a {built.kind.resource.kind} here"
    if built.kind.resource == resources.JOBS:
        return f"{unmanaged}. Trials wait in the queue only if it manages pods, as on OpenShift AI."
    return f"{unmanaged}, so the trials will not wait in the queue."


def _try(cluster: Cluster, spec: Spec, backend: str, build: Builder) -> Runtime | None:
    """Raises an error that says why this backend will not do."""
    resource = JOB_RESOURCES[backend]
    if not cluster.serves(resource):
        raise RunError(f"The cluster has no {resource.kind}.")
    if not cluster.may("create", resource):
        raise RunError(f"You may not create a {resource.kind}.")
    choice = Choice(backend, _runtime(cluster, spec, build) if resource == TRAIN_JOBS else None)
    if missing := missing_permissions(cluster, choice):
        raise RunError(f"You may not: {missing}.")
    built = build(choice)
    stored = dry_run(cluster, built)
    if resource == resources.JOBS:
        return None
    if not _operator_answers(cluster, built):
        raise RunError(f"No operator checks a {resource.kind}, so its CRD seems to be all that is left of one.")
    if spec.cluster.queue and stored and not built.kind.suspended(stored):
        raise RunError(f"Kueue does not manage a {resource.kind} here.")
    if choice.runtime:
        _check_pod_of_runtime(cluster, built, choice.runtime)
    return choice.runtime


def _runtime(cluster: Cluster, spec: Spec, build: Builder) -> Runtime | None:
    """The existing runtime to use. None if each job can have its own, which can hold all of the pod."""
    name = spec.cluster.training_runtime
    if not name and all(cluster.may(verb, TRAINING_RUNTIMES) for verb in ("create", "patch", "delete")):
        return None
    kind, pod_spec = "", {}
    if not name and spec.cluster.origin_runtime:
        kind, name = spec.cluster.origin_runtime.split("/")
        pod_spec = _pod_spec_of(cluster, kind, name)
    name = name or runtimes.STOCK
    if not kind:
        local = any(item["metadata"]["name"] == name for item in cluster.list_if_allowed(TRAINING_RUNTIMES) or [])
        kind = (TRAINING_RUNTIMES if local else CLUSTER_RUNTIMES).kind
    # One apiVersion hides both forms, and only administrators may read the CRD. A strict dry run tells them apart.
    for patch_field in reversed(get_args(PatchField)):
        runtime = Runtime(kind, name, patch_field, pod_spec)
        try:
            dry_run(cluster, build(Choice("trainjob", runtime)))
            return runtime
        except ApiError as error:
            if f'unknown field "spec.{patch_field}"' not in str(error):
                raise RunError(f"{error} cluster.trainingRuntime names the runtime to use.") from None
    raise RunError("Using an existing runtime needs Trainer 2.1 or later.")


def _pod_spec_of(cluster: Cluster, kind: str, name: str) -> Object:
    resource = TRAINING_RUNTIMES if kind == TRAINING_RUNTIMES.kind else CLUSTER_RUNTIMES
    try:
        if runtime := cluster.get(resource, name):
            return runtimes.pod_spec_of(runtime)
    except ApiError as error:
        if error.status != 403:
            raise
    if name != runtimes.STOCK:
        raise RunError(f"You may not create a runtime, and cannot read the job's own, {name}.")
    return {}


def _operator_answers(cluster: Cluster, built: Manifests) -> bool:
    """Uninstalling an operator leaves its CRD. Only its webhook, which goes with it, refuses a job with this fault."""
    faulty = copy.deepcopy(built.job)
    if built.kind.resource == TRAIN_JOBS:
        faulty["spec"]["runtimeRef"]["name"] = "fms-perf-no-such-runtime"
    else:
        faulty["spec"]["pytorchReplicaSpecs"]["Master"]["replicas"] = 2
    try:
        cluster.create(built.kind.resource, faulty, dry_run=True)
    except ApiError as error:
        if error.status >= 500:
            raise
        return True
    return False


def _check_pod_of_runtime(cluster: Cluster, built: Manifests, runtime: Runtime) -> None:
    trainer = built.pod["spec"]["containers"][0]
    if "@" not in trainer["image"]:
        raise RunError("On an existing runtime, a node could run an old copy of a tag that could not be looked up.")
    # OpenShift fills in the security context that Trainer 2.1 cannot pass on. Elsewhere the pod may be refused.
    if runtime.patch_field == "podTemplateOverrides":
        container = {key: trainer[key] for key in ("name", "image", "resources")}
        own = runtime.pod_spec.get("containers", [{}])[0]
        container["securityContext"] = own.get("securityContext")
        bare = {"containers": [container], "securityContext": runtime.pod_spec.get("securityContext")}
        if "PodSecurity" in (_pod_refusal(cluster, {"spec": bare}) or ""):
            raise RunError("This Trainer cannot give a pod the security context that the namespace needs.")
