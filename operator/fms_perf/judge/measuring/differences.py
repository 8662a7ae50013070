"""What differs between two runs' set-ups, as (before, after) pairs. None stands for absent."""

import re
from collections.abc import Mapping
from typing import Any

from packaging.utils import canonicalize_name

from fms_perf.trial import Environment

Versions = dict[str, tuple[str | None, str | None]]

# The packages whose code runs in a training step, in the order in which they are worth a look.
_SUSPECTS = (
    "torch",
    "nvidia-nccl.*",
    "nvidia-(cu|nv).*|cuda-.*",
    "transformers",
    "accelerate",
    "trl",
    "peft",
    "flash-attn.*",
    "fms-.*",
    "(pytorch-)?triton|xformers|deepspeed|bitsandbytes|liger-kernel",
    "datasets|tokenizers|numpy|pyarrow",
)
# These change from trial to trial, or from rank to rank, without anyone having chosen so.
_PER_TRIAL = frozenset(
    {"output_dir", "logging_dir", "save_model_dir", "run_name", "seed", "data_seed", "local_rank", "training_data_path"}
)
_OFF: tuple[object, ...] = (None, False, "", "no", "none", [], {})


def suspicion(name: str) -> tuple[int, str]:
    """A sort key for a normalised package name: likely causes of a slowdown first."""
    return next((rank for rank, names in enumerate(_SUSPECTS) if re.fullmatch(names, name)), len(_SUSPECTS)), name


def is_suspect(name: str) -> bool:
    return suspicion(name)[0] < len(_SUSPECTS)


def normalised(versions: Mapping[str, str]) -> dict[str, str]:
    return {canonicalize_name(name): version for name, version in versions.items()}


def packages(before: Mapping[str, str], after: Mapping[str, str]) -> Versions:
    """Likely suspects first. A run that did not list its packages differs in none."""
    if not before or not after:
        return {}
    old, new = normalised(before), normalised(after)
    names = sorted(old.keys() | new.keys(), key=suspicion)
    return {name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)}


def environment(before: Environment, after: Environment) -> Versions:
    """Python, CUDA, the loaded libraries, the driver and the hardware, where both runs reported them."""
    old, new = (side.model_dump(exclude={"node"}, exclude_none=True) for side in (before, after))
    for side in old, new:
        side |= side.pop("libraries", {})
    return {key: (str(old[key]), str(new[key])) for key in old if key in new and old[key] != new[key]}


def arguments(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The Trainer arguments whose effective values differ, with dotted names for nested ones.

    Every release adds options, so one that a side lacks counts only if the other side has it turned on.
    """
    if not before or not after:
        return {}
    old, new = flat(before), flat(after)
    pairs = {key: (old.get(key), new.get(key)) for key in sorted(old.keys() | new.keys())}
    return {
        key: (was, now)
        for key, (was, now) in pairs.items()
        if was != now and ((key in old and key in new) or was not in _OFF or now not in _OFF)
    }


def flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    by_name: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            by_name |= flat(value, f"{prefix}{key}.")
        elif key not in _PER_TRIAL and not key.startswith("_"):
            by_name[prefix + key] = value
    return by_name
