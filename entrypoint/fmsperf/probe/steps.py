"""Times the optimizer steps of one process, and then ends it or runs on to the program's end.

It knows no framework: an adapter tells it when training begins and when each step ends. A step runs from one such end
to the next, so that data loading is inside. Every rank counts the same steps, so all of them wait and stop at the same
point and none is left in a collective.
"""

from __future__ import annotations

import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from time import perf_counter, thread_time
from typing import Any, ClassVar, NoReturn

from fmsperf import protocol
from fmsperf.channel import emit, note, read_settings, send
from fmsperf.guards import detach_on_error, is_ours, optional
from fmsperf.phases import phases
from fmsperf.probe import exiting, ran, turns
from fmsperf.probe.ledger import Ledger
from fmsperf.probe.meters import count_tokens, meter_for
from fmsperf.profiler import hooks as profiler
from fmsperf.protocol import BEFORE_THE_MODEL, PARTS, Variable
from fmsperf.system import environment
from fmsperf.system.run_queue import RunQueueWait
from fmsperf.whole_run import preparation, skipping
from fmsperf.whole_run.arithmetic import Step
from fmsperf.whole_run.fast_forward import FastForward
from fmsperf.whole_run.recurring import Recurring
from fmsperf.whole_run.waiting import Waiting

POLL_SECONDS = 0.02
SECTIONS = ("loading", "forward", "backward", "update")


