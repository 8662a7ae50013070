"""The user's podTemplate, merged into our pod as kubectl would merge a patch, and where a pod may run."""

import copy
from collections.abc import Mapping
from typing import Any

from fms_perf.backends.kube.kinds import KINDS
from fms_perf.backends.kube.resources import JOB, LANE, RUN, Object
from fms_perf.errors import UsageError

_TRAINER_NAMES = {None, "trainer", *(kind.container for kind in KINDS.values())}
_MERGED_BY = {"containers": "name", "initContainers": "name"}
# An entry of these is one of several alternatives, such as a value or a reference, so it is replaced whole.
_REPLACED_BY = {"env": "name", "volumes": "name", "volumeMounts": "mountPath"}
_HOST = "kubernetes.io/hostname"


def normalised(template: Object) -> Object:
    """A podTemplate as `metadata` and `spec`. Fields of the spec may stand at its top level."""
    parts = {part: template.get(part) or {} for part in ("metadata", "spec")}
    for part, value in parts.items():
        _expect(dict, value, f"podTemplate.{part}")
    loose = {key: value for key, value in template.items() if key not in parts}
    return copy.deepcopy({"metadata": parts["metadata"], "spec": loose | parts["spec"]})


def trainer_of(template: Object) -> Object:
    """What a podTemplate says of the trainer's container."""
    containers = _entries(normalised(template)["spec"].get("containers", []), "podTemplate.spec.containers")
    trainer: Object = {}
    for container in filter(_is_trainer, containers):
        trainer |= container
    return trainer


def trainer_alone(template: Object) -> Object:
    """A podTemplate without its sidecars and init containers, for a pod in which nothing would confine them."""
    alone = normalised(template)
    alone["spec"].pop("initContainers", None)
    alone["spec"]["containers"] = [trainer_of(template)]
    return alone


def _is_trainer(container: Object) -> bool:
    name = container.get("name")
    return isinstance(name, str | None) and name in _TRAINER_NAMES


def stated_resources(template: Object) -> Object:
    """The trainer's `requests` and `limits` in a podTemplate."""
    stated = {"resources": trainer_of(template).get("resources")}
    return {part: _at(stated, "resources", part) for part in ("requests", "limits")}


def customised(pod: Object, template: Object) -> Object:
    """Our pod with a podTemplate laid over it. The trainer's container stays the first."""
    patch = normalised(template)
    trainer = pod["spec"]["containers"][0]["name"]
    for container in _entries(patch["spec"].get("containers", []), "podTemplate.spec.containers"):
        name = container.get("name")
        if _is_trainer(container):
            container["name"] = trainer
            if taken := sorted({"image", "command", "args"} & container.keys()):
                raise UsageError(f"podTemplate cannot set the trainer's {taken[0]}: use variants and workload.command.")
        elif "image" not in container:
            raise UsageError(f"podTemplate: the container {name!r} has no image. The trainer's is named {trainer!r}.")
    if patch["spec"].get("restartPolicy", "Never") != "Never":
        raise UsageError("podTemplate cannot set restartPolicy: a trial that starts again would be measured wrongly.")
    merged: Object = _merge(pod, patch, "podTemplate")
    _one_volume_a_claim(merged.get("spec") or {})
    return merged


def _one_volume_a_claim(spec: Object) -> None:
    """The kubelet waits for ever on a pod with two volumes of one claim. A read-only volume's mounts stay read-only."""
    by_claim: dict[str, list[Object]] = {}
    for volume in spec.get("volumes") or ():
        if isinstance(source := volume.get("persistentVolumeClaim"), dict):
            by_claim.setdefault(str(source.get("claimName")), []).append(volume)
    for first, *others in (volumes for volumes in by_claim.values() if len(volumes) > 1):
        read_only = {each["name"]: each["persistentVolumeClaim"].pop("readOnly", False) for each in (first, *others)}
        spec["volumes"] = [volume for volume in spec["volumes"] if volume not in others]
        for container in _entries([*spec["containers"], *(spec.get("initContainers") or ())], "podTemplate"):
            for mount in _entries(container.get("volumeMounts") or [], "volumeMounts in podTemplate"):
                if (name := str(mount.get("name"))) in read_only:
                    mount |= {"name": first["name"]} | ({"readOnly": True} if read_only[name] else {})


