"""The rows that the first steps train on. They stay on the device until the timed steps are over."""

from __future__ import annotations

import sys
import zlib
from array import array
from collections.abc import Iterator, Mapping
from typing import Any

from fmsperf import protocol

KEYS = ("input_ids", "attention_mask", "labels", "position_ids")
MOST_ROWS, MOST_TOKENS = 256, 2**17
"""Over all ranks. Steps are kept whole, so the last may pass either."""
_IGNORED, _PHRASE = -100, 4


def tensors_of(batch: Any) -> dict[str, Any]:
    """Those that hold a row of whole numbers for each example."""
    given = batch if isinstance(batch, Mapping) else {}
    found = {key: given[key] for key in KEYS if type(given.get(key)) is sys.modules["torch"].Tensor}
    return {key: tensor for key, tensor in found.items() if tensor.dim() == 2 and not tensor.is_floating_point()}


class Rows:
    def __init__(self, world: int) -> None:
        self.steps, self.wants_more = 0, True
        self._rows_left, self._tokens_left = MOST_ROWS // world, MOST_TOKENS
        self._kept: list[dict[str, Any]] = []

    def add_step(self, batches: list[dict[str, Any]]) -> None:
        """They are copied, since a tensor from a loader's worker holds a file open."""
        int32 = sys.modules["torch"].int32
        for batch in batches:
            if "input_ids" in batch:
                self._kept.append({key: tensor.to(int32, copy=True) for key, tensor in batch.items()})
                self._rows_left -= len(batch["input_ids"])
                self._tokens_left -= batch["input_ids"].numel()
        self.steps += 1
        self.wants_more = self._rows_left > 0 and self._tokens_left > 0

    def summary(self) -> list[protocol.Row]:
        return [_row(tokens, labels) for batch in self._kept for tokens, labels in _examples(batch)]


def _examples(batch: dict[str, Any]) -> Iterator[tuple[list[int], list[int] | None]]:
    """Without padding, and apart where they are packed, so that neither makes a difference."""
    ids = batch["input_ids"]
    beside = {key: tensor for key, tensor in batch.items() if tensor.shape == ids.shape}
    for index in range(len(ids)):
        row = {key: tensor[index].tolist() for key, tensor in beside.items()}
        if any(mask := row.get("attention_mask", ())):
            row = {key: [value for value, real in zip(values, mask) if real] for key, values in row.items()}
        positions, labels = row.get("position_ids", ()), row.get("labels")
        starts = [0, *(at for at in range(1, len(positions)) if positions[at] == 0 < positions[at - 1])]
        for start, end in zip(starts, [*starts[1:], None]):
            yield row["input_ids"][start:end], labels and labels[start:end]


def _row(tokens: list[int], labels: list[int] | None) -> protocol.Row:
    if labels:  # Where tokens are masked at random, this is the text as it was.
        tokens = [token if label == _IGNORED else label for token, label in zip(tokens, labels)]
    text = array("i", tokens)
    phrases = (zlib.crc32(text[at : at + _PHRASE]) for at in range(max(1, len(text) - _PHRASE + 1)))
    # Nothing predicts the first token, so collators differ freely in its label.
    trained = sum(label != _IGNORED for label in labels[1:]) if labels else None
    return protocol.Row(len(tokens), trained, zlib.crc32(text), min(phrases))
