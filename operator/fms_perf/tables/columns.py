"""What a column holds, as far as its heading says."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fms_perf.quantities import names
from fms_perf.quantities.measures import Kind

IDENTITY = ("framework_config", "peft_method", "model_name_or_path", "num_gpus", "per_device_train_batch_size")
"""The key of fms-acceleration's tables."""
STATUS = ("outcome", "status", "state", "error", "error_messages")

_ALIASES = {
    "gpus": "num_gpus",
    "model": "model_name_or_path",
    "runtime": "train_runtime",
    "run_time": "train_runtime",
    "loss": "train_loss",
    **{f"{work}_per_second": f"train_{work}_per_second" for work in ("samples", "steps", "tokens")},
}
_NOT_MEASURED = re.compile(
    r"(^|_)(use|skip|enable|limit|request|fraction|scale|type|weight|coef|efficient|fused|fast|timeout|budget|capacity"
    r"|diff|change|delta_percent|ratio|speedup|std|stdev|stddev|interval|verdict|start|end(?!_to_end)(?<!_to_end)|date"
    r"|created|finished|free|available|headroom)(_|$)"
)
_INCIDENTAL = re.compile(
    r"|\d+|unnamed.*|index|no|row|id|(train_)?epoch|(train_)?total_flos|date|.*timestamp|.*_at|created|updated"
    r"|(start|end)_time|(run|job|trial)(_id|_no)?|runs|pairs|seed|repeat|rep|attempt|notes?|comments?|reason|cause"
    r"|probe_revision|output_dir|host|node|pod|steps|(.*_)?(diff|change|speedup|interval|verdict|std|stdev|stddev)(_.*)?|"
    + "|".join(STATUS)
)
_CHANGE = r"(improvement|gain|reduction|savings?|increase|decrease|drop|slowdown|regression)"
_COMPARISON = re.compile(
    rf"(?i)\b(vs|versus|relative|faster|slower)\b|\u0394|(%|\bpercent|\bpct).*{_CHANGE}|\w.* {_CHANGE}(\W*|\W+(x|pct))$"
    rf"|{_CHANGE}.*(%|percent)"
)
_SETTING = re.compile(
    r"(.*_)?(batch|bs|mbs|gbs|size|gpus|nodes|devices|workers|threads|len|length|lr|learning_rate|steps?|epochs?|rank"
    r"|alpha|dropout|decay|accumulation|layers|params|parameters|degree|bits|precision|dtype|stage|seed|id|sha|hash"
    r"|build|limit|timeout|name|path|r)|gpu|[tpdec]p|(num|max|warmup)_(?!mem|alloc|reserv|active).*"
)


@lru_cache(maxsize=4096)
def canonical(label: str) -> str:
    """One name for `Tokens/s`, `train tokens per second` and `k tok/s`, and one for `Memory (GB)` and `memory_mib`."""
    name = names.read(re.sub(r"^(workload\.)?(args\.)?", "", label.strip())).words
    name = name.replace("train_train_", "train_")  # W&B puts `train/` in front
    return _ALIASES.get(name, name)


def distinct(header: Sequence[str]) -> list[str]:
    """The name of each column. Of two that mean the same, as `Runtime` and `train_runtime`, the exact one keeps it."""
    meant = [canonical(label) or f"unnamed_{index + 1}" for index, label in enumerate(header)]
    keeper = {name: index for index, name in reversed(list(enumerate(meant)))}
    keeper |= {name: index for index, name in enumerate(meant) if header[index].casefold() == name}
    return [name if keeper[name] == index else header[index].casefold() for index, name in enumerate(meant)]


@lru_cache(maxsize=4096)
def kind(label: str) -> Kind | None:
    """What a column measures. None for settings and the like."""
    name = names.read(label)
    if _NOT_MEASURED.search(name.words):
        return None
    is_size_setting = name.kind == "memory" and is_setting(name.words) and not names.read(name.words).kind
    return None if is_size_setting else name.kind


def is_comparison(label: str) -> bool:
    """Whether a heading names a change in a figure. `Gradient reduction time` does not."""
    return bool(_COMPARISON.search(label.replace("_", " ")))


def is_incidental(name: str) -> bool:
    """Whether a column may differ between two runs of one experiment without being a measure of it."""
    return bool(_INCIDENTAL.fullmatch(name))


def is_setting(name: str) -> bool:
    """Whether a column of numbers is known to describe an experiment, and so is not a result."""
    return name in IDENTITY or is_verbatim(name) or bool(_SETTING.fullmatch(name))


def is_verbatim(name: str) -> bool:
    """Whether a column holds text even where it looks like a number: version 4.10 is not version 4.1."""
    return bool(re.search(r"(^|_)(version|tag|image|commit|variant|release|python|torch|transformers|cuda)$", name))


def own_keys(header: Sequence[str]) -> list[str]:
    """In a table that we wrote, the settings of a row stand in front of its variant, whatever they are called."""
    if "variant" not in header or not (len(header) > (place := header.index("variant")) + 1):
        return []
    ours = header[place + 1] == "outcome" or list(header[place + 1 : place + 3]) == ["model", "jobs"]
    return distinct(header)[:place] if ours else []
