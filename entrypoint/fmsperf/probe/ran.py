"""What a trial ran, in words for the report, and whether it loaded the packages that are compared."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmsperf import protocol
from fmsperf.channel import emit, read_settings


def say(**parts: str | None) -> None:
    """Parts are `job`, `trainer`, `model`, `data`, `batch`, `precision`, `attention` and `files`."""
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
    if hasattr(trainer.model, "parameters"):
        autocast = "bfloat16" if args.get("bf16") else "float16" if args.get("fp16") else None
        describe_weights(trainer.model.parameters(), autocast)


def describe_weights(parameters: Iterable[Any], autocast: str | None = None) -> None:
    """The precision of a run is the type that most of its weights have."""
    counts: Counter[str] = Counter()
    for weights in parameters:
        counts[str(weights.dtype).removeprefix("torch.")] += weights.numel()
    for dtype, _ in counts.most_common(1):
        say(precision=f"{dtype} weights, mixed with {autocast}" if autocast not in (None, dtype) else dtype)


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
