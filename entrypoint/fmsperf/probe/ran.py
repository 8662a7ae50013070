"""What a trial ran, in words for the report, and whether it loaded the packages that are compared."""

from __future__ import annotations

import math
import os
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmsperf import protocol
from fmsperf.channel import emit, note, read_settings
from fmsperf.training.weights import parameters

_ENGINES = {
    "DeepSpeedEngine": "DeepSpeed",
    "FSDPModule": "FSDP 2",
    "FullyShardedDataParallel": "FSDP",
    "DistributedDataParallel": "DDP",
    "DataParallel": "DataParallel",
}
_KERNELS = {
    "liger_kernel": "Liger",
    "unsloth": "Unsloth",
    "fms_acceleration": "fms-acceleration",
    "transformer_engine": "Transformer Engine",
    "apex": "Apex",
    "torch._dynamo": "torch.compile",
}


def say(**parts: str | None) -> None:
    """`Measurement.ran` lists the parts."""
    emit(protocol.Ran(ran={name: text for name, text in parts.items() if text}))


def describe_trainer(trainer: Any) -> None:
    """What only a transformers Trainer knows, once its model is loaded."""
    args, config = trainer.args.to_dict(), getattr(trainer.model, "config", None)
    size, accumulated = (
        int(args.get(key, 1)) for key in ("per_device_train_batch_size", "gradient_accumulation_steps")
    )
    world = trainer.args.world_size
    factors = [
        f"{size} a process",
        f"{world} processes" * (world > 1),
        f"{accumulated} accumulated" * (accumulated > 1),
    ]
    total = size * accumulated * world
    name = getattr(config, "name_or_path", "")
    say(
        batch=f"{total} row{'s' * (total != 1)} a step" + f" ({' x '.join(filter(None, factors))})" * (total != size),
        attention=getattr(config, "_attn_implementation", None),
        model=None if name == read_settings().model else name,  # The entrypoint has described that one.
    )
    if not hasattr(trainer.model, "named_parameters"):
        return
    autocast = "bfloat16" if args.get("bf16") else "float16" if args.get("fp16") else None
    engine, kernels = describe_model(trainer.model_wrapped, world, autocast, beside=vars(trainer).values())
    in_effect = {
        "deepspeed": "DeepSpeed" in engine,
        "fsdp": "FSDP" in engine,
        "use_liger_kernel": "Liger" in kernels,
        "gradient_checkpointing": getattr(trainer.model, "is_gradient_checkpointing", True) or "FSDP" in engine,
    }
    for setting, holds in in_effect.items():
        if args.get(setting) and not holds:
            note("ignored-setting", f"`{setting}` is set but not in effect, and it trains without it.")


def describe_model(model: Any, world: int, autocast: str | None, beside: Iterable[Any] = ()) -> tuple[str, str]:
    """Returns its engine and its fused kernels. The precision of a run is the type that most of its weights have."""
    every: Counter[str] = Counter()
    trained: Counter[str] = Counter()
    for _, weights, shape in parameters(model):
        for counts in (every, trained) if weights.requires_grad else (every,):
            counts[str(weights.dtype).removeprefix("torch.")] += math.prod(shape)
    for dtype, _ in every.most_common(1):
        say(precision=f"{dtype} weights, mixed with {autocast}" if autocast not in (None, dtype) else dtype)
    modules = list(model.modules())
    classes = {kind for part in (*modules, *beside) for kind in type(part).__mro__}
    code = {str(getattr(each, "__module__", "")) for each in (*classes, *(module.forward for module in modules))}
    kernels = ", ".join(name for package, name in _KERNELS.items() if any(each.startswith(package) for each in code))
    names = {kind.__name__ for module in modules for kind in type(module).__mro__}
    engine = next((name for kind, name in _ENGINES.items() if kind in names), "none" if world > 1 else "")
    if engine == "DeepSpeed":
        zero = next(module for module in modules if hasattr(type(module), "zero_optimization_stage"))
        engine += f" ZeRO stage {int(zero.zero_optimization_stage())}"
    sizes = " and ".join(f"{count:,} in {dtype}" for dtype, count in trained.most_common()) or "none"
    say(
        engine=engine or "one process",
        trained=f"{sizes}, of {sum(every.values()):,} parameters",
        kernels=kernels or "none fused",
    )
    return engine, kernels


def report_imports() -> None:
    """Says of each compared package whether this process has loaded any of its modules or libraries."""
    compared = read_settings().compared
    if not compared:
        return
    from importlib.metadata import PackageNotFoundError, distribution

    loaded, imported = _loaded_files(), {}
    for name in compared:
        with suppress(PackageNotFoundError):
            package = distribution(name)
            root = os.path.realpath(str(package.locate_file("")))
            # Several packages may list one empty __init__.py, as NVIDIA's do.
            listed = [f"{root}/{file}" for file in package.files or () if file.size != 0]
            imported[name] = not listed or not loaded.isdisjoint(listed)
    emit(protocol.Imported(imported=imported))


def _loaded_files() -> set[str]:
    # Asking a lazy module for an attribute would import more.
    modules = [module for module in list(sys.modules.values()) if isinstance(module, type(sys))]
    files = {object.__getattribute__(module, "__dict__").get("__file__") for module in modules}
    places = [os.path.split(file) for file in files if isinstance(file, str)]
    folders = {folder: os.path.realpath(folder) for folder in {folder for folder, _ in places}}
    loaded = {f"{folders[folder]}/{name}" for folder, name in places}
    with suppress(OSError):
        loaded.update(line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return loaded
