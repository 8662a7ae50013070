"""What became of each cell of a matrix."""

from typing import Any, Literal

from fms_perf.spec.matrix import shown
from fms_perf.spec.paths import field_path
from fms_perf.spec.rules import BATCH_ARGUMENTS
from fms_perf.trial import Outcome, Record

Status = Literal["ran", "out-of-memory", "invalid", "left-out", "failed", "not-run"]

_IN_SETTINGS = {"model", "gpus", "peft_method", *BATCH_ARGUMENTS}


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
