"""Connects the probe to a transformers Trainer, through its public callbacks and methods."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from fmsperf import protocol
from fmsperf.channel import emit, note
from fmsperf.guards import detach_on_error, optional
from fmsperf.phases import phases
from fmsperf.probe import ran
from fmsperf.probe.steps import Probe
from fmsperf.training.watcher import Watcher
from fmsperf.whole_run.trainer import FLAGS, Crossing, Passes, leave_out_repeats
from fmsperf.workload.arguments import effective

Batch = tuple[Any, tuple[Any, ...], dict[str, Any]]
"""A micro-batch, and the other arguments of its `training_step`."""


def attach(module: Any) -> None:
    """Puts the probe on the first `Trainer.train` of this process. A fast-forward goes on through later ones."""
    phases.end("imports")
    train = module.Trainer.train
    callback = type("FmsPerfProbe", (TrainerAdapter, module.TrainerCallback), {})

    @functools.wraps(train)
    def probed(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if (probe := Probe.current) and not probe.run:
            return train(trainer, *args, **kwargs)
        probe = probe or Probe()
        if not any(isinstance(each, callback) for each in _callbacks(trainer)):
            callback(trainer, probe).install()
        try:
            result = train(trainer, *args, **kwargs)
        except BaseException as error:
            if not (probe.run and isinstance(error, SystemExit)):
                probe.report(error)
            raise
        probe.end_training(getattr(result, "metrics", {}))
        while probe.gate is not None and probe.finished:  # The others of a concurrent round still need this load.
            train(trainer, *args, **kwargs)
        return result

    module.Trainer.train = probed


def _callbacks(trainer: Any) -> list[Any]:
    return list(getattr(getattr(trainer, "callback_handler", None), "callbacks", ()))


class TrainerAdapter:
    """It is the last callback, so the time of all others falls before each of its events."""

    def __init__(self, trainer: Any, probe: Probe) -> None:
        self.trainer, self.probe = trainer, probe
        self._watcher = Watcher(probe)
        self._waited = self._backward_ended = 0.0
        """In this step: the time in backward passes and collectives, where a rank waits for the others."""
        self._kept: dict[int, list[Batch]] = defaultdict(list)
        """The batches of the steps that are to be repeated."""
        self._repeated = 0
        self._again: Iterator[Batch] = iter(())
        """What to train on in place of the loader's batches."""
        self._due: list[str] = []
        """The parts that follow this step."""
        self._passes: Passes | None = None
        self._part_began: float | None = None

    @detach_on_error
    def install(self) -> None:
        trainer, probe = self.trainer, self.probe
        if not probe.run:
            probe.prepare(trainer.args.process_index, trainer.args.device)
        trainer.add_callback(self)
        training_step, compute_loss = trainer.training_step, trainer.compute_loss

        @functools.wraps(training_step)
        def watched_step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if not probe.recording:
                return training_step(model, inputs, *args, **kwargs)
            inputs, args, kwargs = self._batch((inputs, args, kwargs))
            if probe.run:
                self._passes = self._passes or Passes(probe.run, trainer)
                return self._passes.make(model, inputs, lambda batch: training_step(model, batch, *args, **kwargs))
            self._part_began = None
            probe.count_batch(inputs)
            with self._watcher.seeing_inputs(model, inputs):
                self._forward_ended = probe.end_section("loading")
                loss = training_step(model, inputs, *args, **kwargs)
            probe.losses.append(loss)
            probe.compute_seconds = self._forward_ended - probe.started - self._waited
            self._backward_ended = probe.end_section("backward")
            self._waited += self._backward_ended - self._forward_ended
            return loss

        @functools.wraps(compute_loss)
        def watched_forward(*args: Any, **kwargs: Any) -> Any:
            loss = compute_loss(*args, **kwargs)
            if not self._part_began:
                self._forward_ended = probe.end_section("forward")
            return loss

        trainer.training_step, trainer.compute_loss = watched_step, watched_forward

    def _batch(self, given: Batch) -> Batch:
        """Training on a batch again shows what the first sight of its shape cost."""
        probe, repeat = self.probe, self.probe.settings.repeat
        if probe.run:  # Where new shapes are dear, only known ones can show how later steps differ.
            known = next(self._again, None) if probe.run.in_a_window and probe.run.by_shape else None
            return _copied(known) if known else given
        if not probe.has_its_steps:
            if probe.step + 1 in repeat:
                self._kept[probe.step + 1].append(_copied(given))
            return given
        return _copied(next(self._again, given))

    @detach_on_error
    def on_train_begin(self, args: Any, state: Any, *_: Any, train_dataloader: Any = None, **__: Any) -> None:
        probe, sample = self.probe, self.probe.settings.sample
        self._crossing = Crossing(self.trainer, sample.steps_an_epoch if sample else _steps(train_dataloader, args))
        if probe.run:
            probe.run.train_again(state.max_steps - state.global_step)
            return
        if args.world_size > 1:
            self._discount_waiting()
        if probe.rank == 0:
            self._describe(args, state)
        if probe.steps and probe.steps + len(probe.settings.repeat) >= state.max_steps - state.global_step:
            probe.steps = None  # There is no room after the steps, so all of it runs.
        began, self._watcher.schedule = perf_counter(), getattr(self.trainer, "lr_scheduler", None)
        if hasattr(self.trainer.model, "named_parameters"):
            self._watcher.begin(self.trainer.model, self.trainer.optimizer, args.world_size)
        phases.leave_out(perf_counter() - began)
        probe.begin(args.world_size, state.max_steps)

    @detach_on_error
    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if run := self.probe.run:
            run.begin_step()
            self._crossing.begin_step(run, state)

    @detach_on_error
    def on_substep_end(self, *_: Any, **__: Any) -> None:
        """The Trainer's check for NaN has waited for the GPU to end the backward pass."""
        self._waited += self.probe.end_section("backward") - self._backward_ended

    @detach_on_error
    def on_step_end(self, args: Any, state: Any, control: Any, **__: Any) -> None:
        probe, repeat = self.probe, self.probe.settings.repeat
        if probe.has_its_steps and not probe.run:
            self._repeated += 1
            probe.end_repeated_step(repeat[self._repeated - 1], probe.step + self._repeated)
        else:
            probe.end_step()
            if not probe.run:
                self._watcher.end_step()
        self._waited = 0.0
        if probe.run:
            self._crossing.end_step(probe.run, state, control)
        elif probe.has_its_steps and self._repeated < len(repeat):
            self._again = iter(self._kept[repeat[self._repeated]])
        elif probe.has_its_steps:
            self._again = itertools.cycle([batch for step in repeat for batch in self._kept[step]])
            probe.go_on(finds_passes=False)
        self._before_parts(state, control)

    @detach_on_error
    def on_epoch_end(self, args: Any, state: Any, control: Any, **__: Any) -> None:
        if self.probe.run:
            self.probe.run.end_part("epoch_turns")
        self._before_parts(state, control)

    def _before_parts(self, state: Any, control: Any) -> None:
        if self.probe.steps:
            leave_out_repeats(self.probe.run, self.probe.recurring, state, control)
        self._due = [part for part, flag in FLAGS.items() if getattr(control, flag, False)]
        self._part_began = self.probe.meter.settled_time() if self._due and not self.probe.run else None

    def on_evaluate(self, *_: Any, **__: Any) -> None:
        self._end_part("evaluation")

    def on_save(self, *_: Any, **__: Any) -> None:
        self._end_part("checkpoints")

    @detach_on_error
    def _end_part(self, part: str) -> None:
        """In a trial that is timed to its end, the part is taken out of the step that it falls in."""
        probe = self.probe
        if probe.run and part in self._due:
            probe.run.end_part(part, is_over=True)
        elif self._part_began and part in self._due:
            began, self._part_began = self._part_began, probe.meter.settled_time()
            probe.recurring.add(part, probe.step, self._part_began - began)
            probe.leave_out(self._part_began - began)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._due = []  # What the script evaluates and saves from here on is part of its final save.
        if not self.probe.run:
            self._watcher.report()

    @optional
    def _discount_waiting(self) -> None:
        """Keeps the collectives ahead of a forward pass out of `compute_seconds`: there a rank waits for the rest."""

        def discounted(collective: Any) -> Any:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                start = perf_counter()
                result = collective(*args, **kwargs)
                self._waited += perf_counter() - start
                return result

            return wrapper

        for owner, name in ("accelerator", "gather"), ("model_wrapped", "_sync_buffers"):
            target: Any = getattr(self.trainer, owner, None)
            if hasattr(type(target), name):
                setattr(target, name, discounted(getattr(target, name)))

    @optional
    def _describe(self, args: Any, state: Any) -> None:
        workload = self.probe.settings.workload
        emit(protocol.Arguments(effective(args)))
        if state.global_step:
            note("resumed", f"Training resumed from a checkpoint at step {state.global_step} of {state.max_steps}.")
        method = workload["args"].get("peft_method")
        tuned_whole = method not in (None, "none") and not hasattr(self.trainer.model, "peft_config")
        if workload["trainer"] == "fms" and tuned_whole:
            note("ignored-setting", f"This fms-hf-tuning does not know `peft_method: {method}`, and tunes all weights.")
        ran.describe_trainer(self.trainer)


def _copied(batch: Batch) -> Batch:
    """A Trainer may take the labels out of it."""
    return copy.copy(batch[0]), batch[1], batch[2]


def _steps(loader: Any, args: Any) -> int:
    """Of an epoch. 0 for a stream."""
    try:
        return math.ceil(len(loader) / int(args.gradient_accumulation_steps))
    except TypeError:
        return 0
