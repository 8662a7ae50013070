"""The training settings that the built-in trainer and fms-hf-tuning share."""

from __future__ import annotations

import math
from typing import Any

from fmsperf.channel import Failure
from fmsperf.protocol import Settings

OWN_DATA = ("training_data_path", "data_config_path")
GPU_ROW_LENGTH = {"synthetic": 1400, "random-tokens": 2048}
"""For the default model on a GPU: rows that fill most of its 2,048 positions."""
_AMPERE = 8
"""The first compute capability with bfloat16 and flash attention."""
_TRAINER_DEFAULTS = {"num_train_epochs": 3, "per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}


def arguments(settings: Settings) -> dict[str, Any]:
    """The workload's arguments over the defaults. A real job gets none that would change how it trains."""
    workload = settings.workload
    training = {
        "num_train_epochs": 1,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 4 if workload["model"] or settings.realistic else 1,
        "learning_rate": 1e-5,
        "lr_scheduler_type": "cosine",
        "max_seq_length": 4096,
        "save_strategy": "no",
    }
    ours = {"report_to": "none", "disable_tqdm": True, "seed": settings.seed}
    chosen = {} if workload["origin"] and settings.on_gpus else _for_device(settings)
    if workload["origin"] and workload["trainer"] == "fms":
        training = {}
    # Only the user's own programs are confined, so our trainers are given no other place to save in.
    harmless = {
        "save_model_dir": f"{settings.output}/final",
        "logging_dir": f"{settings.output}/logs",
        "push_to_hub": False,
    }
    kept = {key: value for key, value in harmless.items() if workload["args"].get(key) and not workload["origin"]}
    return {**training, **ours, **chosen, **workload["args"], **kept, "output_dir": settings.output}


def _for_device(settings: Settings) -> dict[str, Any]:
    """fms-hf-tuning's own defaults, bfloat16 and flash attention, stand wherever they can run."""
    workload = settings.workload
    args, is_fms = workload["args"], workload["trainer"] == "fms"
    if not settings.on_gpus:
        return {"torch_dtype": "float32", "use_flash_attn": False} if is_fms else {}
    modern = (settings.compute_capability or _AMPERE) >= _AMPERE
    chosen: dict[str, Any] = {}
    if settings.realistic and not {"torch_dtype", "bf16", "fp16"} & args.keys():
        if not modern:
            chosen.update(torch_dtype="float32", fp16=True, per_device_train_batch_size=2)
        elif not is_fms:
            chosen["torch_dtype"] = "bfloat16"
    if is_fms and not (modern and settings.has_flash_attention and args.get("torch_dtype") != "float32"):
        chosen["use_flash_attn"] = False
    return chosen


def global_batch(args: dict[str, Any], processes: int) -> int:
    size = _positive(args, "per_device_train_batch_size") * _positive(args, "gradient_accumulation_steps")
    return max(1, int(size)) * processes


def planned_steps(args: dict[str, Any], rows: int, batch: int) -> int:
    """Optimizer steps of the full run. We count them, because transformers 4.52 changed how it rounds."""
    if args.get("max_steps", -1) not in (-1, 0, None):
        return int(_positive(args, "max_steps"))
    return math.ceil(_positive(args, "num_train_epochs") * max(1, rows // batch))


def steps_to_feed(settings: Settings, planned: int) -> int:
    """Those that a trial times or repeats."""
    return min(planned, settings.steps + len(settings.repeat) + 1) if settings.steps else planned


def _positive(args: dict[str, Any], name: str) -> float:
    value = args.get(name, _TRAINER_DEFAULTS.get(name))
    if not isinstance(value, (int, float)) or value <= 0:
        raise Failure(f"args.{name} is {value!r}, and must be a number above 0.")
    return value
