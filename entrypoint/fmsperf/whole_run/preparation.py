"""The time that a run spends preparing its data before it trains, kept apart from the rest of its start-up."""

from __future__ import annotations

import functools
import math
import os
import sys
from time import perf_counter
from typing import Any, Callable

from fmsperf.channel import read_settings
from fmsperf.guards import optional
from fmsperf.phases import phases

PHASE = "preparation"
TIMED_ROWS, TRIES, ENOUGH_SECONDS = 256, 3, 1.0

left_out: list[Callable[[], float]] = []
"""Where a trial prepared only a sample: each tells the seconds that one pass over the other rows would take."""
_under_way: list[None] = []


@optional
def _seconds_left_out() -> float:
    return sum(estimate() for estimate in left_out)


def seconds_for_the_whole_dataset() -> float:
    return phases.seconds.get(PHASE, 0.0) + float(_seconds_left_out() or 0)


def best_time(work: Callable[[], object]) -> float:
    """So short a time is multiplied by hundreds, and with it any disturbance. The least of a few has none."""
    times: list[float] = []
    while len(times) < TRIES and sum(times) < ENOUGH_SECONDS:
        start = perf_counter()
        work()
        times.append(perf_counter() - start)
    return min(times)


def watch(module: Any) -> None:
    """Times the passes that the `datasets` library makes over rows."""
    for name in "map", "filter":
        setattr(module.Dataset, name, _timed(getattr(module.Dataset, name)))


def _timed(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def timed(dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if _under_way or "model" in phases.seconds:
            return method(dataset, *args, **kwargs)
        settings = read_settings()
        # From the library's cache, only the first trial of each side would pay. The other ranks read rank 0's.
        if settings.whole_run and os.environ.get("LOCAL_RANK", "0") == "0":
            kwargs["load_from_cache_file"] = False
        if (sample := settings.sample) and len(dataset) == sample.rows:
            left_out.append(functools.partial(_other_rows, method, dataset, args, kwargs, sample.of))
        start = phases.now()
        _under_way.append(None)  # `filter` calls `map`.
        try:
            return method(dataset, *args, **kwargs)
        finally:
            _under_way.pop()
            phases.set_apart(PHASE, phases.now() - start)

    return timed


def _other_rows(method: Callable[..., Any], sample: Any, args: Any, kwargs: dict[str, Any], rows: int) -> float:
    """A pass over one row shows what is not paid by the row."""
    once = {**kwargs, "num_proc": None, "load_from_cache_file": False, "keep_in_memory": True, "cache_file_name": None}
    copies = [sample] * math.ceil(TIMED_ROWS / len(sample))
    many = sys.modules["datasets"].concatenate_datasets(copies).select(range(TIMED_ROWS))
    few, more = (best_time(functools.partial(method, part, *args, **once)) for part in (many.select([0]), many))
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(0.0, more - few) / (TIMED_ROWS - 1) * (rows - len(sample)) / int(min(kwargs.get("num_proc") or 1, cores))
