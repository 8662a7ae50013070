"""ConfigMaps that a Benchmark carries. They reach the pod inside the trial's own, so the cluster need not have them."""

from collections.abc import Iterator, Mapping

from fms_perf.backends.kube.resources import Object
from fms_perf.errors import UsageError


def mount(pod: Object, config_maps: Mapping[str, Mapping[str, str]], ours: str) -> dict[str, str]:
    """Points the pod's volumes of these ConfigMaps at the one named `ours`, and returns what that must hold."""
    data: dict[str, str] = {}
    for source in sources(pod["spec"]) if config_maps else ():
        name = str(source.get("name"))
        if name not in config_maps:
            continue
        stored = {key: f"carried-{list(config_maps).index(name)}-{key}" for key in config_maps[name]}
        items = source.get("items") or [{"key": key, "path": key} for key in stored]
        for item in items:
            if item.get("key") not in stored and not source.get("optional"):
                raise UsageError(f"A volume wants the key {item.get('key')!r} of the ConfigMap {name}, which has none.")
        source.update(name=ours, items=[item | {"key": stored[item["key"]]} for item in items if item["key"] in stored])
        data |= {stored[key]: text for key, text in config_maps[name].items()}
    return data


def sources(pod_spec: Object) -> Iterator[Object]:
    """The `configMap` of each volume that has one, and of each part of a projected volume."""
    for volume in pod_spec.get("volumes") or ():
        for holder in (volume, *((volume.get("projected") or {}).get("sources") or ())):
            if isinstance(holder.get("configMap"), dict):
                yield holder["configMap"]