class Probe:
    current: ClassVar[Probe | None] = None
    """The one of this process. The first adapter to make it is the only one that reports."""

    def __init__(self) -> None:
        Probe.current = self
        self.settings = settings = read_settings()
        self.gate, self.steps = settings.gate, settings.steps
        self.recording, self.finished = True, False
        self.rank, self.world, self.step = 0, 1, 0
        self.planned: int | None = None
        self.run: FastForward | None = None
        """Once it has its timed steps, and goes on."""
        self.timed: list[tuple[Step, float]] = []
        """For that: each step without its wait for other threads and processes, and that wait."""
        self._pauses, self._needs_room = settings.pauses, settings.needs_room
        self._in_run_queue, self._paused = RunQueueWait(), 0.0
        self._backlog = 0.0
        """What the GPU still had to do when this side came to its pause."""
        self._metrics: dict[str, Any] | None = None
        if settings.whole_run:
            self._watch_for_the_whole_run()
        self.start_step()

    @detach_on_error
    def _watch_for_the_whole_run(self) -> None:
        self.waiting = Waiting(self._clock)
        if "torch" in sys.modules:
            skipping.watch_backward(sys.modules["torch"])

    @property
    def has_its_steps(self) -> bool:
        return self.step == self.steps

    @detach_on_error
    def prepare(self, rank: int, device: Any) -> None:
        """Call once the model is loaded. `device` is the torch device that trains."""
        phases.end("model")
        self.rank, self.device = rank, device
        self.meter = meter_for(device)
        self.ledger = Ledger(rank, self.meter, self.settings.entrypoint)
        self.recurring = Recurring(self.meter)

    @detach_on_error
    def begin(self, world: int, planned_steps: int | None) -> None:
        """Call as the first step begins. `planned_steps` are those of the full run, where they are known."""
        self.ledger.write()  # What an earlier attempt of auto_find_batch_size left.
        if self.rank == 0:
            self._describe(world)
        phases.end("setup")
        emit(
            protocol.Begin(self.rank, world, self.device.type, time.time(), phases.seconds, planned_steps, os.getpid())
        )
        self.step, self.world, self.planned, self.timed = 0, world, planned_steps, []
        exiting.call_at_exit(self._at_exit)
        self._pause_if_due(BEFORE_THE_MODEL)  # if this torch could not tell us when that was
        profiler.begin_training(self.rank, self.device)
        if self.gate == 0:
            self._wait_at_gate()
        self.start_step()
        self.began = self.started

    def _wait_for_the_device(self, after_step: int) -> None:
        """What a GPU still has to do belongs to this step, and not to another side's turn."""
        self.meter.end_step()
        if after_step in self._pauses and self._needs_room:
            began, room, self._needs_room = perf_counter(), self._needs_room, 0
            # A run so short that it goes to its end is timed whole, by a Trainer that knows of no pauses.
            if not (self.steps and turns.may_pause(self.device, room)):
                self._pauses = []
            self.leave_out(perf_counter() - began)
        if after_step in self._pauses:
            began = perf_counter()
            self._backlog = self.meter.settled_time() - began
            self.leave_out(self.meter.take_filler())

    def _pause_if_due(self, after_step: int) -> bool:
        """Lets the other sides of the pair have their turns."""
        if due := after_step in self._pauses:
            self.ledger.write()
            turns.pause(after_step, self.rank, self.world)
            if BEFORE_THE_MODEL < after_step < max(self._pauses):
                self.meter.refill(self._backlog)
        return due

    def take_turns(self, number: int) -> None:
        """For a fast-forward, if the timed steps took turns. Each call has a new number, above those steps'."""
        if any(self._pauses):
            began = self.settled_clock()
            turns.pause(number, self.rank, self.world)
            self._paused += self._clock() - began

    def _clock(self) -> float:
        """It stands still while this thread is in the run queue, so other programs hardly show in it."""
        return perf_counter() - self._in_run_queue() - self._paused

    def settled_clock(self) -> float:
        self.meter.settled_time()
        return self._clock()

    def start_step(self, now: float | None = None) -> None:
        self.started = now or perf_counter()
        self._marked, self._worked = self._clock(), thread_time()
        self._sections = dict.fromkeys(SECTIONS, 0.0)
        self.compute_seconds = 0.0
        self.losses: list[Any] = []
        self._tokens: list[Any] = []
        self._shapes: list[int] = []

    def end_section(self, name: str) -> float:
        """Books the time since the last call to one of `SECTIONS`, and returns the present."""
        now = self._clock()
        self._sections[name] += max(0.0, now - self._marked)
        self._marked = now
        if name == "forward" and self.step:
            self._read_memory()
        return perf_counter()

    @optional
    def _read_memory(self) -> None:
        self.meter.end_forward()

    def leave_out(self, seconds: float) -> None:
        """Takes something that has just happened out of the running step."""
        self.started += seconds
        self._marked += seconds
        self._worked = thread_time()

    @optional
    def count_batch(self, inputs: Any) -> None:
        tokens, padded = count_tokens(inputs)
        self._tokens += tokens
        self._shapes.append(padded)

    @detach_on_error
    def end_step(self) -> None:
        """After it, an adapter calls `go_on` if the trial `has_its_steps`."""
        if self.run:
            self.run.end_step()
            self.start_step()
            return
        self._wait_for_the_device(self.step + 1)
        now = self.end_section("update")
        seconds = sum(self._sections.values())
        idle = max(0.0, seconds - (thread_time() - self._worked))
        self.step += 1
        record = {
            "step": self.step,
            "seconds": now - self.started,
            "ended": time.time(),
            "compute_seconds": self.compute_seconds,
            "padded_tokens": sum(self._shapes),
            "shapes": self._shapes,
            "sections": [round(section, 6) for section in (*self._sections.values(), idle)],
        }
        self.ledger.add(record, self._tokens, self.losses)
        self._keep_for_the_whole_run(seconds)
        if self.step == self.gate:
            self._wait_at_gate()
        waited = self._pause_if_due(self.step) or self.step == self.gate
        profiler.end_step(self.step)
        # A GPU works on while we take our readings, so there they are part of the next step.
        self.start_step(now if self.meter.queued and not waited else None)

    def end_repeated_step(self, of: int, number: int) -> None:
        """The batches of one timed step have been trained on again, as the trial's step of this number."""
        self._wait_for_the_device(number)
        seconds = self.end_section("update") - self.started
        emit(protocol.Repeated(self.rank, of, seconds, sum(self._sections.values())))
        if number == self.step + 1 and len(self.settings.repeat) > protocol.CHECKED_STEPS:
            self.timed = []  # The second pass is the step time.
        self._keep_for_the_whole_run(sum(self._sections.values()))
        self._pause_if_due(number)
        self.start_step()

    def _keep_for_the_whole_run(self, seconds: float) -> None:
        if self.settings.whole_run:
            waited = min(self.waiting.take(), seconds)
            self.timed.append((Step(self._shapes, seconds - waited), waited))

    @detach_on_error
    def go_on(self, finds_passes: bool) -> None:
        """The timed steps are over. Does not return unless the trial is to cover the whole run."""
        if not self.settings.whole_run or self.gate is not None:
            self.finish(stopped=True)
            return
        self.ledger.write()
        self.ledger.peaks()  # Those of the steps. What raises them from now on is reported with its part.
        self.run = FastForward(self, finds_passes)

    @detach_on_error
    def end_training(self, metrics: dict[str, Any]) -> None:
        """For a framework that says so. All that follows, up to the process's exit, is the final save."""
        self._metrics, self._trained_until = metrics, perf_counter()
        if self.gate is not None or self.settings.workload["trainer"] == "builtin":  # which only exits
            self._at_exit(None)

    @detach_on_error
    def _at_exit(self, error: BaseException | None) -> None:
        if Probe.current not in (None, self):  # A Trainer has taken over.
            return
        if error:
            self.report(error)
            return
        if self.run:
            self.run.report(ended=True)
        elif self._metrics is not None:
            self.recurring.add("final_save", self.step, perf_counter() - self._trained_until)
            for part in PARTS:
                seconds = preparation.seconds_for_the_whole_dataset() if part == "data_preparation" else 0
                self.recurring.report(self.rank, part, seconds)
            self.recurring.report_outside_allocator(self.rank)
        if not self.run and self.rank == 0:
            metrics = {"train_runtime": perf_counter() - self.began} if self._metrics is None else self._metrics
            emit(protocol.Metrics({key: value for key, value in metrics.items() if isinstance(value, (int, float))}))
        self.finish(stopped=False)

    @detach_on_error
    def report(self, error: BaseException | None = None) -> None:
        """Says all that is known. Memory is a result of a failed trial too."""
        if error and is_ours(error):
            raise error
        self.ledger.write()
        if error and self.run:
            self.run.fail()
        elif not self.run:
            self.ledger.peaks()
        profiler.report(error)
        self._report_imports()
        self.recording = not error

    @detach_on_error
    def finish(self, stopped: bool) -> None:
        """Does not return if nothing more of this process is part of the trial."""
        self.report()
        # A command that is timed to its end goes on, and so does a process whose exit code the supervisor will see.
        # What a launcher or a shell script does after a fast-forward is not part of the trial.
        is_command = self.settings.workload["trainer"] == "command"
        goes_on = is_command and not stopped and (not self.run or os.getppid() == self.settings.entrypoint)
        emit(protocol.End(self.rank, self.step, conclusive=not goes_on or self.gate is not None))
        self.recording, self.finished = False, True
        if self.gate is None and not goes_on:
            self._park()

    @optional
    def _report_imports(self) -> None:
        ran.report_imports()

    @optional
    def _describe(self, world: int) -> None:
        workload = self.settings.workload
        emit(protocol.Environment(environment.of_training(self.device)))
        # It may be another Python than the supervisor's, and the program may have installed more.
        emit(protocol.Packages(environment.packages(sys.path), trainer=True))
        if world != (wanted := max(1, workload["gpus"]) * workload["nodes"]):
            note("process-count", f"{wanted} training processes were asked for, but {world} trained as one.")

    def _wait_at_gate(self) -> None:
        self.ledger.write()
        emit(protocol.AtGate(self.rank))
        release = math.inf
        while (left := release - time.time()) > 0:
            _pause(min(left, POLL_SECONDS))
            with suppress(OSError, ValueError):
                release = float(Path(os.environ[Variable.GATE]).read_text())

    def _park(self) -> NoReturn:
        """Waits to be killed, which saves no checkpoint and takes no time."""
        if self.settings.workload["nodes"] > 1:
            # A job ends with its first node, so that one must not leave before the others have reported.
            with suppress(Exception):
                sys.modules["torch"].distributed.barrier()
        emit(protocol.Parked(self.rank))
        while True:
            _pause(1)


def _pause(seconds: float) -> None:
    send(b"\n")  # Ends this process if the supervisor is gone.
    time.sleep(seconds)
