"""Runs the processes of one node, passes their records on to the log, and stops them."""

from __future__ import annotations

import ctypes
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from fmsperf import channel, protocol
from fmsperf.channel import Failure, emit, note
from fmsperf.protocol import MARK, Settings, Variable
from fmsperf.supervisor.progress import Progress
from fmsperf.supervisor.tree import TreeMemory, is_running
from fmsperf.system.gpu import Sampler

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
ROLL_CALL_SECONDS = 1
LAUNCHER_SECONDS = 6
"""A launcher has so long to report the end of one of its ranks. It knows the exit code, and we do not."""
LATE_SECONDS = 120
"""A rank that has not begun so long after another came to wait for it is not going to."""
_LONGEST_HELD_LINE = 2**20


@dataclass
class _Exited(protocol.Record, kind="exited"):
    pid: int
    code: int


@dataclass
class _RollCall(protocol.Record, kind="roll-call"):
    gone: list[int]


class Supervisor:
    def __init__(self, settings: Settings, sampler: Sampler) -> None:
        self.done = False
        self._settings = settings
        self._sampler = sampler
        self._path = Path(settings.folder, "records")
        os.mkfifo(self._path)
        self._channel = os.open(self._path, os.O_RDWR)
        self._children: list[subprocess.Popen[bytes]] = []
        self._ranks: dict[type[protocol.Record], set[int]] = defaultdict(set)
        self._local_ranks = 1
        self._waiting = False
        self._pids: dict[int, int] = {}
        """The rank of each training process."""
        self._deadlines: dict[int, float] = {}
        """For each rank that is gone: from when that is ours to report."""
        self._first_wait = math.inf
        self._memory = TreeMemory(sampler.gpus)
        self._progress = Progress(settings.folder, self._pids, self._ranks[protocol.End])
        self._followed = threading.Event()
        printed, self._output = os.pipe()
        self._relay = threading.Thread(target=_relay_lines, args=(printed, self._progress), daemon=True)
        self._relay.start()

    def start(self, command: list[str], env: dict[str, str], confine: Callable[[], None]) -> None:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        if prctl:
            prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # The workers of a launcher that dies become ours.

        def before_exec() -> None:
            confine()
            if prctl:
                prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

        env = {**env, Variable.CHANNEL: str(self._path)}
        child = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
            preexec_fn=before_exec,
        )
        self._children.append(child)
        if "RANK" in env and "LOCAL_RANK" in env:
            self._pids[child.pid] = int(env["RANK"])

    def follow(self) -> int:
        """Returns the exit code once the trial has its steps, a process has failed, or all have ended."""
        for child in self._children:
            threading.Thread(target=self._await, args=(child,), daemon=True).start()
        threading.Thread(target=self._call_the_roll, daemon=True).start()
        if self._settings.gate is None:  # At a gate, a job waits for others for as long as they take.
            threading.Thread(target=self._watch_progress, daemon=True).start()
        self._memory.start()
        try:
            code = self._follow()
        finally:
            self._followed.set()
            self._memory.stop()
        if not self._ranks[protocol.Begin] and not self._ranks[protocol.Detached]:
            emit(protocol.Peaks(rank=int(os.environ.get("PET_NODE_RANK", 0)), **self._memory.peaks()))
            if not code:
                note("no-probe", "The command made no PyTorch optimizer step, so only its whole run was timed.")
        return code

    def _follow(self) -> int:
        running = len(self._children)
        for record in self._records():
            if isinstance(record, _Exited):
                running -= 1
                if record.code and not (self.done and self._settings.workload["trainer"] != "command"):
                    return self._explain(record.pid, record.code)
            if isinstance(record, protocol.Standstill) and self._settings.workload["nodes"] == 1:
                raise Failure(record.message or "", "timed-out")
            self._track(record)
            if not running or (self._ranks[protocol.Parked] and self._all(protocol.Parked, protocol.Detached)):
                break
            self._check_ranks()
        return 0

    def stop(self) -> None:
        """Returns once nothing holds a device. Launchers go first, so that they do not report their workers."""
        for child in self._children:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
        for child in self._children:
            child.wait()
        # torchrun gives each worker a session of its own. A generation becomes ours as its parents die.
        while orphans := _children():
            for pid in orphans:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            for pid in orphans:
                with suppress(OSError):
                    os.waitpid(pid, 0)
        os.close(self._output)
        self._relay.join(ROLL_CALL_SECONDS)

    def _records(self) -> Iterator[protocol.Record]:
        """Passes on all that arrives, and yields what is not a step."""
        rest = ""
        while True:
            *lines, rest = (rest + os.read(self._channel, 2**16).decode()).split("\n")
            records = list(filter(None, map(protocol.parse, filter(None, lines))))
            passed_on = [record for record in records if not isinstance(record, (_Exited, _RollCall))]
            emit(*passed_on)
            self._progress.heard += sum(not isinstance(record, protocol.Standstill) for record in passed_on)
            yield from (record for record in records if not isinstance(record, protocol.Step))

    def _await(self, child: subprocess.Popen[bytes]) -> None:
        self._tell_self(_Exited(child.pid, child.wait()))

    def _call_the_roll(self) -> None:
        while not self._followed.wait(ROLL_CALL_SECONDS):
            self._tell_self(_RollCall([pid for pid in list(self._pids) if not is_running(pid)]))

    def _watch_progress(self) -> None:
        for message in self._progress.standstills(self._followed):
            self._tell_self(protocol.Standstill(message))

    def _tell_self(self, record: protocol.Record) -> None:
        """Through the channel, so that it arrives after all that an ended process wrote."""
        os.write(self._channel, f"\n{MARK}{record.to_json()}\n".encode())

    def _track(self, record: protocol.Record) -> None:
        if isinstance(record, _Exited) and record.pid in self._pids:
            self._deadlines[self._pids[record.pid]] = 0
        for pid in self._pids.keys() & record.gone if isinstance(record, _RollCall) else ():
            self._deadlines.setdefault(self._pids[pid], time.monotonic() + LAUNCHER_SECONDS)
        if not isinstance(record, (protocol.Begin, protocol.AtGate, protocol.End, protocol.Parked, protocol.Detached)):
            return
        self._ranks[type(record)].add(record.rank)
        if isinstance(record, protocol.Begin):
            self._memory.stop()  # The probe measures from here on.
            self._local_ranks = max(1, record.world // self._settings.workload["nodes"])
            # A launcher may start a rank again.
            for pid in [pid for pid, rank in self._pids.items() if rank == record.rank]:
                del self._pids[pid]
            self._pids[record.pid] = record.rank
            self._deadlines.pop(record.rank, None)
        if isinstance(record, (protocol.AtGate, protocol.Parked)):
            self._first_wait = min(self._first_wait, time.monotonic())
        if self._settings.gate is not None and not self._waiting and self._all(protocol.AtGate, protocol.End):
            self._waiting = True
            emit(protocol.Waiting())
        if not self.done and self._all(protocol.End):
            self.done = True
            self._sampler.sample()
            emit(protocol.Done())

    def _check_ranks(self) -> None:
        """Fails the trial if a rank has left without an error while others still train, or wait for it."""
        ranks, now = self._ranks, time.monotonic()
        gone = {rank for rank, deadline in self._deadlines.items() if deadline <= now}
        # A rank may end with its training, unless others went on as far as the trial's last step.
        early = gone - ranks[protocol.Detached] - ranks[protocol.Parked if ranks[protocol.Parked] else protocol.End]
        if early and ranks[protocol.Begin] - self._deadlines.keys():
            raise Failure(f"Rank {min(early)} ended early, with no error, while other ranks went on.", "incomplete")
        if now > self._first_wait + LATE_SECONDS and not self._all(protocol.Begin, protocol.Detached):
            raise Failure(
                f"Only {len(ranks[protocol.Begin])} of {self._local_ranks} ranks began to train.", "incomplete"
            )

    def _explain(self, pid: int, code: int) -> int:
        if code < 0:
            os.write(self._output, f"\nSignal {-code} ({signal.Signals(-code).name}) received by PID {pid}\n".encode())
        return code if code > 0 else 128 - code

    def _all(self, *kinds: type[protocol.Record]) -> bool:
        return len(set().union(*(self._ranks[kind] for kind in kinds))) >= self._local_ranks


def _children() -> list[int]:
    living = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(ChildProcessError):
            if os.waitpid(int(process.name), os.WNOHANG) == (0, 0):
                living.append(int(process.name))
    return living


def _relay_lines(pipe: int, progress: Progress) -> None:
    """Copies the command's output to the log in whole lines, so that no record lands inside one."""
    rest = b""
    while chunk := os.read(pipe, 2**16):
        progress.heard += 1
        rest += chunk
        end = len(rest) if len(rest) > _LONGEST_HELD_LINE else max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
        channel.log(rest[:end])
        rest = rest[end:]
    channel.log(rest)
