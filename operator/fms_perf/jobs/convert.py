"""An existing job as a Benchmark document without variants."""

import copy
import logging
from dataclasses import dataclass
from typing import Any

from fms_perf.backends.kube import carried
from fms_perf.backends.kube.resources import QUEUE, Object
from fms_perf.clients import registry
from fms_perf.errors import UsageError
from fms_perf.jobs import devices, layout, pod, program
from fms_perf.jobs.config_maps import ConfigMaps
from fms_perf.jobs.layout import Layout
from fms_perf.jobs.source import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Given:
    """What the user says of the job."""

    command: list[str] | None = None
    is_fms: bool = False
    """The image's own command is fms-hf-tuning's launcher."""
    gpus: int | None = None


@dataclass(frozen=True)
class Converted:
    document: dict[str, Any]
    image: str | None
    """The one that the job runs."""

    def own_image(self) -> str:
        if not self.image:
            raise UsageError("The job names no image that could be run. Name each image on the command line.")
        return self.image


def convert(source: Source, given: Given) -> Converted:
    shape, maps = layout.of(source), ConfigMaps(source)
    # Workers are often copies of the master, whose warnings need saying only once.
    specs: dict[str, tuple[dict[str, Any], str | None]] = {}
    for role, template in shape.templates.items():
        if not any(template == shape.templates[other] for other in specs):
            specs[role] = _spec(source, shape, copy.deepcopy(template), maps, given)
    (first, (spec, image)), *others = specs.items()
    for role, (other, _) in others:
        if other["workload"] != spec["workload"]:
            raise UsageError(
                f"The {role} and the {first} of {source.label} differ in {_differing(spec, other, 'workload')}, and "
                "all nodes of a trial are alike. Let one command serve both: torchrun knows each node's rank."
            )
        if other["podTemplate"] != spec["podTemplate"]:
            log.warning("Every node gets the %s's pod, although the %s's differs from it.", first, role)

    labels = source.job["metadata"].get("labels") or {}
    if QUEUE in labels:
        spec["cluster"]["queue"] = labels[QUEUE]
    try:
        spec["repository"] = registry.parse(image or "").repository
    except UsageError:  # a placeholder, as in a template
        image = None
    metadata = {"name": source.name, "namespace": source.job["metadata"].get("namespace")}
    return Converted({"metadata": metadata, "spec": spec}, image)


def _spec(
    source: Source, shape: Layout, template: Object, maps: ConfigMaps, given: Given
) -> tuple[dict[str, Any], str | None]:
    trainer = pod.trainer_of(template["spec"], shape.container)
    image = trainer.get("image")
    if given.command:
        trainer.update(command=given.command, args=_kept_arguments(trainer, given.command))
    for container in trainer, *(template["spec"].get("initContainers") or ()):
        maps.inline(container)
    files = maps.mounted(template["spec"], trainer)
    try:
        runs = program.of(trainer, files, is_fms=given.is_fms, vouched=bool(given.command))
    except (AttributeError, TypeError, ValueError) as error:  # all else has been checked
        raise UsageError(
            f"The config that SFT_TRAINER_CONFIG_JSON_* gives is malformed: {error}. Correct it."
        ) from None
    if runs.config_file:  # so that nobody edits a copy which is not read
        maps.unmount(template["spec"], trainer, runs.config_file)
    resource, gpus = pod.gpus_of(trainer)
    stated = shape.processes if given.gpus is None else given.gpus
    if not gpus and (claimed := devices.claimed_gpus(source, template["spec"], trainer, stated)):
        resource, gpus = "claims", claimed
    workload = {"origin": source.label, **runs.workload, "gpus": gpus, "nodes": shape.nodes}
    if "command" in workload:
        variables = dict(shape.variables)
        if shape.processes not in (None, max(1, gpus)):
            variables["PET_NPROC_PER_NODE"] = str(shape.processes)
            variables |= {"WORLD_SIZE": str((shape.processes or 1) * shape.nodes)} if "WORLD_SIZE" in variables else {}
        workload["env"] |= variables
    pod_template = pod.template(template, trainer, source.name)
    cluster: dict[str, Any] = {"gpuResource": resource} if resource else {}
    cluster |= {"originRuntime": shape.runtime} if shape.runtime else {}
    cluster["configMaps"] = maps.copies(pod_template["spec"])
    for named in carried.sources(pod_template["spec"]):
        if named["name"] not in cluster["configMaps"] and source.documents and maps.data(named["name"]):
            log.warning("The ConfigMap %s is too large to travel, so trials mount the cluster's.", named["name"])
    return {"workload": workload, "cluster": cluster, "podTemplate": pod_template}, image


def _kept_arguments(container: Object, command: list[str]) -> list[str]:
    """As in Kubernetes, `args` follow another command, unless they are the old one's script or the new one has them."""
    args = [str(word) for word in container.get("args", ())]
    if not args:
        return []
    names = {args[0].partition("=")[0], *(word.partition("=")[0] for word in args if word.startswith("--"))}
    is_script = container.get("command") and not args[0].startswith("--")
    if is_script or any(word.partition("=")[0] in names for word in command):
        log.warning("--command replaces the job's args too, so it must give all that the program needs.")
        return []
    log.info("The job's args follow --command.")
    return args


def _differing(one: Object, other: Object, part: str) -> str:
    keys = dict.fromkeys([*one[part], *other[part]])
    return " and ".join(key for key in keys if one[part].get(key) != other[part].get(key))
