"""Times the optimizer steps of one process, and ends it once the trial has its steps.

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
from fmsperf.guards import detach_on_error, optional
from fmsperf.phases import phases
from fmsperf.probe import ran, turns
from fmsperf.probe.ledger import Ledger
from fmsperf.probe.meters import CudaMeter, HostMeter, count_tokens
from fmsperf.profiler import hooks as profiler
from fmsperf.protocol import BEFORE_THE_MODEL, Variable
from fmsperf.system import environment
from fmsperf.system.run_queue import RunQueueWait

POLL_SECONDS = 0.02
SECTIONS = ("loading", "forward", "backward", "update")


class Probe:
    current: ClassVar[Probe | None] = None
    """The one of this process. The first adapter to make it is the only one that reports."""

    def __init__(self) -> None:
        Probe.current = self
        self.settings = read_settings()
        self.gate: int | None = self.settings.gate
        self.recording, self.finished = True, False
        self.rank = self.step = 0
        self.steps, self._pauses, self._needs_room = self.settings.steps, self.settings.pauses, self.settings.needs_room
        self.meter: HostMeter
        self.ledger: Ledger
        self._peaks: dict[str, Any] | None = None
        self._core_wait, self._world = RunQueueWait(), 1
        self.start_step()

    @property
    def own_seconds(self) -> float:
        """Of the running step's sections so far."""
        return sum(self._sections.values())

    @property
    def has_its_steps(self) -> bool:
        return bool(self.step == self.steps)

    @detach_on_error
    def prepare(self, rank: int, device: Any) -> None:
        """Call once the model is loaded. `device` is the torch device that trains."""
        phases.end("model")
        self.rank, self._device = rank, device
        self.meter = CudaMeter(device) if device.type == "cuda" else HostMeter()
        self.ledger = Ledger(rank, self.meter, self.settings.entrypoint)

    @detach_on_error
    def begin(self, world: int, planned_steps: int | None) -> None:
        """Call as the first step begins. `planned_steps` are those of the full run, where they are known."""
        self.ledger.write()  # What an earlier attempt of auto_find_batch_size left.
        if self.rank == 0:
            self._describe(world)
        phases.end("setup")
        where: dict[str, Any] = {"rank": self.rank, "world": world, "device": self._device.type, "pid": os.getpid()}
        emit(protocol.Begin(**where, time=time.time(), planned_steps=planned_steps, phases=phases.seconds))
        self.step, self._world = 0, world
        self.pause_if_due(BEFORE_THE_MODEL)  # if this torch could not tell us when that was
        profiler.begin_training(self.rank, self._device)
        if self.gate == 0:
            self._wait_at_gate()
        self.start_step()

    def settle_if_pausing(self, after_step: int) -> None:
        """What a GPU still has to do belongs to this step, and not to another side's turn."""
        if after_step in self._pauses:
            self.meter.settled_time()

    def _decide_on_pauses(self, after_step: int) -> None:
        if after_step in self._pauses and self._needs_room:
            room, self._needs_room = self._needs_room, 0
            began = perf_counter()
            # A run so short that it goes to its end is timed whole, by a Trainer that knows of no pauses.
            if not (self.steps and turns.may_pause(self._device.type, room)):
                self._pauses = []
            self.leave_out(perf_counter() - began)

    def pause_if_due(self, after_step: int) -> bool:
        """Lets the other sides of the pair have their turns."""
        if due := after_step in self._pauses:
            self.ledger.write()
            turns.pause(after_step, self.rank, self._world)
        return due

    def _own_clock(self) -> float:
        """Other programs on the machine hardly show in it."""
        return perf_counter() - self._core_wait()

    def start_step(self, now: float | None = None) -> None:
        self.started = now or perf_counter()
        self._marked, self._worked = self._own_clock(), thread_time()
        self._sections = dict.fromkeys(SECTIONS, 0.0)
        self.compute_seconds = 0.0
        self.losses: list[Any] = []
        self._tokens: list[Any] = []
        self._shapes: list[int] = []

    def end_section(self, name: str) -> float:
        """Books the time since the last call to one of `SECTIONS`, and returns the present."""
        now = self._own_clock()
        self._sections[name] += max(0.0, now - self._marked)
        self._marked = now
        return perf_counter()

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
        """After it, an adapter calls `finish` if the trial `has_its_steps`."""
        self._decide_on_pauses(self.step + 1)
        self.settle_if_pausing(self.step + 1)
        now = self.end_section("update")
        seconds = now - self.started
        waiting = max(0.0, self.own_seconds - (thread_time() - self._worked))
        self.step += 1
        record = {
            "step": self.step,
            "seconds": seconds,
            "ended": time.time(),
            "compute_seconds": self.compute_seconds,
            "padded_tokens": sum(self._shapes),
            "shapes": self._shapes,
            "sections": [round(section, 6) for section in (*self._sections.values(), waiting)],
        }
        self.ledger.add(record, self._tokens, self.losses)
        if self.step == self.gate:
            self._wait_at_gate()
        waited = self.pause_if_due(self.step) or self.step == self.gate
        profiler.end_step(self.step)
        # A GPU works on while we take our readings, so there they are part of the next step.
        self.start_step(now if self.meter.queued and not waited else None)

    @detach_on_error
    def report(self, error: BaseException | None = None) -> None:
        """Says all that is known. Memory is a result of a failed trial too."""
        self.ledger.write()
        if error or self._peaks is None:
            self.ledger.peaks()
        profiler.report(error)
        self._report_imports()

    @detach_on_error
    def keep_peaks(self) -> None:
        """The peaks so far are those of the steps. What raises them from now on is reported with its part."""
        if self._peaks is None:
            self.ledger.write()
            self.ledger.peaks()
            self._peaks = self.meter.peaks()

    def report_part(self, part: str, count: int, seconds: float, with_memory: bool = True, **more: Any) -> None:
        """What the full run spends on a part that it does `count` times."""
        raised = {}
        if with_memory and self._peaks:
            before, self._peaks = self._peaks, self.meter.peaks()
            peaks = {name: self._peaks.get(name) for name in ("peak_host_memory", "peak_gpu_memory")}
            raised = {name: peak for name, peak in peaks.items() if peak and peak > before[name]}
        emit(protocol.Part(rank=self.rank, part=part, count=count, seconds=seconds, **raised, **more))
        profiler.enter("")

    @detach_on_error
    def finish(self, stopped: bool, metrics: dict[str, Any]) -> None:
        """Does not return if nothing more of this process is part of the trial."""
        self.report()
        if metrics and self.rank == 0:
            emit(
                protocol.Metrics(
                    metrics={key: value for key, value in metrics.items() if isinstance(value, (int, float))}
                )
            )
        # What a command does after training is part of it. What a launcher does is not: it saves and converts.
        last = self.gate is None and (stopped or self.settings.workload["trainer"] != "command")
        emit(protocol.End(rank=self.rank, steps=self.step, conclusive=last or self.gate is not None))
        self.recording, self.finished = False, True
        if last:
            self._park()

    @optional
    def _report_imports(self) -> None:
        ran.report_imports()

    @optional
    def _describe(self, world: int) -> None:
        workload = self.settings.workload
        emit(protocol.Environment(environment=environment.of_training(self._device)))
        if sys.prefix != self.settings.prefix:
            emit(protocol.Packages(trainer=True, packages=environment.packages(sys.path)))
        if world != (wanted := max(1, workload["gpus"]) * workload["nodes"]):
            note("process-count", f"{wanted} training processes were asked for, but {world} trained as one.")

    def _wait_at_gate(self) -> None:
        self.ledger.write()
        emit(protocol.AtGate(rank=self.rank))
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
        emit(protocol.Parked(rank=self.rank))
        while True:
            _pause(1)


def _pause(seconds: float) -> None:
    send(b"\n")  # Ends this process if the entrypoint is gone.
    time.sleep(seconds)
