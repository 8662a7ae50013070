"""The iteration lines of Megatron-DeepSpeed and Megatron-LM."""

import math
import re
from itertools import pairwise
from typing import Any

from fms_perf.logs.records import MOST_STEPS, NUMBER, Loss, Series, finite
from fms_perf.trial import Rank

_LINE = re.compile(r"iteration +\d{1,12}/ *\d{1,12} \|.*\|")
_TIME = re.compile(r"elapsed time per iteration \((m?s)\): *(\d+\.?\d*) *\|")
_LOSS = re.compile(rf"\| (?:lm[ _-])?loss: *({NUMBER})")
_GRADIENT = re.compile(rf"\| grad norm: *({NUMBER})")
_BATCH = re.compile(r"global batch size: *(\d{1,12})")
_NANS = re.compile(r"number of nan iterations: *[1-9]")
_MEMORY = re.compile(r"\| max allocated: (\d+\.?\d*) \| reserved: [\d.]+ \| max reserved: (\d+\.?\d*)")


class Megatron:
    def __init__(self) -> None:
        self.series = Series(keep=True)
        self._allocated = self._reserved = 0.0
        self._done = False

    def add(self, block: str, offset: int) -> None:
        if "|" in block and "elapsed time per iteration" in block:
            records = _LINE.findall(block)
            torn = len(records) > 1 and "nan iterations" in records[-2] and "nan iterations" not in records[-1]
            records = records[:-1] if torn else records
            self.series.add(records, block, offset)
        if self.series.last:
            self._done = self._done or "[after training is done]" in block
            for allocated, reserved in _MEMORY.findall(block) if "memory (MB) | allocated" in block else ():
                self._allocated = max(self._allocated, float(allocated))
                self._reserved = max(self._reserved, float(reserved))

    @property
    def finished(self) -> bool:
        """The last line is printed up to one logging interval before the end."""
        heads = [_head(record) for record in self.series.last]
        interval = heads[-1][0] - heads[-2][0] if len(heads) > 1 else 1
        return self._done or (bool(heads) and heads[-1][0] + max(1, interval) > heads[-1][1])

    def losses(self) -> list[Loss]:
        return [
            Loss(value=_loss(record), gradient=_number(_GRADIENT, record), record=record) for record in self.series.last
        ]

    def fields(self) -> dict[str, Any]:
        """A line gives the mean since the line before, which stands for each step in between."""
        records = sorted({_head(record)[0]: record for record in self.series.first}.items())
        seconds: list[float] = []
        losses: list[float | None] = []
        gaps = [after[0] - before[0] for before, after in pairwise(records)]
        first = min(records[0][0], gaps[0] if gaps else records[0][0]) or 1
        for (_, record), steps in zip(records, [first, *gaps], strict=True):
            if (time := _TIME.search(record)) and (steps := min(steps, MOST_STEPS - len(seconds))):
                seconds += [float(time[2]) / (1000 if time[1] == "ms" else 1)] * steps
                losses += [finite(_loss(record))] * steps
        rank = Rank(
            seconds=seconds,
            loss=losses,
            peak_gpu_memory=int(self._allocated * 2**20) or None,
            peak_gpu_reserved=int(self._reserved * 2**20) or None,
        )
        batch = _number(_BATCH, records[-1][1])
        arguments = {"global_batch_size": int(batch)} if batch else {}
        return {"ranks": [rank], "planned_steps": _head(self.series.last[-1])[1], "arguments": arguments}


def _head(record: str) -> tuple[int, int]:
    iteration, _, total = record[len("iteration") : record.index("|")].partition("/")
    return int(iteration), int(total)


def _number(pattern: re.Pattern[str], record: str) -> float | None:
    return float(found[1]) if (found := pattern.search(record)) else None


def _loss(record: str) -> float | None:
    """A line has no loss if all its updates were skipped; the count of NaN iterations tells why."""
    loss = _number(_LOSS, record)
    return math.nan if loss is None and _NANS.search(record) else loss
