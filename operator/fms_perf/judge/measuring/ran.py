"""What each variant ran, from the records of its trials."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from fms_perf import units
from fms_perf.trial import Trial

_PARTS = (
    *("job", "trainer", "model", "data", "batch", "precision", "trained", "engine", "attention", "kernels"),
    *("torch", "python", "hardware", "files"),
)
_MOST_VALUES = 4


def what_ran(trials: Sequence[Trial]) -> dict[str, dict[str, str]]:
    """By variant, then by part. A part that varies, as over the cells of a matrix, lists its values."""
    values: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    tokens: dict[str, list[int]] = defaultdict(list)
    for trial in trials:
        for part, text in _parts(trial).items():
            if text:
                values[trial.slot.variant][part][text] = None
        tokens[trial.slot.variant] += map(sum, zip(*(rank.tokens for rank in trial.ranks), strict=False))
    for variant, counts in tokens.items():
        if any(counts) and "batch" not in values[variant]:
            values[variant]["batch"][f"{statistics.fmean(counts):,.0f} tokens a step"] = None
    return {
        variant: {part: _listed(list(parts[part])) for part in _PARTS if part in parts}
        for variant, parts in values.items()
    }


def _parts(trial: Trial) -> dict[str, str | None]:
    return trial.ran | {
        "torch": trial.packages.get("torch"),
        "python": trial.environment.python,
        "hardware": _hardware(trial),
    }


def _hardware(trial: Trial) -> str | None:
    environment, nodes = trial.environment, len(trial.placement.pods)
    on_cpu = any(rank.device == "cpu" for rank in trial.ranks)
    if environment.gpu and not on_cpu:
        devices = f"{max(1, trial.placement.gpus)} x {environment.gpu}"
    elif environment.cpu:
        devices = f"CPU ({environment.cpu})"
    else:
        return None
    return f"{devices} in {units.count(nodes, 'pod')}" if nodes > 1 else devices


def _listed(texts: list[str]) -> str:
    more = len(texts) - _MOST_VALUES
    return "; ".join(texts[:_MOST_VALUES]) + (f"; {more:,} more" if more > 0 else "")
