"""The one way to the device that trains: torch's own module for it. NVIDIA's and AMD's GPUs both have `torch.cuda`."""

from __future__ import annotations

import os
import sys
from typing import Any

from fmsperf.channel import Failure, read_settings


def module_of(device: Any) -> Any:
    """None for the CPU."""
    return None if device.type == "cpu" else getattr(sys.modules["torch"], device.type, None)


def is_gpu(module: Any) -> bool:
    """Whether its queue and its allocator can be watched."""
    return all(hasattr(module, name) for name in ("Event", "current_stream", "memory_stats_as_nested_dict"))


def check(device: Any) -> None:
    """Ends the trial at once where its steps would say nothing about the job."""
    torch = sys.modules.get("torch")
    if device.type != "cpu" and not hasattr(module_of(device), "synchronize"):
        failure = Failure(f"Steps on a `{device.type}` device cannot be timed, since torch cannot wait for it.")
    elif device.type == "cpu" and torch and read_settings().on_gpus and not torch.cuda.is_available():
        advice = "Use a build that suits this GPU and its driver, or train on the CPU with --gpus 0."
        failure = Failure(f"The trial was given a GPU, but torch {torch.__version__} cannot use it. {advice}", "error")
    else:
        return
    failure.report()
    os._exit(1)
