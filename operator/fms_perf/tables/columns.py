"""What a column holds, as far as its name says."""

import re
from functools import lru_cache
from typing import Literal

Kind = Literal["rate", "time", "memory", "loss"]
IDENTITY = ("framework_config", "peft_method", "model_name_or_path", "num_gpus", "per_device_train_batch_size")
"""The key of fms-acceleration's tables."""
STATUS = ("outcome", "status", "error", "error_messages")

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
    r"|diff|change|delta_percent|ratio|speedup|std|stdev|stddev|interval|verdict|start|end|date|created|finished)(_|$)"
)
_KINDS: dict[Kind, re.Pattern[str]] = {
    "rate": re.compile(
        r"_per_(second|minute|hour)|throughput|(^|_)(tps|sps|mfu|tflops?|speed|(tok|tokens|samples)_(s|sec))(_|$)"
    ),
    "memory": re.compile(r"(^|_)(mem|memory|vram|ram|rss)(_|$)"),
    "time": re.compile(r"(^|_)((run|wall)?time|duration|latency|elapsed|seconds|(ms|s|sec)_per)(_|$)"),
    "loss": re.compile(r"(^|_)(loss|perplexity|ppl)(_|$)"),
}
_INCIDENTAL = re.compile(
    r"|\d+|unnamed.*|index|no|row|epoch|total_flos|date|.*timestamp|.*_at|(run|job|trial)(_id|_no)?|runs|pairs|seed|repeat"
    r"|rep|attempt|notes?|comments?|reason|output_dir|host|node|pod|steps|(.*_)?(diff|change|speedup|interval|verdict)(_.*)?|"
    + "|".join(STATUS)
)


@lru_cache(maxsize=4096)
def canonical(label: str) -> str:
    """One name for `Tokens/s`, `train tokens per second` and `train_tokens_per_second`."""
    name = re.sub(r"^(workload\.)?(args\.)?", "", label.strip().casefold())
    name = re.sub(r"(/|[ _]per[ _]) ?(s|secs?|seconds?)\b", "_per_second", name).replace("/", "_per_")
    name = re.sub(r"[\W_]+", "_", name).strip("_")
    return _ALIASES.get(name, name)


@lru_cache(maxsize=4096)
def kind(name: str) -> Kind | None:
    """What a column measures. None for settings and the like."""
    if _NOT_MEASURED.search(name):
        return None
    return next((found for found, pattern in _KINDS.items() if pattern.search(name)), None)


def is_incidental(name: str) -> bool:
    """Whether a column may differ between two runs of one experiment without being a measure of it."""
    return bool(_INCIDENTAL.fullmatch(name))


def is_verbatim(name: str) -> bool:
    """Whether a column holds text even where it looks like a number: version 4.10 is not version 4.1."""
    return bool(re.search(r"(^|_)(version|tag|image|commit|variant|release|python|torch|transformers|cuda)$", name))
