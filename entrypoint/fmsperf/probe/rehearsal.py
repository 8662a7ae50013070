"""What a Trainer does after its timed steps, so that a short trial stands for the whole run.

First some batches are trained on again, which shows what the first sight of their shape cost. Then one step gets the
longest rows. Then each recurring part is provoked. An error of the Trainer's in any of them fails the trial, as it
would fail the run.
"""

from __future__ import annotations

import atexit
import copy
import statistics
from collections import defaultdict
from time import perf_counter
from typing import Any, Callable

from fmsperf import protocol
from fmsperf.channel import emit, not_covered
from fmsperf.probe import longest, preparation, schedule
from fmsperf.probe.meters import count_tokens
from fmsperf.probe.recurring import CYCLE, Recurring
from fmsperf.probe.steps import Probe
from fmsperf.profiler import hooks as profiler

Batch = tuple[Any, tuple[Any, ...], dict[str, Any]]
"""A micro-batch, and the other arguments of its `training_step`."""


class Rehearsal:
    def __init__(self, trainer: Any, probe: Probe) -> None:
        self.trainer, self.probe = trainer, probe
        settings = probe.settings
        self._asked: list[str] = list(settings.rehearse)
        self._recurring = Recurring(trainer, probe, after_each=self._go_on)
        self._to_repeat: list[int] = list(settings.repeat)
        self.repeated = 0
        """The steps that have had their second pass."""
        self._kept: dict[int, list[Batch]] = defaultdict(list)
        self._step_times: list[float] = []
        self._substitutes: list[Any] = []
        """For the micro-batches that are left of the running step: a Batch, the worst batch alone, or None."""
        self._step_is_fresh = False
        self._after_step: Callable[[], None] | None = None
        self._after_training = schedule.used_after_this_call()
        if getattr(trainer.args, "save_model_dir", None):  # as in fms-hf-tuning
            self._after_training.add("save_model")
        added = settings.sample and settings.sample.longest
        self._longest_rows = _attempt("the longest row", lambda: longest.set_aside(trainer, added)) if added else None

    def begin(self, loader: Any) -> None:
        settings, planned = self.probe.settings, self.trainer.state.max_steps - self.trainer.state.global_step
        self._loader = loader
        if settings.steps and settings.steps + len(self._to_repeat) + bool(self._asked) > planned:
            self.probe.steps, self._to_repeat = None, []  # There is no room after the steps, so all of it runs.
        self._recurring.plan(loader, held_back=self.probe.steps is not None)

    def batch(self, given: Batch) -> Batch:
        """What to train on, in place of what the loader gave."""
        if not self.probe.has_its_steps:
            if self.probe.step + 1 in self._to_repeat:
                self._kept[self.probe.step + 1].append((copy.copy(given[0]), *given[1:]))
            return given
        substitute = self._substitutes.pop(0) if self._substitutes else None
        return (
            given if substitute is None else substitute if isinstance(substitute, tuple) else (substitute, *given[1:])
        )

    def step_ended(self, seconds: float, own_seconds: float) -> None:
        self._step_times.append(own_seconds)
        self._last_step = {"seconds": seconds, "own_seconds": own_seconds}
        self._step_is_fresh = True

    def _go_on(self) -> None:
        """After each step. Does not return once the trial has all that it was asked for."""
        if not (self.probe.has_its_steps and self._step_is_fresh):
            return
        self._step_is_fresh = False
        if after_step := self._after_step:
            self._after_step = None
            after_step()
        if self._to_repeat:
            self._repeat(self._to_repeat.pop(0))
            return
        profiler.enter("")
        self.probe.keep_peaks()
        if "worst_batch" in self._asked:
            self._asked.remove("worst_batch")
            if self._start_worst_batch():
                return
        self._provoke_the_rest()
        self.probe.finish(stopped=True, metrics={})

    def _repeat(self, step: int) -> None:
        profiler.enter("new_shapes")
        self._substitutes = self._kept.pop(step, [])
        self.probe.start_step()

        def report() -> None:
            emit(protocol.Repeated(rank=self.probe.rank, step=step, **self._last_step))
            self.repeated += 1
            self.probe.pause_if_due(self.probe.step + self.repeated)

        self._after_step = report

    def _start_worst_batch(self) -> bool:
        args = self.trainer.args

        def collated() -> Any:
            seconds = statistics.median(self._step_times) * self.trainer.state.max_steps
            rows = self._longest_rows or longest.rows(self._loader.dataset, args.train_batch_size, seconds)
            return self._loader.collate_fn(rows) if rows else None

        worst = _attempt("the longest row", collated)
        if worst is None and args.world_size == 1:  # Several ranks must make the same steps, whatever each has found.
            self.probe.report_part("worst_batch", 0, 0.0)
            return False
        profiler.enter("worst_batch")
        # As the last micro-batch, it meets the gradients of the others.
        self._substitutes = [None] * (args.gradient_accumulation_steps - 1) + [worst]
        shape = count_tokens(worst)[1] or None
        self._after_step = lambda: self.probe.report_part("worst_batch", 1, 0.0, shape=shape)
        return True

    def _provoke_the_rest(self) -> None:
        recurring, counts = self._recurring, dict(self._recurring.counts)
        counts["evaluation"] += "evaluate" in self._after_training and self.trainer.eval_dataset is not None
        counts["final_save"] = int(bool(self._after_training & schedule.SAVING))
        if self._asked and self._after_training - schedule.SAVING - {"evaluate"}:
            not_covered("what the script does after training, apart from saving and evaluating")
        # The first evaluation compiles, or meets new shapes, where training did.
        warms_up = len(self.probe.settings.repeat) >= CYCLE or max(self._step_times) > 30 * min(self._step_times)
        parts: dict[str, tuple[Callable[[], float], bool]] = {
            "logging": (recurring.log_entry, True),
            "evaluation": (recurring.evaluation, warms_up),
            "checkpoints": (recurring.checkpoint, False),
            "final_save": (recurring.final_save, False),
        }
        for part, (once, first_differs) in parts.items():
            if part in self._asked:
                self._report(part, counts[part], once, first_differs)
        if "epoch_turns" in self._asked:
            self._report("epoch_turns", 1, recurring.epoch_turns)
        self._report_preparation()

    def _report(self, part: str, count: int, once: Callable[[], float], first_differs: bool = False) -> None:
        first = later = 0.0
        if count:
            profiler.enter(part)
            first = once()
            later = once() if first_differs and count > 1 else first
        self.probe.report_part(part, count, first + later * (count - 1))

    def _report_preparation(self) -> None:
        if "data_preparation" in self._asked:
            profiler.enter("data_preparation")
            seconds = _attempt("the preparation of the whole dataset", preparation.seconds_for_the_whole_dataset)
            self.probe.report_part("data_preparation", 1, seconds or 0.0, with_memory=False)

    def ran_to_its_end(self) -> None:
        """Reports what happened by itself. A command goes on, and all that it then does counts as its final save."""
        recurring, probe = self._recurring, self.probe
        for part, count in recurring.counts.items():
            probe.report_part(part, count, recurring.spent[part], with_memory=False)
        self._report_preparation()
        if probe.settings.workload["trainer"] == "command":
            ended = perf_counter()
            atexit.register(lambda: probe.report_part("final_save", 1, perf_counter() - ended, with_memory=False))
        elif "final_save" in self._asked:
            self._report("final_save", int(bool(self._after_training & schedule.SAVING)), recurring.final_save)


def _attempt(what: str, work: Callable[[], Any]) -> Any:
    """For work of our own on the user's data, which says nothing about the run if it fails."""
    try:
        return work()
    except Exception as error:
        not_covered(f"{what} ({type(error).__name__} in looking for it)")
