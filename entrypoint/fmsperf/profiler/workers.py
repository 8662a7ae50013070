"""Forked workers, such as a data loader's. They are killed without notice, so each keeps its findings in a file."""

from __future__ import annotations

import os
import pickle
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fmsperf.profiler.sites import Stack, Tally, file_of, own_frames, phase_of, summed
from fmsperf.system.memory import descendants

_WAITING = re.compile(r"multiprocess(ing)?/|torch/utils/data/dataloader\.py:.*_try_get_data")
_MOST_STACKS = 100


class Worker(NamedTuple):
    began: float
    seen: float
    seconds: Tally
    memory: Tally
    """At its peak."""


def save(folder: Path, began: float, seconds: Tally, memory: Tally) -> None:
    path = folder / f"worker-{os.getppid()}-{os.getpid()}"
    worker = Worker(began, time.time(), _since_fork(seconds), _since_fork(memory))
    path.with_suffix(".new").write_bytes(pickle.dumps(worker))
    path.with_suffix(".new").replace(path.with_suffix(".pickle"))


def load(folder: Path) -> list[Worker]:
    """Those of this process, and of its fork server, which starts them from Python 3.14 on."""
    parents = os.getpid(), *descendants(os.getpid())
    return [pickle.loads(path.read_bytes()) for pid in parents for path in folder.glob(f"worker-{pid}-*.pickle")]


def _since_fork(tally: Tally) -> Tally:
    """A forked stack goes on into its parent's. Without that part, an idle worker has no line of its own."""
    cut: Tally = defaultdict(float)
    for stack, amount in tally.copy().items():
        start = next((n for n, (_, function, _) in enumerate(stack) if function.endswith("_bootstrap")), len(stack))
        if own_frames(stack[:start]):
            cut[stack[:start]] += amount
    return dict(cut)


def with_waits_explained(seconds: Tally, workers: Sequence[Worker]) -> Tally:
    """Workers cost only the time that is spent waiting for them. It is shared out by what they were doing."""
    work = sorted(summed(*(worker.seconds for worker in workers)).items(), key=lambda item: -item[1])
    explained: Tally = defaultdict(float)
    for stack, waited in seconds.items():
        doing = []
        if work and _is_waiting(stack):
            doing = [item for item in work if _is_loading(item[0]) == _is_loading(stack)][:_MOST_STACKS]
        total = sum(amount for _, amount in doing)
        for inner, amount in doing:
            explained[inner + stack] += waited * amount / total
        if not doing:
            explained[stack] += waited
    return explained


def _is_loading(stack: Stack) -> bool:
    return phase_of(tuple(frame for frame in stack if file_of(frame[0]).name.startswith("torch/"))) == "data loading"


def _is_waiting(stack: Stack) -> bool:
    for path, function, _ in stack:
        if not file_of(path).plumbing:
            break
        if _WAITING.match(f"{file_of(path).name}:{function}"):
            return True
    return False


def memory_together(workers: Sequence[Worker]) -> Tally:
    """Of the workers that lived at one time and held most. Each epoch may start new ones."""
    groups = (summed(*(w.memory for w in workers if w.began <= last.seen <= w.seen)) for last in workers)
    return max(groups, key=lambda memory: sum(memory.values()), default={})
