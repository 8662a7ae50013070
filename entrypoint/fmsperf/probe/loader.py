"""The shortest step that the data loader's workers could keep up with.

Workers fetch ahead while a run warms up. A short trial can live off those batches, and never wait for a loader that the
full run would wait for at every step. So each worker writes down how long its batches take.
"""

from __future__ import annotations

import functools
import math
import os
import statistics
import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmsperf.channel import read_settings

_FETCH = struct.Struct("dd")
"""When it began, and its seconds."""
_STANDARD_ERRORS = 2


class _Loader:
    def __init__(self) -> None:
        self.draws: list[float] = []
        """When the training process took each batch."""
        self.workers: dict[int, int] = {}
        """The place of each process among the workers. Each epoch may start new ones."""


_loaders: dict[int, _Loader] = defaultdict(_Loader)


def watch(dataloader: Any) -> None:
    """`dataloader` is torch's module."""
    if not read_settings().steps:  # A full run does all its waiting.
        return
    for fetcher in dataloader._utils.fetch._MapDatasetFetcher, dataloader._utils.fetch._IterableDatasetFetcher:
        fetcher.fetch = _timed(fetcher.fetch, dataloader.get_worker_info)
    draw = dataloader._BaseDataLoaderIter.__next__

    @functools.wraps(draw)
    def counted(batches: Any) -> Any:
        batch = draw(batches)
        if workers := getattr(batches, "_workers", None):
            with suppress(AttributeError):  # A subclass whose workers are no processes must still train.
                loader = _loaders[id(batches._dataset)]
                loader.draws.append(time.time())
                if workers[0].pid not in loader.workers:
                    loader.workers.update((worker.pid, place) for place, worker in enumerate(workers))
        return batch

    dataloader._BaseDataLoaderIter.__next__ = counted


def _timed(fetch: Any, worker_info: Any) -> Any:
    @functools.wraps(fetch)
    def timed(*args: Any, **kwargs: Any) -> Any:
        began = time.time()
        batch = fetch(*args, **kwargs)
        if worker_info():
            with suppress(OSError), _file_of(os.getpid()).open("ab") as file:
                file.write(_FETCH.pack(began, time.time() - began))
        return batch

    return timed


@functools.cache
def _file_of(pid: int) -> Path:
    return Path(read_settings().folder, f"fetches-{pid}")


def pace(since: float, until: float, steps: int) -> float | None:
    """In seconds a step, from these steps. None without workers."""
    paces = []
    for loader in list(_loaders.values()):
        by_place: dict[int, list[float]] = defaultdict(list)
        for pid, place in list(loader.workers.items()):
            with suppress(OSError):
                _, *later = _FETCH.iter_unpack(_file_of(pid).read_bytes() or bytes(_FETCH.size))  # The first sets up.
                if later:  # A stream with few shards leaves some workers without any.
                    by_place[place] += [seconds for began, seconds in later if since <= began <= until]
        if seconds := seconds_for_a_batch(list(by_place.values())):
            batches = sum(since < drawn <= until for drawn in loader.draws)
            paces.append(seconds / len(by_place) * batches / steps)
    return max(paces, default=None)


def seconds_for_a_batch(workers: Sequence[Sequence[float]]) -> float:
    """Of the slowest worker, since batches are taken from each in turn. 0 where too few were timed.

    Too high a figure for a baseline would hide a candidate's slower steps. So the one longest fetch does not count in
    full, and a worker is slower than the rest only by what luck does not explain.
    """
    ordered = sorted(seconds for worker in workers for seconds in worker)
    if len(ordered) < 3:
        return 0
    timed = [[min(seconds, ordered[-2]) for seconds in worker] for worker in workers if worker]
    usual = sum(map(sum, timed)) / len(ordered)
    if len(ordered) <= len(timed) + 1:
        return usual
    variance = sum(statistics.pvariance(own) * len(own) for own in timed) / (len(ordered) - len(timed))
    return max(usual, *(statistics.fmean(own) - _STANDARD_ERRORS * math.sqrt(variance / len(own)) for own in timed))
