"""An account of every cell of a matrix."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from fms_perf.judge import figures
from fms_perf.spec.matrix import Cell, shown
from fms_perf.spec.paths import field_path
from fms_perf.spec.rules import BATCH_ARGUMENTS
from fms_perf.spec.variant import Variant
from fms_perf.trial import INTERRUPTED, NOT_STARTED, Outcome, Record, Trial

Status = Literal["ran", "out-of-memory", "invalid", "left-out", "failed", "not-run"]
_STATUS_OF: dict[Outcome, Status] = {
    "gpu-oom": "out-of-memory",
    "host-oom": "out-of-memory",
    "invalid-config": "invalid",
}
_IN_SETTINGS = {"model", "gpus", "peft_method", *BATCH_ARGUMENTS}
_NOT_ITS_FAULT = INTERRUPTED | NOT_STARTED


class CellResult(Record):
    key: dict[str, Any]
    variant: str
    status: Status
    """`not-run`: never started, or only ever stopped from outside."""
    reason: str | None = None
    outcome: Outcome | None = None
    """Of its trials. None if there were none."""
    runs: int = 0
    """The trials that ended well."""
    metrics: dict[str, float] = {}
    """Those that were measured, out of `step_time`, `samples_per_second`, `tokens_per_second` (both over all GPUs),
    `padded_tokens_per_second`, `loss`, `gpu_memory`, `host_memory` and `gpu_headroom` (a share of the GPU's memory)."""
    settings: dict[str, Any] = {}
    """What it trained, by the column names of benchmark tables."""

    def row(self) -> dict[str, Any]:
        """As a row of a benchmark table, in fms-acceleration's columns where they mean the same.

        There, tokens a second are for one GPU and count padding. The loss is left out: it is that of a few steps.
        """
        found = self.metrics.get
        padded = found("padded_tokens_per_second")
        return {
            **{name: shown(value) for name, value in self.key.items() if field_path(name)[-1] not in _IN_SETTINGS},
            **{name: value for name, value in self.settings.items() if value is not None},
            "variant": self.variant,
            "outcome": self.outcome or self.status,
            "train_samples_per_second": found("samples_per_second"),
            "train_tokens_per_second": padded and padded / max(1, self.settings.get("num_gpus", 1)),
            "step_time": found("step_time"),
            "mem_peak_torch_mem_alloc_in_bytes": found("gpu_memory"),
            "host_memory": found("host_memory"),
        }


def account(cells: Sequence[Cell], trials: Sequence[Trial]) -> list[CellResult]:
    """One entry for each cell and variant."""
    own = defaultdict(list)
    for trial in trials:
        if not trial.slot.stage or trial.slot.stage.startswith("alone:"):  # a concurrent cell is told by its jobs alone
            own[trial.slot.cell, trial.slot.variant].append(trial)
    return [
        CellResult(
            key=cell.key,
            variant=variant.name,
            settings=_settings(cell, variant),
            **_standing(cell, variant, own.get((cell.index, variant.name), [])),
        )
        for cell in cells
        for variant in cell.spec.variants
    ]


def _standing(cell: Cell, variant: Variant, trials: Sequence[Trial]) -> dict[str, Any]:
    if not cell.runs:
        return {"status": "left-out" if cell.left_out else "invalid", "reason": cell.reason}
    good = [trial for trial in trials if trial.outcome == "ok"]
    bad = [trial for trial in trials if trial.outcome != "ok" and trial.outcome not in _NOT_ITS_FAULT]
    if len(good) > len(bad):
        reason = f"{len(bad)} of {len(good) + len(bad)} runs failed: {_cause(bad[-1])}" if bad else None
        one_model = len({trial.slot.stage for trial in good}) == 1
        runs = [_figures(trial, _settings(cell, variant)) for trial in good if one_model]
        return {"status": "ran", "outcome": "ok", "reason": reason, "runs": len(good), "metrics": _summary(runs)}
    if not trials:
        return {"status": "not-run"}
    last = (bad or trials)[-1]
    status = _STATUS_OF.get(last.outcome, "failed") if bad else "not-run"
    return {"status": status, "outcome": last.outcome, "reason": _cause(last), "runs": len(good)}


def _cause(trial: Trial) -> str:
    return f"{trial.outcome}: {trial.evidence}" if trial.evidence else trial.outcome


def _settings(cell: Cell, variant: Variant) -> dict[str, Any]:
    workload = cell.spec.workload
    args = workload.args | variant.args
    return {
        "model_name_or_path": workload.model,
        "num_gpus": workload.gpus * workload.nodes,
        **{name: args.get(name) for name in (*BATCH_ARGUMENTS, "peft_method")},
    }


def _figures(trial: Trial, settings: dict[str, Any]) -> dict[str, float]:
    found = figures.of(trial)
    kept: dict[str, float] = {
        name: found[name] for name in ("step_time", "loss", "gpu_memory", "host_memory") if name in found
    }
    if step_time := found.get("step_time"):
        kept |= {f"{name}_per_second": found[name] / step_time for name in ("tokens", "padded_tokens") if name in found}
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
