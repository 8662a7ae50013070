"""The pods that each kind of job would start."""

import copy
import logging
from dataclasses import dataclass, field

from fms_perf.backends.kube import runtimes
from fms_perf.backends.kube.resources import CLUSTER_RUNTIMES, TRAINING_RUNTIMES, Object, Resource
from fms_perf.errors import UsageError
from fms_perf.jobs.source import Source

log = logging.getLogger(__name__)

_JOB_SETS = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
_ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
_RANK = "$(PET_NODE_RANK)"
_LISTS_BY = {"containers": "name", "initContainers": "name", "env": "name", "volumes": "name"}
_LISTS_BY |= {"volumeMounts": "mountPath"}


@dataclass(frozen=True)
class Layout:
    templates: dict[str, Object]
    """A pod template for each role, the first node's first."""
    container: str
    """The name of the trainer's container, where the kind prescribes one."""
    nodes: int
    processes: int | None = None
    """For each node, if the job states a number."""
    variables: dict[str, str] = field(default_factory=dict)
    """What its controller sets for a command beside torchrun's options."""
    runtime: str | None = None
    """A TrainJob's, as KIND/NAME."""


def of(source: Source) -> Layout:
    return {"PyTorchJob": _pytorch_job, "TrainJob": _train_job, "Job": _batch_job}[source.job["kind"]](source)


def _pytorch_job(source: Source) -> Layout:
    spec = source.job["spec"]
    roles = {role: part for role, part in sorted(spec["pytorchReplicaSpecs"].items()) if part.get("replicas") != 0}
    if not roles:
        raise UsageError(f"spec.pytorchReplicaSpecs of {source.label} has no replicas. Give a copy of it some.")
    nodes = sum(int(part.get("replicas") or 1) for part in roles.values())
    processes = _number(spec.get("nprocPerNode") or (spec.get("elasticPolicy") or {}).get("nProcPerNode"))
    world = "$(PET_NNODES)" if processes is None else "$(FMS_PERF_PROCESSES)"
    variables = {"RANK": _RANK, "WORLD_SIZE": world} if "Master" in roles else {}
    templates = {role: part["template"] for role, part in roles.items()}
    if "Master" not in roles:  # a trial always has one, and so counts its workers from its second node
        variables = _ranks(next(iter(templates.values())), "replica-index")
    return Layout(templates, "pytorch", nodes, processes, variables)


def _ranks(template: Object, index: str) -> dict[str, str]:
    """The variables that take a node's rank from this label or annotation, which another kind of job lacks."""
    variables = [variable for container in template["spec"]["containers"] for variable in container.get("env", ())]
    return {each["name"]: _RANK for each in variables if f"/{index}'" in str(each.get("valueFrom"))}


def _batch_job(source: Source) -> Layout:
    spec = source.job["spec"]
    pods = int(spec.get("completions") or spec.get("parallelism") or 1)
    together = spec.get("completionMode") == "Indexed" and int(spec.get("parallelism") or 1) >= pods
    if pods > 1 and not together:
        log.warning("The %d pods of %s do not train together, so a trial is one of them.", pods, source.label)
    return Layout({"pod": spec["template"]}, "pytorch", pods if together else 1)


