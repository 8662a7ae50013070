"""Checkpoints, evaluation, logging and epoch turns of a Trainer, kept out of its steps and timed on their own.

In a trial that runs to its end they happen when they are due. In one that stops early they are held back, and each can
be provoked once after the timed steps, through the Trainer's own code.
"""

from __future__ import annotations

import functools
import math
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable

from fmsperf.probe import evaluation, schedule
from fmsperf.probe.evaluation import replaced
from fmsperf.probe.steps import Probe

CYCLE = 10
"""Step time is a mean over whole tens of steps, so logging that divides this is already in it at its true size."""
METHOD = "_maybe_log_save_evaluate"
"""What the Trainer calls after every step and epoch, to do what its flags ask for."""


class Recurring:
    def __init__(self, trainer: Any, probe: Probe, after_each: Callable[[], None]) -> None:
        self.trainer, self.probe = trainer, probe
        self.counts: dict[str, int] = {}
        """How often the full run does each of the parts that are kept out of its steps."""
        self.spent: dict[str, float] = defaultdict(float)
        """On those that happened when they were due."""
        self.held_back = False
        self._evaluating = 0.0
        self._do = getattr(trainer, METHOD)

        def watched(*args: Any, **kwargs: Any) -> None:
            self._call = functools.partial(self._do, *args, **kwargs)
            if probe.recording:
                self._when_due()
                after_each()
            else:
                self._call()

        setattr(trainer, METHOD, watched)

    def plan(self, loader: Any, held_back: bool) -> None:
        args, state = self.trainer.args, self.trainer.state
        self._loader, self.held_back = loader, held_back
        self._steps_an_epoch = (self.probe.settings.sample and self.probe.settings.sample.steps_an_epoch) or _steps(
            loader, args
        )
        self._epochs: int = math.ceil(state.max_steps / (self._steps_an_epoch or state.max_steps))
        self.counts = {part: schedule.count(args, state, part, self._epochs) for part in schedule.FLAGS}
        if CYCLE % (schedule.interval(args, state, "logging") or CYCLE + 1) == 0:
            self.counts["logging"] = 0

    def _when_due(self) -> None:
        control = self.trainer.control
        due = [part for part, flag in schedule.FLAGS.items() if getattr(control, flag) and self.counts.get(part)]
        if self.held_back:
            for part in due:
                setattr(control, schedule.FLAGS[part], False)
            # What is still asked for is a callback's own idea, and stays in the step.
            with self._own_folder(control.should_save):
                self._call()
        elif due:
            seconds = self._timed()
            self.spent["evaluation"] += self._evaluating
            self.spent[due[-1]] += seconds - self._evaluating
            self.probe.leave_out(seconds)
        else:
            self._call()

    def _timed(self) -> float:
        """Does what the flags ask for."""
        evaluate, clock = self.trainer.evaluate, self.probe.meter.settled_time

        def timed_evaluation(*args: Any, **kwargs: Any) -> Any:
            start = clock()
            result = evaluate(*args, **kwargs)
            self._evaluating = clock() - start  # With several datasets it calls itself, and the outermost ends last.
            return result

        self._evaluating, start = 0.0, clock()
        with replaced(self.trainer, "evaluate", timed_evaluation):
            self._call()
        return clock() - start

    def _provoke(self, part: str) -> float:
        for each, flag in schedule.FLAGS.items():
            setattr(self.trainer.control, flag, each == part)
        with self._own_folder():
            seconds = self._timed()
        return self._evaluating if part == "evaluation" else seconds

    def checkpoint(self) -> float:
        return self._provoke("checkpoints")

    def evaluation(self) -> float:
        evaluate = functools.partial(self._provoke, "evaluation")
        return evaluation.projected(self.trainer, evaluate, self.probe.meter.settled_time)

    def log_entry(self) -> float:
        trainer = self.trainer  # It logs only if there has been a step since it last did.
        trainer._globalstep_last_logged = min(trainer._globalstep_last_logged, trainer.state.global_step - 1)
        return self._provoke("logging")

    def final_save(self) -> float:
        clock = self.probe.meter.settled_time
        with self._own_folder():
            start = clock()
            self.trainer.save_model(self.trainer.args.output_dir)
            return clock() - start

    def epoch_turns(self) -> float:
        """For the whole run. Epochs that are shorter than the trial have turned within its steps."""
        if 0 < self._steps_an_epoch <= self.probe.step:
            return 0.0
        trainer, clock = self.trainer, self.probe.meter.settled_time
        with self._own_folder():
            start = clock()
            for event in trainer.callback_handler.on_epoch_end, trainer.callback_handler.on_epoch_begin:
                event(trainer.args, trainer.state, trainer.control)
            seconds = (clock() - start) * self._epochs
        if self._epochs > 1:
            start = clock()
            next(batches := iter(self._loader))
            del batches  # which ends its workers
            seconds += (clock() - start) * (self._epochs - 1)
        return seconds

    @contextmanager
    def _own_folder(self, needed: bool = True) -> Iterator[None]:
        """On the job's storage, but where nothing of the job's is replaced, rotated away or pushed to a hub."""
        args = self.trainer.args
        if not needed:
            yield
            return
        name = [f"fms-perf-{os.urandom(6).hex()}"]
        distributed = sys.modules["torch"].distributed if args.world_size > 1 else None
        if distributed:
            distributed.broadcast_object_list(name)
        folder = Path(args.output_dir, name[0]).absolute()
        with Path(self.probe.settings.folder, "to-remove").open("a") as listed:  # in case we are killed
            print(folder, file=listed)
        folder.mkdir(parents=True, exist_ok=True)
        with replaced(args, "output_dir", str(folder)), replaced(args, "push_to_hub", False):
            yield
        if distributed:
            distributed.barrier()
        shutil.rmtree(folder, ignore_errors=True)


def _steps(loader: Any, args: Any) -> int:
    """Of an epoch. 0 for a stream."""
    try:
        return int(max(1, len(loader) // args.gradient_accumulation_steps))
    except TypeError:
        return 0
