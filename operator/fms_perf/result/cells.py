"""What became of each cell of a matrix."""

from collections.abc import Mapping
from typing import Any, Literal

from fms_perf.spec.matrix import shown
from fms_perf.spec.paths import field_path
from fms_perf.spec.rules import BATCH_ARGUMENTS
from fms_perf.tables.columns import canonical
from fms_perf.trial import Outcome, Record

Status = Literal["ran", "out-of-memory", "invalid", "left-out", "failed", "not-run"]

METHOD_COLUMN = "probe_revision"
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
    method: int = 0
    """The revision of the probe's way of measuring that gave them."""
    settings: dict[str, Any] = {}
    """What it trained, by the column names of benchmark tables."""

    def row(self) -> dict[str, Any]:
        """As a row of a benchmark table, in fms-acceleration's columns where they mean the same.

        There, tokens a second are for one GPU and count padding. The loss is left out: it is that of a few steps.
        """
        figure = self.metrics.get
        padded = figure("padded_tokens_per_second")
        own = {
            **{name: value for name, value in self.settings.items() if value is not None},
            "variant": self.variant,
            "outcome": self.outcome or self.status,
            "train_samples_per_second": figure("samples_per_second"),
            "train_tokens_per_second": padded and padded / max(1, self.settings.get("num_gpus", 1)),
            "step_time": figure("step_time"),
            "mem_peak_torch_mem_alloc_in_bytes": figure("gpu_memory"),
            "host_memory": figure("host_memory"),
            METHOD_COLUMN: self.method,
        }
        return keyed({name: value for name, value in self.key.items() if not self._is_in_settings(name)}, own)

    def _is_in_settings(self, dimension: str) -> bool:
        """Whether the row has this dimension's value already. A group's name or one variant's setting is not there."""
        *above, last = field_path(dimension)
        return last in _IN_SETTINGS and above[:1] == ["workload"] and "env" not in above


def keyed(key: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """A row of our CSV: a cell's dimensions, then other columns. A dimension named like one of those gets a prefix."""
    taken = {canonical(name) for name in columns}
    return {f"matrix.{name}" if canonical(name) in taken else name: shown(value) for name, value in key.items()} | {
        **columns
    }
