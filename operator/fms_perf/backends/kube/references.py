"""Whether the claims, Secrets, ConfigMaps and service account that a pod names exist, and are free to use."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from fms_perf.backends.kube import capacity
from fms_perf.backends.kube.client import ApiError, Cluster
from fms_perf.backends.kube.resources import CONFIG_MAPS, MANAGED_BY, NODES, PODS, Object, Resource, label

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
SECRETS = Resource("v1", "Secret", "secrets")
ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
_EXCLUSIVE = ["ReadWriteOnce"], ["ReadWriteOncePod"]

Status = Literal["ok", "warning", "failed"]
"""With a warning, comparisons still run."""
Answer = tuple[Status, str] | tuple[Status, str, str]


def check(cluster: Cluster, pods: list[Object], ours: str) -> Answer:
    """For the pods that must run at once. `ours` is the name of the ConfigMap that comes with each job."""
    wanted: dict[tuple[Resource, str], set[str]] = defaultdict(set)
    for resource, name, keys in _named(pods[0]["spec"]):
        if (resource, name) != (CONFIG_MAPS, ours):
            wanted[resource, name].update(keys)
    problems, doubts = [], []
    for (resource, name), needed in wanted.items():
        what = f"{resource.kind} {name}"
        try:
            item = cluster.get(resource, name)
        except ApiError as error:
            if error.status != 403:
                raise
            doubts.append(f"you may not read {what}")
            continue
        if item is None:
            problems.append(f"there is no {what}")
        elif lacking := sorted(needed - {*(item.get("data") or ()), *(item.get("binaryData") or ())}):
            problems.append(f"{what} has no key {', '.join(lacking)}")
        elif resource == CLAIMS and (modes := item["spec"].get("accessModes")) in _EXCLUSIVE:
            if holder := _holder(cluster, name, pods[0], shares_a_node=modes == ["ReadWriteOnce"]):
                problems.append(f"{what} is {modes[0]}, and {holder}")
            elif len(pods) > 1 and modes == ["ReadWriteOncePod"]:
                problems.append(f"{what} serves one pod, and {len(pods)} run at once")
            elif len(pods) > 1:
                doubts.append(f"{what} serves one node, which all {len(pods)} pods must then share")
    if problems:
        return "failed", f"In {cluster.namespace}, {'; '.join(problems)}.", "Create or mend each, or choose another -n."
    if doubts:
        return "warning", f"In {cluster.namespace}, {'; '.join(doubts)}.", "A pod that cannot start will say why."
    listed = ", ".join(f"{resource.kind} {name}" for resource, name in wanted)
    return "ok", f"Present: {listed}." if wanted else "The pod names no claim, Secret or ConfigMap."


def _holder(cluster: Cluster, claim: str, trial: Object, *, shares_a_node: bool) -> str | None:
    """Which other pod keeps a trial from mounting the claim, and what to do about it."""
    for pod in cluster.list_if_allowed(PODS) or ():
        node, is_over = pod["spec"].get("nodeName"), pod["status"].get("phase") in ("Succeeded", "Failed")
        if (
            not node
            or is_over
            or label(pod, MANAGED_BY) == "fms-perf"
            or (CLAIMS, claim, []) not in _named(pod["spec"])
        ):
            continue
        held = f"the pod {pod['metadata']['name']} holds it on {node}"
        if not shares_a_node:
            return held
        selector = trial["spec"].get("nodeSelector") or {}
        nodes = [each for each in cluster.list_if_allowed(NODES) or () if capacity.room(trial, [each])]
        if [each["metadata"]["name"] for each in nodes] != [node] and selector.get("kubernetes.io/hostname") != node:
            return f"{held}, so trials need a copy of the claim or a nodeSelector for that node"
    return None


def _named(spec: Object) -> Iterator[tuple[Resource, str, list[str]]]:
    """What the pod cannot start without, with the keys that it takes from each."""
    references: list[tuple[Resource, Object | None]] = [
        (SECRETS, entry) for entry in spec.get("imagePullSecrets") or ()
    ]
    references.append((ACCOUNTS, {"name": spec.get("serviceAccountName")}))
    for volume in spec.get("volumes") or ():
        references.append((CLAIMS, volume.get("persistentVolumeClaim")))
        for holder in (volume, *((volume.get("projected") or {}).get("sources") or ())):
            references += [(SECRETS, holder.get("secret")), (CONFIG_MAPS, holder.get("configMap"))]
    for container in (*spec["containers"], *(spec.get("initContainers") or ())):
        for source in container.get("envFrom") or ():
            references += [(SECRETS, source.get("secretRef")), (CONFIG_MAPS, source.get("configMapRef"))]
        for source in (variable.get("valueFrom") or {} for variable in container.get("env") or ()):
            references += [(SECRETS, source.get("secretKeyRef")), (CONFIG_MAPS, source.get("configMapKeyRef"))]
    for resource, reference in references:
        if not isinstance(reference, dict) or reference.get("optional"):
            continue
        if name := reference.get("name") or reference.get("secretName") or reference.get("claimName"):
            holders = [reference, *(reference.get("items") or ())]
            yield resource, str(name), [holder["key"] for holder in holders if "key" in holder]