def _train_job(source: Source) -> Layout:
    spec = source.job["spec"]
    trainer = spec.get("trainer") or {}
    processes, named = _number(trainer.get("numProcPerNode")), spec["runtimeRef"]["name"]
    resource = TRAINING_RUNTIMES if spec["runtimeRef"].get("kind") == TRAINING_RUNTIMES.kind else CLUSTER_RUNTIMES

    def layout(template: Object, nodes: int, processes: int | None) -> Layout:
        ranks = {"JOB_COMPLETION_INDEX": _RANK} | _ranks(template, "job-completion-index")
        return Layout({"node": template}, "node", nodes, processes, ranks, f"{resource.kind}/{named}")

    if spec.get("initializer"):
        log.warning("Trials do not run the initializers of %s: its claims must hold their downloads.", source.label)
    # A job on the cluster has a JobSet, in which the controller has put it all together.
    if (not source.documents or _holds(source, _JOB_SETS)) and (job_set := source.lookup(_JOB_SETS, source.name)):
        job = _trainer_job(job_set["spec"])["template"]["spec"]
        return layout(job["template"], int(job.get("parallelism") or 1), processes)
    if list(trainer.get("command") or ()) == ["tune", "run"]:
        raise UsageError(
            f"Only the controller knows the torchtune command of {source.label}. Apply the job with `suspend: true` "
            f"and use --from trainjob/{source.name}."
        )
    runtime = _runtime(source, resource, named)
    policy = runtime.get("mlPolicy") or {}
    if "mpi" in policy:
        raise UsageError(f"{source.label} is started by MPI (mlPolicy.mpi). Give a copy of it a runtime for torch.")
    replicated = _trainer_job(runtime["template"]["spec"])
    template = replicated["template"]["spec"]["template"]
    for patch in _patches(spec, replicated["name"]):
        template = _merged(template, patch)
    own = {key: trainer[key] for key in ("image", "command", "args", "env") if trainer.get(key)}
    own |= {"resources": trainer["resourcesPerNode"]} if trainer.get("resourcesPerNode") else {}
    template = _merged(template, {"spec": {"containers": [{"name": "node", **own}]}})
    nodes = int(trainer.get("numNodes") or policy.get("numNodes") or 1)
    processes = processes or _number((policy.get("torch") or {}).get("numProcPerNode"))
    return layout(template, nodes, processes)


def _holds(source: Source, resource: Resource) -> bool:
    return any(item.get("kind") == resource.kind for item in source.documents)


def _runtime(source: Source, resource: Resource, name: str) -> Object:
    if runtime := source.lookup(resource, name):
        return dict(runtime["spec"])
    if name != runtimes.STOCK:
        raise UsageError(f"Cannot read the {resource.kind} {name} of {source.label}. Add it to the file.")
    log.warning("Cannot read the runtime torch-distributed, and take it to be Kubeflow's, which adds nothing.")
    pod = {"spec": {"containers": [{"name": "node"}]}}
    return {"template": {"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": pod}}}]}}}


def _trainer_job(job_set: Object) -> Object:
    for job in job_set["replicatedJobs"]:
        labels = (job["template"].get("metadata") or {}).get("labels") or {}
        if labels.get(_ANCESTOR, job["name"]) in ("trainer", "node"):
            return dict(job)
    raise UsageError("The TrainJob's runtime has no trainer among its replicatedJobs. Name that job `node`.")


def _patches(spec: Object, target: str) -> list[Object]:
    """Pod templates to lay over the runtime's. Each release of Trainer has another field for them."""

    def aimed(field: str) -> list[Object]:
        return [entry for entry in spec.get(field) or () if {"name": target} in entry["targetJobs"]]

    patches = [{"spec": _untargeted(entry)} for entry in aimed("podSpecOverrides")]
    patches += map(_untargeted, aimed("podTemplateOverrides"))
    for entry in spec.get("runtimePatches") or ():
        job_set = ((entry.get("trainingRuntimeSpec") or {}).get("template") or {}).get("spec") or {}
        for job in job_set.get("replicatedJobs") or ():
            if job["name"] == target:
                patches.append(((job.get("template") or {}).get("spec") or {}).get("template") or {})
    return patches


def _untargeted(entry: Object) -> Object:
    return {key: value for key, value in entry.items() if key != "targetJobs"}


def _merged(base: Object, patch: Object) -> Object:
    merged = copy.deepcopy(base)
    for key, value in patch.items():
        if isinstance(value, dict) and key != "resources":
            merged[key] = _merged(merged.get(key) or {}, value)
        elif by := _LISTS_BY.get(key):
            entries = {entry[by]: entry for entry in merged.get(key) or ()}
            for entry in value or ():
                is_container = key.lower().endswith("containers")
                entries[entry[by]] = _merged(entries.get(entry[by], {}), entry) if is_container else entry
            merged[key] = list(entries.values())
        else:
            merged[key] = value
    return merged


def _number(value: object) -> int | None:
    return int(str(value)) if str(value).isdecimal() else None