def _merge(ours: Any, theirs: Any, path: str) -> Any:
    field = path.rpartition(".")[2]
    if isinstance(ours, dict):
        _expect(dict, theirs, path)
        merged = ours | {
            key: _merge(ours.get(key), value, f"{path}.{key}") for key, value in theirs.items() if value is not None
        }
        return {key: value for key, value in merged.items() if theirs.get(key, True) is not None}
    if isinstance(ours, list) and field == "tolerations":
        return ours + [entry for entry in _entries(theirs, path) if entry not in ours]
    if isinstance(ours, list) and (key := (_MERGED_BY | _REPLACED_BY).get(field)):
        entries = {entry[key]: entry for entry in ours}
        for entry in _entries(theirs, path):
            _expect(str, entry.get(key), f"each {key} in {path}")
            entries[entry[key]] = _merge(entries.get(entry[key]), entry, path) if field in _MERGED_BY else entry
        return list(entries.values())
    return theirs


def _entries(value: Any, path: str) -> list[Object]:
    _expect(list, value, path)
    for entry in value:
        _expect(dict, entry, f"each entry of {path}")
    return list(value)


def _expect(kind: type, value: Any, what: str) -> None:
    if not isinstance(value, kind):
        word = {"dict": "a mapping", "list": "a list", "str": "text"}[kind.__name__]
        raise UsageError(f"{what} must be {word}, but it is {value!r:.80}.")


def _at(item: Object, *path: str) -> Object:
    for key in path:
        item[key] = item.get(key) or {}
        _expect(dict, item[key], f"{key} in podTemplate")
        item = item[key]
    return item


def set_labels(pod: Object, labels: dict[str, str]) -> None:
    _at(pod, "metadata", "labels").update(labels)


def check_gpus(pod: Object, resource: str, gpus: int) -> None:
    """Device time and the number of processes follow from `gpus`, so the pod must hold just that many."""
    for amounts in (pod["spec"]["containers"][0].get("resources") or {}).values():
        if isinstance(amounts, dict) and str(amounts.get(resource, gpus)) != str(gpus):
            raise UsageError(
                f"podTemplate asks for {amounts[resource]} {resource}, but gpus is {gpus}. Use gpus alone."
            )


def drop_devices(pod: Object) -> None:
    """Takes out what a podTemplate asks of device plugins, such as GPUs and RDMA, and the networks that need it."""
    for part in "limits", "requests":
        amounts = _at(pod["spec"]["containers"][0], "resources", part)
        for name in [name for name in amounts if "/" in name]:
            del amounts[name]
    pod["spec"].pop("resourceClaims", None)
    pod["spec"]["containers"][0]["resources"].pop("claims", None)
    _at(pod, "metadata", "annotations").pop("k8s.v1.cni.cncf.io/networks", None)


def pin(pod: Object, nodes: tuple[str, ...], known_labels: Mapping[str, Mapping[str, str]]) -> None:
    """Allows only these nodes, among those that the user allows. A field selector takes one name a term.

    Kueue ignores field selectors in choosing a flavor, so the pod also selects the labels that the nodes are known by.
    """
    if shared := set.intersection(*(set(known_labels.get(node, {}).items()) for node in nodes)):
        _at(pod, "spec", "nodeSelector").update(sorted(shared))
    required = _at(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    required["nodeSelectorTerms"] = [
        term
        | {"matchFields": [*term.get("matchFields", []), {"key": "metadata.name", "operator": "In", "values": [node]}]}
        for term in _entries(required.get("nodeSelectorTerms") or [{}], "nodeSelectorTerms in podTemplate")
        for node in dict.fromkeys(nodes)
    ]


def spread(pod: Object, job: str) -> None:
    """Prefers a node for each pod of the job."""
    term = {"topologyKey": _HOST, "labelSelector": {"matchLabels": {JOB: job}}}
    _avoid(pod, "preferredDuringSchedulingIgnoredDuringExecution", {"weight": 100, "podAffinityTerm": term})


def keep_lane(pod: Object, run: str, lane: int) -> None:
    """Never shares a node with another lane of the run."""
    set_labels(pod, {LANE: str(lane)})
    others = {
        "matchLabels": {RUN: run},
        "matchExpressions": [{"key": LANE, "operator": "NotIn", "values": [str(lane)]}],
    }
    _avoid(pod, "requiredDuringSchedulingIgnoredDuringExecution", {"topologyKey": _HOST, "labelSelector": others})


def _avoid(pod: Object, field: str, term: Object) -> None:
    rules = _at(pod, "spec", "affinity", "podAntiAffinity")
    rules[field] = [*(rules.get(field) or []), term]
