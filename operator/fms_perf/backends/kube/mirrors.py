"""Gives a pod that runs the user's own program a copy-on-write view of each volume that outlives it.

Where the program has such a volume, the pod mounts a new folder of that volume, which the entrypoint fills with links.
"""

import copy
import hashlib
import json
import posixpath
from pathlib import PurePosixPath

from fms_perf.backends.kube.resources import Object
from fms_perf.errors import UsageError
from fms_perf.protocol import REAL_VOLUMES, WRITABLE_VOLUMES, Variable
from fms_perf.spec.workload import Workload

_PRIVATE_VOLUMES = {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI", "image"}
_OF_THE_NODE = ("/proc", "/sys", "/run", "/var/run", "/etc", "/usr", "/lib", "/lib64")
_SOURCES = "/fms-perf/entrypoint"


def confine(pod: Object, workload: Workload, trial: str) -> None:
    """`trial` is any text that no other trial has."""
    spec = pod["spec"]
    trainer, others = spec["containers"][0], [*spec["containers"][1:], *(spec.get("initContainers") or ())]
    variables = {entry["name"]: entry.get("value") for entry in trainer["env"]} | workload.env
    allowed = [entry.strip() for entry in str(variables.get(Variable.ALLOW)).split(",")]
    is_the_users = workload.trainer == "command" or workload.origin or any("SFT_TRAINER_C" in key for key in variables)
    if "all" in allowed or not is_the_users:
        return
    if any(container.get("volumeDevices") for container in (trainer, *others)):
        raise UsageError("The pod has a raw block device (volumeDevices), which cannot be protected. Take it out.")
    folder = f".fms-perf-{hashlib.sha256(trial.encode()).hexdigest()[:12]}"
    mirrored: list[dict[str, str]] = []
    ours: list[Object] = []
    for volume in [volume for volume in spec["volumes"] if _is_lasting(volume)]:
        mounts = [
            mount
            for container in (*others, trainer)
            for mount in container.get("volumeMounts") or ()
            if mount["name"] == volume["name"] and not _is_within(mount["mountPath"], "/fms-perf", *allowed)
        ]
        if (base := _base(volume, mounts, spec)) is not None:
            whole = {"name": volume["name"]} | ({"subPath": base} if base else {})
            ours.append(whole | {"mountPath": f"{REAL_VOLUMES}/{len(mirrored)}", "readOnly": True})
            ours.append(whole | {"mountPath": f"{WRITABLE_VOLUMES}/{len(mirrored)}"})
            mirrored.append(_redirect([mount for mount in mounts if mount["name"] == volume["name"]], base, folder))
    told = json.dumps({"folder": folder, "volumes": mirrored}).replace("$", "$$")
    trainer["env"].append({"name": Variable.MIRRORS, "value": told})
    if mirrored:
        for container in others:
            container["volumeMounts"] = [*(container.get("volumeMounts") or ()), *copy.deepcopy(ours[::2])]
        spec["initContainers"] = [_filler(trainer, ours), *(spec.get("initContainers") or ())]
        trainer["volumeMounts"] += ours


def _is_lasting(volume: Object) -> bool:
    is_device = _is_within(str((volume.get("hostPath") or {}).get("path")), "/dev")
    return not (is_device or _PRIVATE_VOLUMES & volume.keys() or volume.keys() == {"name"})


def _is_within(path: str, *folders: str) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders if folder.startswith("/"))


def _base(volume: Object, mounts: list[Object], spec: Object) -> str | None:
    """The subfolder that holds all that may be written. None if the volume needs no mirror, or can have none."""
    host = volume.get("hostPath") or {}
    holds_no_work = _is_within(host.get("path", ""), *_OF_THE_NODE) or host.get("type", "")[:4] not in ("", "Dire")
    is_read_only = any(part.get("readOnly") for part in volume.values() if isinstance(part, dict))
    writable = []
    for mount in (mount for mount in mounts if not (is_read_only or mount.get("readOnly"))):
        if holds_no_work:
            mount["readOnly"] = True
        elif mount.pop("subPathExpr", None):  # a new folder for each pod, which the kubelet would make and leave
            mount["name"] = f"own-{len(spec['volumes'])}"
            spec["volumes"].append({"name": mount["name"], "emptyDir": {}})
        else:
            inside = PurePosixPath("/", mount.get("subPath") or "")
            writable.append(inside.parent if inside.suffix else inside)  # which may be a file
    return posixpath.commonpath(writable).lstrip("/") if writable else None


def _redirect(mounts: list[Object], base: str, folder: str) -> dict[str, str]:
    """Points the mounts below `base` at the mirror, and returns for each path which part of that it shows."""
    shown = {}
    for mount in mounts:
        inside = PurePosixPath(mount.get("subPath") or "")
        if inside.is_relative_to(base) and not mount.get("subPathExpr"):
            shown[posixpath.normpath(mount["mountPath"])] = str(inside.relative_to(base))
            mount["subPath"] = str(PurePosixPath(base, folder, "output", inside.relative_to(base)))
    return shown


def _filler(trainer: Object, mounts: list[Object]) -> Object:
    """It makes the mirrors as the pod's user, which the kubelet would do as root, before any container sees them."""
    sources = [mount for mount in trainer["volumeMounts"] if mount["mountPath"] == _SOURCES]
    shared = {key: trainer[key] for key in ("image", "imagePullPolicy", "securityContext") if trainer.get(key)}
    amounts = {part: trainer.get("resources", {}).get(part) or {} for part in ("requests", "limits")}
    own = {
        "name": "fms-perf-mirrors",
        "command": ["python", "-m", "fmsperf.confinement.mirror"],
        "env": [{"name": "PYTHONPATH", "value": f"{_SOURCES}/entrypoint.zip"}, trainer["env"][-1]],
        "resources": {part: {key: each[key] for key in each if "/" not in key} for part, each in amounts.items()},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [*sources, *mounts],
    }
    return copy.deepcopy(own | shared)
