"""A sign that two runs train differently, and the settings that could be behind each kind."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Topic = Literal["setting", "rows", "rate", "weights", "replicas", "precision", "updates"]

_BATCH = "batch_size|accumulation|packing"
_ROWS = f"{_BATCH}|length$|trunc|template|completion|assistant_only|data(set|_path|_config)|eos|drop_last|model_name"
_RATE = f"{_BATCH}|learning_rate|(^|_)lr(_|$)|warmup|epochs|max_steps"
_WEIGHTS = "peft|lora|^r$|_modules|modules_to|freez|frozen|quant|model_name"
_PRECISION = "dtype|^(bf16|fp16|fp8|tf32)$"
_OPTIMIZER = "^optim(_args)?$|adam|beta|decay|grad_norm|loss_type|smoothing|neftune|dropout|average_tokens"
_SETTINGS: dict[Topic, str] = {
    "rows": _ROWS,
    "rate": _RATE,
    "weights": _WEIGHTS,
    "replicas": "parallel|(^|_)(tp|ep)_|moe",
    "precision": f"{_PRECISION}|{_WEIGHTS}",
    "updates": "|".join((_ROWS, _RATE, _WEIGHTS, _PRECISION, _OPTIMIZER)),
}


@dataclass(frozen=True)
class Sign:
    topic: Topic
    kind: str
    """The same for one difference in any pair."""
    text: str
    """Completes "In the candidate, ..."."""
    is_worse: bool = False
    """Otherwise it may be good or bad."""


def bearing_on(topic: Topic, settings: Iterable[str]) -> list[str]:
    """Every setting that alters the training bears on `updates`."""
    return [name for name in settings if topic in _SETTINGS and re.search(_SETTINGS[topic], name)]


def first_of(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1:,} more" if names[1:] else "")
