"""What a trial ran on."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmsperf.channel import Failure
from fmsperf.system import accelerator, libraries


def packages(path: list[str]) -> dict[str, str]:
    """The versions that an import would find on this path. Folder names say it far faster than their metadata."""
    versions: dict[str, str] = {}
    for entry in path:
        with suppress(OSError):
            for item in sorted(Path(entry).glob("*-info")):
                name, _, version = item.stem.partition("-")
                if item.suffix == ".egg-info":
                    from importlib.metadata import PathDistribution

                    version = PathDistribution(item).version
                if version:
                    versions.setdefault(canonical(name), version)
    return versions


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def machine() -> dict[str, Any]:
    cpu = os.uname().machine
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        cpu = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), cpu)
    return {"python": sys.version.split()[0], "cpu": cpu, "node": os.environ.get("NODE_NAME") or os.uname().nodename}


def of_training(device: Any) -> dict[str, Any]:
    """What only a training process knows. A trial that trains without its overlay's libraries is reported as failed."""
    known: dict[str, Any] = {"python": sys.version.split()[0], "libraries": libraries.versions()}
    if passed_over := libraries.passed_over():
        advice = "Name the package for this torch's CUDA, or build an image with it."
        message = f"The trainer loaded {passed_over[0]} instead of the overlay's. {advice}"
        Failure(message, "not-installed").report()
    if accelerator.is_gpu(module := accelerator.module_of(device)):
        properties, built = module.get_device_properties(device), sys.modules["torch"].version
        known.update(cuda=built.cuda or built.hip, gpu=properties.name, gpu_memory=properties.total_memory)
        with suppress(Exception):  # A build without NCCL.
            known["nccl"] = ".".join(map(str, module.nccl.version()))
    # torch may answer with the version that it was compiled against.
    if nccl := libraries.loaded().get("libnccl"):
        with suppress(OSError, AttributeError):
            code = ctypes.c_int()
            ctypes.CDLL(str(nccl)).ncclGetVersion(ctypes.byref(code))
            known["nccl"] = f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"
    return known
