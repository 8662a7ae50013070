"""An account of every cell of a matrix."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fms_perf.judge.measuring import figures
from fms_perf.judge.paired.failures import speaks_for_its_variant, why_lost
from fms_perf.result.cells import CellResult, Status
from fms_perf.spec.matrix import Cell
from fms_perf.spec.rules import BATCH_ARGUMENTS
from fms_perf.spec.variant import Variant
from fms_perf.trial import NOT_STARTED, Outcome, Trial

_STATUS_OF: dict[Outcome, Status] = {
    "gpu-oom": "out-of-memory",
    "host-oom": "out-of-memory",
    "invalid-config": "invalid",
}


def account(cells: Sequence[Cell], trials: Sequence[Trial]) -> list[CellResult]:
    """One entry for each cell and variant."""
    own = defaultdict(list)
    for trial in trials:
        if trial.slot.is_ordinary or trial.slot.is_alone:  # a concurrent cell is told by its jobs alone
            own[trial.slot.cell, trial.slot.variant].append(trial)
    return [
        CellResult(
            key=cell.key,
            variant=variant.name,
            settings=_settings(cell, variant),
            method=max((trial.method for trial in own[cell.index, variant.name]), default=0),
            **_standing(cell, variant, own.get((cell.index, variant.name), [])),
        )
        for cell in cells
        for variant in cell.spec.variants
    ]


def _standing(cell: Cell, variant: Variant, trials: Sequence[Trial]) -> dict[str, Any]:
    if not cell.runs:
        return {"status": "left-out" if cell.left_out else "invalid", "reason": cell.reason}
    good = [trial for trial in trials if not why_lost(trial)]
    bad = [trial for trial in trials if trial.outcome not in {"ok", *NOT_STARTED} and speaks_for_its_variant(trial)]
    if len(good) > len(bad):
        reason = f"{len(bad)} of {len(good) + len(bad)} runs failed: {_cause(bad[-1])}" if bad else None
        one_model = len({trial.slot.stage for trial in good}) == 1
        runs = [_figures(trial, _settings(cell, variant)) for trial in good if one_model]
        return {"status": "ran", "outcome": "ok", "reason": reason, "runs": len(good), "metrics": _summary(runs)}
    if not trials:
        return {"status": "not-run"}
    last = (bad or trials)[-1]
    status = _STATUS_OF.get(last.outcome, "failed") if bad else "not-run"
    return {
        "status": status,
        "outcome": None if last.probe_error else last.outcome,
        "reason": _cause(last),
        "runs": len(good),
    }


def _cause(trial: Trial) -> str:
    return f"{trial.outcome}: {trial.evidence}" if trial.evidence else trial.probe_error or trial.outcome


def _settings(cell: Cell, variant: Variant) -> dict[str, Any]:
    workload = cell.spec.workload
    args = workload.args | variant.args
    return {
        "model_name_or_path": workload.model,
        "num_gpus": workload.gpus * workload.nodes,
        **{name: args.get(name) for name in (*BATCH_ARGUMENTS, "peft_method")},
    }


def _figures(trial: Trial, settings: dict[str, Any]) -> dict[str, float]:
    own = figures.of(trial)
    kept = {
        name: value for name, value in own.known().items() if name in ("step_time", "loss", "gpu_memory", "host_memory")
    }
    if step_time := own.step_time:
        counts = {"tokens": own.tokens, "padded_tokens": own.padded_tokens}
        kept |= {f"{name}_per_second": count / step_time for name, count in counts.items() if count}
    size, accumulation = (trial.arguments.get(name) or settings[name] for name in BATCH_ARGUMENTS)
    if step_time and trial.ranks and isinstance(size, int) and isinstance(accumulation, int):
        kept["samples_per_second"] = size * accumulation * len(trial.ranks) / step_time
    elif rate := trial.metrics.get("train_samples_per_second"):
        kept["samples_per_second"] = rate
    # What runs out is the device's memory, of which the allocator holds more than tensors use.
    used = [rank.peak_gpu_reserved or rank.peak_gpu_memory or 0 for rank in trial.ranks]
    if trial.environment.gpu_memory and any(used):
        kept["gpu_headroom"] = max(0.0, 1 - max(used) / trial.environment.gpu_memory)
    return kept


def _summary(runs: Sequence[dict[str, float]]) -> dict[str, float]:
    """Means, but the worst run for memory."""
    combine: dict[str, Any] = {"gpu_memory": max, "host_memory": max, "gpu_headroom": min}
    names = dict.fromkeys(name for run in runs for name in run)
    return {name: combine.get(name, statistics.fmean)([run[name] for run in runs if name in run]) for name in names}
