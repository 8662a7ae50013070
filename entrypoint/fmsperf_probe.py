"""Times each optimizer step of a transformers Trainer, and stops it once the trial has its steps.

A step runs from one `on_step_end` to the next, so that data loading, logging and saving are inside. Every rank counts
the same steps, so all of them wait and stop at the same point and none is left in a collective.
"""

from __future__ import annotations

import functools
import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any, Callable, NoReturn

import fmsperf_environment as environment
from fmsperf_arguments import effective
from fmsperf_ledger import Ledger, optional
from fmsperf_meters import CudaMeter, HostMeter, count_tokens
from fmsperf_records import emit, note, phases, read_settings, send

POLL_SECONDS = 0.02


def attach(module: Any) -> None:
    """Puts the probe on the first `Trainer.train` of this process."""
    phases.end("imports")
    train = module.Trainer.train
    callback = type("FmsPerfProbe", (Probe, module.TrainerCallback), {})
    probes: list[Probe] = []

    @functools.wraps(train)
    def probed(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if probes:
            return train(trainer, *args, **kwargs)
        probe: Probe = callback(trainer, read_settings())
        probes.append(probe)
        probe.install()
        try:
            result = train(trainer, *args, **kwargs)
        except BaseException:
            probe.report()
            raise
        probe.finish(stopped=False, metrics=getattr(result, "metrics", {}))
        while probe.gate is not None and probe.finished:  # The others of a concurrent round still need this load.
            train(trainer, *args, **kwargs)
        return result

    module.Trainer.train = probed


def harmless(method: Callable[..., None]) -> Callable[..., None]:
    """For what the probe cannot do without. An error there switches it off, and the trainer goes on."""

    @functools.wraps(method)
    def guarded(probe: Probe, *args: Any, **kwargs: Any) -> None:
        if probe.recording:
            try:
                method(probe, *args, **kwargs)
            except Exception as error:
                probe.recording = False
                emit("detached", rank=probe.rank, message=f"{method.__name__}: {error!r}")

    return guarded


class Probe:
    def __init__(self, trainer: Any, settings: dict[str, Any]) -> None:
        self.trainer = trainer
        self.settings = settings
        self.gate: int | None = settings["gate"]
        self.recording, self.finished = True, False
        self.rank = self.step = 0
        self.ledger: Ledger
        self.profiler: Any = None
        self.profiled_from = max(1, (settings["steps"] or 25) // 5)
        self.forward_ended = 0.0
        self._start_step(perf_counter())

    @harmless
    def install(self) -> None:
        phases.end("model")
        trainer = self.trainer
        self.rank = trainer.args.process_index
        device = trainer.args.device
        self.ledger = Ledger(self.rank, CudaMeter(device) if device.type == "cuda" else HostMeter())
        trainer.add_callback(self)
        training_step, compute_loss = trainer.training_step, trainer.compute_loss

        @functools.wraps(training_step)
        def watched_step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if not self.recording:
                return training_step(model, inputs, *args, **kwargs)
            self._count_tokens(inputs)
            self.forward_ended = perf_counter()
            loss = training_step(model, inputs, *args, **kwargs)
            self.losses.append(loss)
            self.computed = self.forward_ended - self.started - self.excluded
            self.excluded += perf_counter() - self.forward_ended
            return loss

        @functools.wraps(compute_loss)
        def watched_forward(*args: Any, **kwargs: Any) -> Any:
            loss = compute_loss(*args, **kwargs)
            self.forward_ended = perf_counter()
            return loss

        trainer.training_step, trainer.compute_loss = watched_step, watched_forward

    @harmless
    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.ledger.write()  # What an earlier attempt of auto_find_batch_size left.
        if args.world_size > 1:
            self._discount_waiting()
        if self.rank == 0:
            self._describe(args, state)
        phases.end("setup")
        emit(
            "begin",
            rank=self.rank,
            world=args.world_size,
            device=args.device.type,
            time=time.time(),
            planned_steps=state.max_steps,
            phases=phases.seconds,
        )
        self.step = 0
        if self.gate == 0:
            self._wait_at_gate()
        self._start_step(perf_counter())

    @harmless
    def on_step_end(self, *_: Any, **__: Any) -> None:
        now = perf_counter()
        self.step += 1
        record = {
            "step": self.step,
            "seconds": now - self.started,
            "ended": time.time(),
            "compute_seconds": self.computed,
            "padded_tokens": self.padded,
        }
        self.ledger.add(record, self.tokens, self.losses)
        if self.step == self.gate:
            self._wait_at_gate()
            now = perf_counter()
        if self.step == self.settings["steps"]:
            self.finish(stopped=True, metrics={})
        elif self.settings["profile"] and self.rank == 0:
            self._profile()
        self._start_step(now)

    @harmless
    def report(self) -> None:
        """Says all that is known. Memory is a result of a failed trial too."""
        self.ledger.write()
        self.ledger.peaks()

    @harmless
    def finish(self, stopped: bool, metrics: dict[str, Any]) -> None:
        self.report()
        if self.profiler:
            self._report_profile()
        if metrics and self.rank == 0:
            emit("metrics", metrics={key: value for key, value in metrics.items() if isinstance(value, (int, float))})
        # What a command does after training is part of it. What a launcher does is not: it saves and converts.
        last = self.gate is None and (stopped or self.settings["workload"]["trainer"] != "command")
        emit("end", rank=self.rank, steps=self.step, conclusive=last or self.gate is not None)
        self.recording, self.finished = False, True
        if last:
            self._park()

    @optional
    def _count_tokens(self, inputs: Any) -> None:
        tokens, padded = count_tokens(inputs)
        self.tokens += tokens
        self.padded += padded

    def _start_step(self, now: float) -> None:
        self.started = now
        self.computed = self.excluded = 0.0
        self.padded = 0
        self.tokens: list[Any] = []
        self.losses: list[Any] = []

    @optional
    def _discount_waiting(self) -> None:
        """Keeps the collectives ahead of a forward pass out of `compute_seconds`: there a rank waits for the rest."""

        def discounted(collective: Any) -> Any:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                start = perf_counter()
                result = collective(*args, **kwargs)
                self.excluded += perf_counter() - start
                return result

            return wrapper

        trainer = self.trainer
        for owner, name in ("accelerator", "gather"), ("model_wrapped", "_sync_buffers"):
            target: Any = getattr(trainer, owner, None)
            if hasattr(type(target), name):
                setattr(target, name, discounted(getattr(target, name)))

    @optional
    def _describe(self, args: Any, state: Any) -> None:
        workload = self.settings["workload"]
        emit("environment", environment=environment.libraries(args.device))
        if sys.prefix != self.settings["prefix"]:
            emit("packages", trainer=True, packages=environment.packages(sys.path))
        emit("arguments", arguments=effective(args))
        if state.global_step:
            note("resumed", f"Training resumed from a checkpoint at step {state.global_step} of {state.max_steps}.")
        if args.world_size != (wanted := max(1, workload["gpus"]) * workload["nodes"]):
            note("process-count", f"{wanted} training processes were asked for, but {args.world_size} trained as one.")
        method = workload["args"].get("peft_method")
        tuned_whole = method not in (None, "none") and not hasattr(self.trainer.model, "peft_config")
        if workload["trainer"] == "fms" and tuned_whole:
            note("ignored-setting", f"This fms-hf-tuning does not know `peft_method: {method}`, and tunes all weights.")

    @optional
    def _report_profile(self) -> None:
        emit("profile", profile=self.profiler.stop(self.step - self.profiled_from))

    @optional
    def _profile(self) -> None:
        if self.profiler:
            self.profiler.step()
        elif self.step == self.profiled_from:
            from fmsperf_profiler import Profiler

            self.profiler = Profiler(self.trainer)
            self.profiler.start()

    def _wait_at_gate(self) -> None:
        self.ledger.write()
        emit("gate", rank=self.rank)
        release = math.inf
        while (left := release - time.time()) > 0:
            _pause(min(left, POLL_SECONDS))
            with suppress(OSError, ValueError):
                release = float(Path(os.environ["FMS_PERF_GATE"]).read_text())

    def _park(self) -> NoReturn:
        """Waits to be killed, which saves no checkpoint and takes no time."""
        if self.settings["workload"]["nodes"] > 1:
            # A job ends with its first node, so that one must not leave before the others have reported.
            with suppress(Exception):
                sys.modules["torch"].distributed.barrier()
        emit("parked", rank=self.rank)
        while True:
            _pause(1)


def _pause(seconds: float) -> None:
    send(b"\n")  # Ends this process if the entrypoint is gone.
    time.sleep(seconds)
