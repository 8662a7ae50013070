"""A batch that holds the dataset's longest row, as one batch of the run will."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from time import perf_counter
from typing import Any

from fmsperf.channel import not_covered

_LEAST_SECONDS, _MOST_SECONDS, _SHARE_OF_THE_RUN = 3, 60, 0.02
"""How long the search may take."""


def is_stream(dataset: Any) -> bool:
    return isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset) or not hasattr(dataset, "__len__")


def batch(batches: Any, run_seconds: float) -> Any:
    """For an iterator of a DataLoader. None if all rows are alike, or there is no telling."""
    try:
        dataset, rows = batches._dataset, getattr(batches._index_sampler, "batch_size", None)
        seconds = min(_MOST_SECONDS, max(_LEAST_SECONDS, _SHARE_OF_THE_RUN * run_seconds))
        if not rows:  # A sampler that fills batches to a budget has none larger than those that were seen.
            return None
        longest = dataset.longest_row() if hasattr(dataset, "longest_row") else _search(dataset, seconds)
        others = [dataset[index] for index in range(min(rows, len(dataset)) - 1)]
        return None if longest is None else batches._collate_fn([longest, *others])
    except Exception as error:  # This is our own work, and says nothing about the run.
        not_covered(f"the longest row ({type(error).__name__} in looking for it)")
        return None


def _search(dataset: Any, seconds: float) -> Any:
    deadline = perf_counter() + seconds
    lengths: list[int] = []
    for more in _lengths(dataset):
        lengths += more
        if perf_counter() > deadline and len(lengths) < len(dataset):
            if min(lengths) < max(lengths):
                not_covered("the longest row, since the dataset is too large to search it all")
            break
    return dataset[lengths.index(max(lengths))] if min(lengths) < max(lengths) else None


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
