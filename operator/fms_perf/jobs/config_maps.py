"""A job's ConfigMaps. The Benchmark gets copies, so that they hold still and need not be on the cluster."""

import posixpath
from dataclasses import dataclass, field

from fms_perf.backends.kube import carried
from fms_perf.backends.kube.resources import CONFIG_MAPS, Object
from fms_perf.errors import UsageError
from fms_perf.jobs.source import Source

MOST_BYTES = 256 * 2**10
"""Of all copies together. Other ConfigMaps are mounted from the cluster."""


@dataclass
class ConfigMaps:
    source: Source
    _data: dict[str, dict[str, str] | None] = field(default_factory=dict)

    def data(self, name: str) -> dict[str, str] | None:
        """None for one that cannot be read, or that holds more than text."""
        if name not in self._data:
            item = self.source.lookup(CONFIG_MAPS, name)
            data = None if item is None or item.get("binaryData") else item.get("data") or {}
            if unquoted := [key for key, text in (data or {}).items() if not isinstance(text, str)]:
                raise UsageError(f"In the ConfigMap {name}, {unquoted[0]} is not text. Put its value in quotes.")
            self._data[name] = data
        return self._data[name]

    def inline(self, container: Object) -> None:
        """Gives a container the values that it would take from ConfigMaps."""
        sources, variables = [], {}
        for entry in container.pop("envFrom", None) or ():
            data = self.data(entry["configMapRef"]["name"]) if "configMapRef" in entry else None
            if data is None:
                sources.append(entry)
            for key, text in (data or {}).items():
                name = entry.get("prefix", "") + key
                variables[name] = {"name": name, "value": _literal(text)}
        for variable in container.pop("env", None) or ():
            named = (variable.get("valueFrom") or {}).get("configMapKeyRef")
            name, value = variable["name"], (self.data(named["name"]) or {}).get(named["key"]) if named else None
            variables[name] = variable if value is None else {"name": name, "value": _literal(value)}
        container.update(env=list(variables.values()), envFrom=sources)

    def mounted(self, pod_spec: Object, container: Object) -> dict[str, str]:
        """The text of each file that a container gets from them, by its path."""
        files = {}
        for mount in container.get("volumeMounts") or ():
            volumes = [volume for volume in pod_spec.get("volumes") or () if volume["name"] == mount["name"]]
            for named in carried.sources({"volumes": volumes}):
                data = self.data(named["name"]) or {}
                paths = {item["path"]: item["key"] for item in named.get("items") or ()} or {key: key for key in data}
                for path, key in paths.items():
                    inside = posixpath.relpath(path, mount.get("subPath") or ".")
                    if key in data and not inside.startswith("../"):
                        files[posixpath.normpath(f"{mount['mountPath']}/{inside}")] = data[key]
        return files

    def unmount(self, pod_spec: Object, container: Object, path: str) -> None:
        """Takes out a mount that gives only this file, and its volume unless another container has it."""
        mounts = container["volumeMounts"]
        for mount in list(mounts):
            if list(self.mounted(pod_spec, {"volumeMounts": [mount]})) == [path]:
                mounts.remove(mount)
                users = [*pod_spec["containers"], *(pod_spec.get("initContainers") or ())]
                used = {each["name"] for user in users for each in user.get("volumeMounts") or ()}
                pod_spec["volumes"] = [volume for volume in pod_spec["volumes"] if volume["name"] in used]

    def copies(self, pod_spec: Object) -> dict[str, dict[str, str]]:
        copies, room = {}, MOST_BYTES
        for name in dict.fromkeys(named["name"] for named in carried.sources(pod_spec)):
            data = self.data(name)
            if data and (size := sum(len(text.encode()) for text in data.values())) <= room:
                copies[name], room = data, room - size
        return copies


def _literal(text: str) -> str:
    """Kubernetes expands a variable's value, but not one that comes from a ConfigMap."""
    return text.replace("$", "$$") if "$(" in text or "$$" in text else text
