"""Feeds the built-in trainer in the order of `workload.order`, on every release of the Trainer."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import Dataset, DistributedSampler, IterableDataset, RandomSampler, Sampler, get_worker_info
from transformers import Trainer, TrainerCallback

from fmsperf.channel import Failure
from fmsperf.trainer import garbage
from fmsperf.trainer.examples import IGNORED, Examples
from fmsperf.whole_run import preparation
from fmsperf.workload.order import Skips

# Beyond this, a full run tokenises as it goes instead of holding every row.
MOST_PREPARED = 200_000


class Feed(Dataset):  # type: ignore[misc]
    """Item n is the sample that is trained on after n others. An epoch is a whole number of global batches."""

    def __init__(self, examples: Examples, skips: Skips, batch: int, seed: int) -> None:
        self.examples, self.skips, self.batch, self._seed = examples, skips, batch, seed

    def __len__(self) -> int:
        return max(1, self.examples.dataset.size // self.batch) * self.batch

    def __getitem__(self, consumed: int) -> dict[str, list[int]]:
        return self.examples.features(self._row(consumed))

    def __iter__(self) -> Iterator[dict[str, list[int]]]:
        """One epoch. Indexing alone never ends, and group_by_length loops over the dataset."""
        return map(self.__getitem__, range(len(self)))

    def prepare(self, steps: int, planned_steps: int) -> None:
        """Tokenises the rows of so many steps. What the rest of the full run would cost is left to be estimated."""
        wanted, planned = (min(count * self.batch, len(self)) for count in (steps, planned_steps))
        for consumed in range(min(wanted, MOST_PREPARED)):
            self.examples.prepare(self._row(consumed))
        if wanted < planned:
            timed = min(planned, preparation.TIMED_ROWS)
            some = functools.partial(
                preparation.best_time, lambda: [self.examples.make(self._row(n)) for n in range(timed)]
            )
            preparation.left_out.append(lambda: some() / timed * (planned - wanted))

    def longest_row(self) -> dict[str, list[int]] | None:
        """Far sooner than by tokenising them all."""
        return next(map(self.examples.features, self.examples.dataset.longest(1)), None)

    def _row(self, consumed: int) -> int:
        position = self.skips.position(consumed, self.batch)
        return (
            self._seed << 48 | position if self.examples.endless else self.examples.dataset.row_at(position, self._seed)
        )


class EndlessFeed(IterableDataset):  # type: ignore[misc]
    def __init__(self, feed: Feed, micro_batch: int) -> None:
        self._feed, self._micro_batch = feed, micro_batch

    def __iter__(self) -> Iterator[dict[str, list[int]]]:
        # A DataLoader takes whole batches from its workers in turn.
        worker = get_worker_info()
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        for batch in itertools.count(first, stride):
            for consumed in range(batch * self._micro_batch, (batch + 1) * self._micro_batch):
                yield self._feed[consumed]


class InOrder(Sampler):  # type: ignore[misc]
    def __init__(self, feed: Feed, epochs: EpochTracker, rank: int = 0, world: int = 1) -> None:
        self._size, self._epochs, self._rank, self._world = len(feed), epochs, rank, world

    def __len__(self) -> int:
        return self._size // self._world

    def __iter__(self) -> Iterator[int]:
        start = self._epochs.epoch * self._size
        return iter(range(start + self._rank, start + self._size, self._world))


class EpochTracker(TrainerCallback):  # type: ignore[misc]
    def __init__(self, feed: Feed) -> None:
        self.epoch = 0
        self._steps_an_epoch = len(feed) // feed.batch
        self._ranges = dict(feed.skips.ranges)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        garbage.before_training()

    def on_epoch_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.epoch = state.global_step // self._steps_an_epoch

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        start = state.global_step + 1
        if start in self._ranges and state.is_world_process_zero:
            print(f"Skipped iterations {start} to {self._ranges[start]} due to --skip-train-iteration-range flag.")


class Collator:
    def __init__(self, pad: int) -> None:
        self._pad = pad

    def __call__(self, rows: list[dict[str, list[int]]]) -> dict[str, Any]:
        ids = [row["input_ids"] for row in rows]
        return {
            "input_ids": _padded(ids, self._pad),
            "attention_mask": _padded([[1] * len(row) for row in ids], 0),
            "labels": _padded([row["labels"] for row in rows], IGNORED),
        }


def _padded(rows: list[list[int]], pad: int) -> Any:
    width = max(map(len, rows))
    return torch.tensor([row + [pad] * (width - len(row)) for row in rows])


class OrderedTrainer(Trainer):  # type: ignore[misc]
    def __init__(self, model: Any, args: Any, feed: Feed, pad: int) -> None:
        self._feed, self._epochs = feed, EpochTracker(feed)
        super().__init__(
            model=model,
            args=args,
            train_dataset=EndlessFeed(feed, args.train_batch_size) if feed.examples.endless else feed,
            eval_dataset=torch.utils.data.Subset(feed, range(feed.batch)),
            data_collator=Collator(pad),
            callbacks=[self._epochs],
        )

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        usual = super()._get_train_sampler(*args, **kwargs)
        if type(usual) is DistributedSampler:  # Up to 4.30 the sampler shards. Later, accelerate does.
            return InOrder(self._feed, self._epochs, usual.rank, usual.num_replicas)
        if isinstance(usual, RandomSampler):
            return InOrder(self._feed, self._epochs)
        if usual is not None and self._feed.skips.ranges:
            raise Failure("skipTrainIterationRange needs the plain training order, and the arguments regroup the rows.")
        return usual
