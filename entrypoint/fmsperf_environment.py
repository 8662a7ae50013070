"""What a trial ran on."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any


def packages(path: list[str]) -> dict[str, str]:
    """The versions that an import would find on this path. Folder names say it far faster than their metadata."""
    found: dict[str, str] = {}
    for entry in path:
        with suppress(OSError):
            for item in sorted(Path(entry).glob("*-info")):
                name, _, version = item.stem.partition("-")
                if item.suffix == ".egg-info":
                    from importlib.metadata import PathDistribution

                    version = PathDistribution(item).version
                if version:
                    found.setdefault(canonical(name), version)
    return found


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def machine() -> dict[str, Any]:
    cpu = os.uname().machine
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        cpu = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), cpu)
    return {"python": sys.version.split()[0], "cpu": cpu, "node": os.environ.get("NODE_NAME") or os.uname().nodename}


def libraries(device: Any) -> dict[str, Any]:
    """What only a training process knows."""
    found: dict[str, Any] = {"python": sys.version.split()[0]}
    if device.type == "cuda":
        import torch

        properties = torch.cuda.get_device_properties(device)
        found.update(cuda=torch.version.cuda, gpu=properties.name, gpu_memory=properties.total_memory)
        with suppress(Exception):  # A build without NCCL.
            found["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return found
