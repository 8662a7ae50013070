"""InstructLab's metrics: one JSON object a line, or the same objects indented on standard output."""

import re
from typing import Any

from fms_perf.logs.records import MOST_STEPS, Loss, Series, fields, finite
from fms_perf.trial import Rank

_STEP = '"overall_throughput"'
_RANK = re.compile(r'"rank": ?\d+[^\d]')
# Packing leaves some samples of an epoch out.
_WHOLE_EPOCH = 0.9


class InstructLab:
    def __init__(self) -> None:
        self.series = Series(keep=True)
        self._rank: str | None = None

    def add(self, dictionaries: list[str], block: str, offset: int) -> list[str]:
        """Returns the dictionaries that are not its own."""
        if not (dictionaries and '"' in block and _STEP in block):
            return dictionaries
        records = [text for text in dictionaries if _STEP in text]
        if records and self._rank is None:
            self._rank = found[0] if (found := _RANK.search(records[0])) else ""
        rank = self._rank or ""
        self.series.add([text for text in records if rank in text], block, offset)
        return [text for text in dictionaries if _STEP not in text] if len(records) < len(dictionaries) else []

    @property
    def finished(self) -> bool:
        """The metrics never say that training ended. They can only show that it did not get through one epoch."""
        last = fields(self.series.last[-1])
        return last.get("epoch", 0) > 0 or last.get("samples_seen", 0) >= _WHOLE_EPOCH * last.get("total_samples", 0)

    def losses(self) -> list[Loss]:
        found = [(fields(record), record) for record in self.series.last]
        return [Loss(value=_loss(it), gradient=it.get("gradnorm"), record=record) for it, record in found]

    def fields(self) -> dict[str, Any]:
        steps = [values for values in map(fields, self.series.first) if finite(values.get("overall_throughput"))]
        steps = [values for values in steps if finite(values.get("batch_size"))][:MOST_STEPS]
        memory = [int((finite(values.get("cuda_mem_allocated")) or 0) * 2**30) for values in steps]
        rank = Rank(
            seconds=[values["batch_size"] / values["overall_throughput"] for values in steps],
            loss=[finite(_loss(values)) for values in steps],
            gpu_memory=memory if any(memory) else [],
            peak_gpu_memory=max(memory, default=0) or None,
        )
        return {"ranks": [rank]}


def _loss(values: dict[str, float]) -> float | None:
    return values.get("avg_loss", values.get("total_loss"))
