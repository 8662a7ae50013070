"""Counted work has no noise, so one pair shows that it differs. What that costs is for the timings to say."""

import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring.pair import Pair
from fms_perf.trial import Trial

_NAMES = {
    "num_device_alloc": "device_allocations",
    "num_device_free": "device_frees",
    "num_alloc_retries": "allocation_retries",
    "num_sync_all_streams": "stream_synchronisations",
}
_LEAST_RATIO, _LEAST_DIFFERENCE = 1.5, 3
"""The allocator's counts vary a little with the order in which blocks are freed."""


def that_differ(pairs: Sequence[Pair]) -> dict[str, tuple[float, float]]:
    """The mean count in a trial of each side, where it differs clearly and in the same way in every pair."""
    counted = [(_of(pair.baseline), _of(pair.candidate)) for pair in pairs]
    differing = {}
    for name in counted[0][0] if counted else ():
        both = [(before[name], after[name]) for before, after in counted if name in before and name in after]
        if both and (all(_is_more(a, b) for b, a in both) or all(_is_more(b, a) for b, a in both)):
            differing[name] = statistics.fmean(b for b, _ in both), statistics.fmean(a for _, a in both)
    return differing


def _of(trial: Trial) -> dict[str, int]:
    rank = trial.ranks[0] if trial.ranks else None
    allocator = {_NAMES[name]: count for name, count in rank.allocator.items() if name in _NAMES} if rank else {}
    return allocator | ({"compilations": rank.compilations} if rank and rank.compilations is not None else {})


def _is_more(count: int, other: int) -> bool:
    return count >= max(_LEAST_RATIO * other, other + _LEAST_DIFFERENCE)
