"""The training settings that the built-in trainer and fms-hf-tuning share."""

from __future__ import annotations

import math
from typing import Any

from fmsperf_records import Failure


def arguments(settings: dict[str, Any]) -> dict[str, Any]:
    """The workload's arguments over the defaults."""
    workload = settings["workload"]
    return {
        "num_train_epochs": 1,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 4 if workload["model"] else 1,
        "learning_rate": 1e-5,
        "lr_scheduler_type": "cosine",
        "max_seq_length": 4096,
        "optim": "adamw_torch",  # The Trainer's own default differs between releases.
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "seed": settings["seed"],
        **workload["args"],
        "output_dir": settings["output"],
    }


def global_batch(args: dict[str, Any], processes: int) -> int:
    size = _positive(args, "per_device_train_batch_size") * _positive(args, "gradient_accumulation_steps")
    return max(1, int(size)) * processes


def planned_steps(args: dict[str, Any], rows: int, batch: int) -> int:
    """Optimizer steps of the full run. We count them, because transformers 4.52 changed how it rounds."""
    if args.get("max_steps", -1) not in (-1, 0, None):
        return int(_positive(args, "max_steps"))
    return math.ceil(_positive(args, "num_train_epochs") * max(1, rows // batch))


def _positive(args: dict[str, Any], name: str) -> float:
    value = args[name]
    if not isinstance(value, (int, float)) or value <= 0:
        raise Failure(f"args.{name} is {value!r}, and must be a number above 0.")
    return value
