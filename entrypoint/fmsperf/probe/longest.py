"""The batch of a Trainer's longest rows, which sets the peak of its memory."""

from __future__ import annotations

import heapq
import sys
from collections.abc import Iterator, Mapping
from time import perf_counter
from typing import Any

from fmsperf.channel import not_covered

LEAST_SECONDS, MOST_SECONDS, SHARE_OF_THE_RUN = 3, 60, 0.02
"""How long the search may take."""


def set_aside(trainer: Any, count: int) -> list[Any]:
    """Takes the longest rows out of a sample to which we added them, so that its steps stay typical."""
    dataset = trainer.train_dataset
    longest = _longest(dataset, count, LEAST_SECONDS)
    trainer.train_dataset = dataset.select([index for index in range(len(dataset)) if index not in longest])
    return list(trainer._remove_unused_columns(dataset.select(longest)))


def rows(dataset: Any, count: int, run_seconds: float) -> list[Any]:
    """Empty if no batch can be worse than those that were seen, or if there is no telling."""
    if hasattr(dataset, "longest_rows"):
        return list(dataset.longest_rows(count))
    if isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset) or not hasattr(dataset, "__len__"):
        not_covered("the longest row, since the dataset is a stream")
        return []
    seconds = min(MOST_SECONDS, max(LEAST_SECONDS, SHARE_OF_THE_RUN * run_seconds))
    return [dataset[index] for index in _longest(dataset, count, seconds)]


def _longest(dataset: Any, count: int, seconds: float) -> list[int]:
    deadline = perf_counter() + seconds
    lengths: list[int] = []
    for more in _lengths(dataset):
        lengths += more
        if perf_counter() > deadline and len(lengths) < len(dataset):
            not_covered("the longest row, since the dataset is too large to search it all")
            break
    if min(lengths, default=0) == max(lengths, default=0):
        return []
    return heapq.nlargest(count, range(len(lengths)), key=lengths.__getitem__)


def _lengths(dataset: Any) -> Iterator[list[int]]:
    """Of all rows in order, some at a time."""
    if "input_ids" in getattr(dataset, "column_names", ()) and getattr(dataset, "format", {}).get("type") != "custom":
        from pyarrow.compute import list_value_length

        columns = [name for name in ("input_ids", "labels") if hasattr(dataset.features.get(name), "feature")]
        for table in dataset.with_format("arrow", columns=columns or ["input_ids"]).iter(10_000):
            yield [sum(row) for row in zip(*(list_value_length(column).to_pylist() for column in table.columns))]
    else:
        for index in range(len(dataset)):
            yield [_size(dataset[index])]


def _size(row: Any) -> int:
    """Tokens, or characters where the collator tokenises."""
    if isinstance(row, Mapping):
        return sum(map(_size, row.values()))
    if isinstance(row, (list, tuple)) and row and not isinstance(row[0], (int, float)):
        return sum(map(_size, row))
    if hasattr(row, "numel"):
        return int(row.numel())
    return len(row) if isinstance(row, (str, list, tuple)) else int(getattr(row, "nbytes", 0))
