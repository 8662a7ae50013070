"""Connects the probe to a transformers Trainer."""

from __future__ import annotations

import functools
from time import perf_counter
from typing import Any

from fmsperf import protocol
from fmsperf.channel import emit, note
from fmsperf.guards import detach_on_error, optional
from fmsperf.phases import phases
from fmsperf.probe import ran
from fmsperf.probe.recurring import METHOD
from fmsperf.probe.rehearsal import Rehearsal
from fmsperf.probe.steps import Probe
from fmsperf.workload.arguments import effective


def attach(module: Any) -> None:
    """Puts the probe on the first `Trainer.train` of this process."""
    phases.end("imports")
    train = module.Trainer.train
    callback = type("FmsPerfProbe", (TrainerAdapter, module.TrainerCallback), {})

    @functools.wraps(train)
    def probed(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if Probe.current:
            return train(trainer, *args, **kwargs)
        probe = Probe()
        adapter = callback(trainer, probe)
        adapter.install()
        try:
            result = train(trainer, *args, **kwargs)
        except BaseException as error:
            probe.report(error)
            raise
        if adapter.rehearsal and probe.recording:
            adapter.rehearsal.ran_to_its_end()
        probe.finish(stopped=False, metrics=getattr(result, "metrics", {}))
        while probe.gate is not None and probe.finished:  # The others of a concurrent round still need this load.
            train(trainer, *args, **kwargs)
        return result

    module.Trainer.train = probed


class TrainerAdapter:
    def __init__(self, trainer: Any, probe: Probe) -> None:
        self.trainer, self.probe = trainer, probe
        self.rehearsal: Rehearsal | None = None
        self._waited = 0.0
        """In this step: the time in backward passes and collectives, where a rank waits for the others."""

    @detach_on_error
    def install(self) -> None:
        trainer, probe = self.trainer, self.probe
        probe.prepare(trainer.args.process_index, trainer.args.device)
        trainer.add_callback(self)
        if hasattr(trainer, METHOD):
            self.rehearsal = Rehearsal(trainer, probe)
        training_step, compute_loss = trainer.training_step, trainer.compute_loss

        @functools.wraps(training_step)
        def watched_step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if not probe.recording:
                return training_step(model, inputs, *args, **kwargs)
            if self.rehearsal:
                inputs, args, kwargs = self.rehearsal.batch((inputs, args, kwargs))
            probe.count_batch(inputs)
            self._forward_ended = probe.end_section("loading")
            loss = training_step(model, inputs, *args, **kwargs)
            probe.losses.append(loss)
            probe.compute_seconds = self._forward_ended - probe.started - self._waited
            self._waited += probe.end_section("backward") - self._forward_ended
            return loss

        @functools.wraps(compute_loss)
        def watched_forward(*args: Any, **kwargs: Any) -> Any:
            loss = compute_loss(*args, **kwargs)
            self._forward_ended = probe.end_section("forward")
            return loss

        trainer.training_step, trainer.compute_loss = watched_step, watched_forward

    @detach_on_error
    def on_train_begin(self, args: Any, state: Any, *_: Any, train_dataloader: Any = None, **__: Any) -> None:
        if self.rehearsal:
            self.rehearsal.begin(train_dataloader)
        if args.world_size > 1:
            self._discount_waiting()
        if self.probe.rank == 0:
            self._describe(args, state)
        self.probe.begin(args.world_size, state.max_steps)

    @detach_on_error
    def on_step_end(self, *_: Any, **__: Any) -> None:
        probe = self.probe
        if self.rehearsal and probe.has_its_steps:
            probe.settle_if_pausing(probe.step + self.rehearsal.repeated + 1)
        seconds, own_seconds = probe.end_section("update") - probe.started, probe.own_seconds
        if probe.has_its_steps:  # This one was rehearsed.
            probe.start_step()
        else:
            probe.end_step()
        self._waited = 0.0
        if self.rehearsal:
            self.rehearsal.step_ended(seconds, own_seconds)
        elif probe.has_its_steps:
            probe.finish(stopped=True, metrics={})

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
        emit(protocol.Arguments(arguments=effective(args)))
        if state.global_step:
            note("resumed", f"Training resumed from a checkpoint at step {state.global_step} of {state.max_steps}.")
        method = workload["args"].get("peft_method")
        tuned_whole = method not in (None, "none") and not hasattr(self.trainer.model, "peft_config")
        if workload["trainer"] == "fms" and tuned_whole:
            note("ignored-setting", f"This fms-hf-tuning does not know `peft_method: {method}`, and tunes all weights.")
        ran.describe_trainer(self.trainer)
