"""fms-acceleration's scenarios.yaml, as a Benchmark that runs the same experiments in an fms-hf-tuning image."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fms_perf.errors import UsageError
from fms_perf.spec.paths import EFFECTIVE_BATCH

# What that project's benchmark scripts assume unless a scenario says otherwise.
_GPUS, _EFFECTIVE_BATCHES = (1, 2), (4, 8)
_ARGUMENTS = {
    "adam_epsilon": 1e-4,
    "gradient_checkpointing": True,
    "include_tokens_per_second": True,
    "logging_steps": 10,
    "logging_strategy": "steps",
    "lr_scheduler_type": "linear",
    "max_seq_length": 4096,
    "max_steps": 100,
    "num_train_epochs": 1,
    "packing": True,
    "use_flash_attn": True,
    "warmup_steps": 10,
    "weight_decay": 0.01,
}
_OUR_DATA = "trials train on `dataset`, alpaca unless --dataset names a file"
_CANNOT_CARRY = {
    "accelerator_config": "it names a file that the pod lacks; give its content with --set args.accelerator_config",
    "dataset_text_field": _OUR_DATA,
    "response_template": _OUR_DATA,
    "training_data_path": _OUR_DATA,
    "output_dir": "each trial has a folder of its own",
}
# A framework config is named after its plugins. These are the launcher's settings for each part of a name.
_PLUGINS: dict[str, dict[str, Any]] = {
    "accelerated-peft-autogptq": {"auto_gptq": ["triton_v2"]},
    "accelerated-peft-bnb": {"bnb_qlora": ["nf4"]},
    "baseline-peft-bnb": {"bnb_qlora": ["nf4", True]},
    "aadp-padding-free": {"padding_free": ["huggingface"]},
    "padding-free": {"padding_free": ["huggingface"]},
    "multipack": {"multipack": [16]},
    "foak-fast-kernels": {"fast_kernels": [True, True, True]},
    "foak": {"fast_kernels": [True, True, True]},
}
_PART = re.compile(rf"({'|'.join(_PLUGINS)}|moe-scattermoe-granite-ep(\d{{1,4}}))(?:-|$)")


class _Scenario(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    name: str
    framework_config: list[str | None] | str | None = None
    slow: bool = False
    arguments: dict[str, Any]


class _File(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    scenarios: list[_Scenario] = Field(min_length=1)


def convert(document: dict[str, Any], source: str) -> tuple[dict[str, Any], list[str]]:
    """The Benchmark document, and a line for each setting that it does not carry over."""
    try:
        file = _File.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{source}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    dropped = [
        f"{name!r}: {_OUR_DATA if name == 'data_processing' else 'it has no meaning here'}."
        for name in file.model_extra or ()
    ]
    groups = [_group(scenario, source, dropped) for scenario in file.scenarios]
    spec = {
        "variants": [{"name": "fms-hf-tuning", "image": "release"}],
        "workload": {"dataset": {"source": "alpaca"}, "args": dict(_ARGUMENTS)},
        "matrix": {"scenario": groups, EFFECTIVE_BATCH: list(_EFFECTIVE_BATCHES), "gpus": list(_GPUS)},
        # As there, a slow scenario runs only when it is asked for, which here is by another rule.
        "require": [f"scenario != {scenario.name!r}  # marked slow" for scenario in file.scenarios if scenario.slow],
    }
    return {"metadata": {"name": "scenarios"}, "spec": spec}, dropped


def _group(scenario: _Scenario, source: str, dropped: list[str]) -> dict[str, Any]:
    where = f"of scenario {scenario.name!r}"
    args = dict(scenario.arguments)
    models = args.pop("model_name_or_path", None)
    if not models:
        raise UsageError(f"{source}: the arguments {where} lack model_name_or_path.")
    dropped += [f"{name!r} {where}: it has no meaning here." for name in scenario.model_extra or ()]
    dropped += [f"{name!r} {where}: {_CANNOT_CARRY[name]}." for name in args if name in _CANNOT_CARRY]
    if args.get("per_device_train_batch_size") is None and args.get("gradient_accumulation_steps") not in (None, 1):
        dropped.append(f"the batch size {where}: here the effective batch includes gradient_accumulation_steps.")
    settings = {
        f"args.{'max_seq_length' if name == 'max_seq_len' else name}": value
        for name, value in args.items()
        if name not in _CANNOT_CARRY and (value is not None or name in _ARGUMENTS)
    }
    # A null there turns a default off. The Trainer's word for no step limit is -1.
    if settings.get("args.max_steps", 0) is None:
        settings["args.max_steps"] = -1
    configs = []
    for name in _as_list(scenario.framework_config or None):
        plugins = _plugins(name) if name else {}
        if plugins is None:
            reason = "the image's launcher has no settings for it"
            dropped.append(f"framework_config {name!r} {where}: {reason}, so its cells are left out.")
            configs.append({"name": name, "skip": f"framework_config: {reason}"})
        else:
            configs.append({"name": name or "none", "set": {f"args.{key}": value for key, value in plugins.items()}})
    return {"name": scenario.name, "set": settings, "matrix": {"framework_config": configs, "model": _as_list(models)}}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _plugins(name: str) -> dict[str, Any] | None:
    """The launcher's settings for a framework config, or None unless every part of its name is known."""
    if _PART.sub("", name):
        return None
    args: dict[str, Any] = {}
    for part, degree in _PART.findall(name):
        args |= {"fast_moe": [int(degree)]} if degree else _PLUGINS[part]
    if "fast_kernels" in args and args.keys() & {"auto_gptq", "bnb_qlora"}:
        args["fused_lora"] = ["auto_gptq" if "auto_gptq" in args else "bitsandbytes", True]
    return args
