"""The time of a whole evaluation, from a few of its batches."""

from __future__ import annotations

import itertools
import math
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Callable

from fmsperf.channel import not_covered

MOST_BATCHES = 12
NEGLIGIBLE_SECONDS = 0.002


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    usual = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, usual)


def projected(trainer: Any, evaluate: Callable[[], float], clock: Callable[[], float]) -> float:
    """`evaluate` runs the Trainer's own evaluation, and returns its seconds."""
    whole = trainer.eval_dataset
    sets = whole if isinstance(whole, dict) else {"": whole}
    batch = trainer.args.eval_batch_size * trainer.args.world_size
    rows = sum(len(each) for each in sets.values() if _is_indexed(each))
    if whole is None or (all(map(_is_indexed, sets.values())) and rows <= 2 * MOST_BATCHES * batch):
        return evaluate()
    cut = {name: _shortened(each, batch, rows) for name, each in sets.items()}
    kept = sum(len(each) for each in cut.values() if _is_indexed(each))
    # The script's metrics may need every row. An error that has another cause comes again below.
    with suppress(Exception), replaced(trainer, "eval_dataset", cut if isinstance(whole, dict) else cut[""]):
        watch = _Watch(clock)
        seconds = watch.run(trainer, evaluate)
        if not all(map(_is_indexed, sets.values())) and len(watch.batches) >= MOST_BATCHES - 1:
            not_covered(f"evaluation beyond its first {MOST_BATCHES} batches, since its data has no length")
        if trainer.compute_metrics:
            not_covered("the memory that a whole evaluation's predictions take")
        missing = rows - kept
        a_row: float = statistics.fmean(watch.batches) / batch + watch.metrics / max(1, kept)
        return seconds + missing * a_row
    getattr(trainer, "_eval_dataloaders", {}).clear()
    return evaluate()


def _is_indexed(dataset: Any) -> bool:
    endless = isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)
    return hasattr(dataset, "__len__") and not endless


def _shortened(dataset: Any, batch: int, rows_in_all: int) -> Any:
    """Whole batches of rows from all over it, since evaluation data is often sorted."""
    data = sys.modules["torch"].utils.data
    if _is_indexed(dataset):
        size = len(dataset)
        kept = min(size, batch * max(2, math.ceil(MOST_BATCHES * size / rows_in_all)))
        chosen = [index * size // kept for index in range(kept)]
        return dataset.select(chosen) if hasattr(dataset, "select") else data.Subset(dataset, chosen)
    if hasattr(dataset, "take"):
        return dataset.take(MOST_BATCHES * batch)

    def first_rows(_: Any) -> Iterator[Any]:
        return itertools.islice(dataset, MOST_BATCHES * batch)

    return type("FirstRows", (data.IterableDataset,), {"__iter__": first_rows})()


class _Watch:
    """Tells the time that grows with the rows from the time that an evaluation takes whatever its size."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.batches: list[float] = []
        """The seconds of each, but the first of a dataset, which waits for the loader to start."""
        self.metrics = 0.0
        """The part of the time in `compute_metrics` that grows with the rows."""
        self._clock, self._own = clock, 0.0
        self._last: float | None = None

    def run(self, trainer: Any, evaluate: Callable[[], float]) -> float:
        predict, loop, compute = trainer.prediction_step, trainer.evaluation_loop, trainer.compute_metrics

        def watched_batch(*args: Any, **kwargs: Any) -> Any:
            result, now = predict(*args, **kwargs), self._clock()
            self.batches += [now - self._last] if self._last else []
            self._last = now
            return result

        def watched_loop(*args: Any, **kwargs: Any) -> Any:
            self._last = None
            return loop(*args, **kwargs)

        with ExitStack() as stack:
            stack.enter_context(replaced(trainer, "prediction_step", watched_batch))
            stack.enter_context(replaced(trainer, "evaluation_loop", watched_loop))
            if compute and not getattr(trainer.args, "batch_eval_metrics", False):
                stack.enter_context(replaced(trainer, "compute_metrics", lambda found: self._metrics(compute, found)))
            return evaluate() - self._own

    def _metrics(self, compute: Callable[[Any], Any], predictions: Any) -> Any:
        start = self._clock()
        result, first_ended = compute(predictions), self._clock()
        if first_ended - start > NEGLIGIBLE_SECONDS:
            # The first call may have imported or loaded something, so both sizes are timed after it.
            compute(predictions)
            whole = self._clock() - first_ended
            half = type(predictions)(**{name: _first_half(getattr(predictions, name)) for name in _FIELDS})
            start = self._clock()
            compute(half)
            self.metrics += min(whole, max(0.0, 2 * (whole - (self._clock() - start))))
            self._own += self._clock() - first_ended
        return result


_FIELDS = ("predictions", "label_ids", "inputs")


def _first_half(rows: Any) -> Any:
    if isinstance(rows, tuple):
        return tuple(map(_first_half, rows))
    return rows if rows is None else rows[: len(rows) // 2]
