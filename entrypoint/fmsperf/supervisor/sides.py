"""Runs all sides of a pair in one job. They start together, and then have the machine in turns.

Each side is a whole entrypoint of its own. While it waits, all its processes are frozen, so that no loader worker gets
ahead. Its log is passed on with the side's number before each line.
"""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fmsperf import channel, protocol
from fmsperf.protocol import MARK, SIDE_MARK, SIDE_PREFIX, Settings, Variable, Workload
from fmsperf.supervisor.node import PR_SET_PDEATHSIG
from fmsperf.system.memory import descendants

_OF_THE_JOB = (Variable.HEARTBEAT, Variable.HOLD)
SECONDS_TO_STOP = 12


def run(settings: Settings, folder: Path) -> int:
    """Returns 0 once all sides have ended. How each of them did is in its own log."""
    sides: list[Side] = []
    try:
        for number, own in enumerate(settings.sides):
            sides.append(Side(number, settings, own, folder))
        for side in sides:
            side.is_still.wait()
        while waiting := [side for side in sides if not side.has_ended]:
            for side in waiting:
                side.take_turn()
    finally:
        for side in sides:
            side.stop()
        for side in sides:
            side.await_end()
    return 0


class Side:
    def __init__(self, number: int, shared: Settings, own: protocol.Side, folder: Path) -> None:
        self.is_still = threading.Event()
        """It is frozen, or has ended."""
        self.has_ended = False
        self._number, self._turns, self._turn_file = number, 0, folder / f"turn-{number}"
        self._frozen: list[int] = []
        self._is_stopping, self._freezing = False, threading.Lock()
        workload: Workload = {**shared.workload, "args": own.args, "env": own.env}
        turns: dict[str, Any] = {"pauses": own.pauses, "needs_room": own.needs_room}
        env = {name: value for name, value in os.environ.items() if name not in _OF_THE_JOB}
        env.update({**own.variables, Variable.PARENT: str(os.getpid())})
        env.update({Variable.WORK: str(folder / f"side-{number}"), Variable.TURN: str(self._turn_file)})
        if not own.python:  # In a pod of its own, it would find nothing that another side has compiled.
            for name in "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR":
                env.setdefault(name, str(folder / f"compiled-{number}"))
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        with tempfile.TemporaryFile("w", dir=folder) as settings:  # which has no name, since `env` may hold tokens
            settings.write(replace(shared, workload=workload, packages=own.packages, sides=[], **turns).to_json())
            settings.seek(0)
            self._process = subprocess.Popen(
                [own.python or sys.executable, sys.argv[0], f"/dev/fd/{settings.fileno()}"],
                env=env,
                pass_fds=(settings.fileno(),),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # If we are killed, a frozen side must wake up to notice.
                preexec_fn=(lambda: prctl(PR_SET_PDEATHSIG, signal.SIGCONT)) if prctl else None,
            )
        self._reader = threading.Thread(target=self._pass_on, daemon=True)
        self._reader.start()

    def take_turn(self) -> None:
        self.is_still.clear()
        self._turns += 1
        self._turn_file.write_text(str(self._turns))
        self._wake()
        if not self.has_ended:
            self.is_still.wait()

    def stop(self) -> None:
        with self._freezing:
            self._is_stopping = True
        self._process.terminate()
        self._wake()

    def await_end(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SECONDS_TO_STOP)
        self._process.kill()
        self._reader.join(1)

    def _wake(self) -> None:
        with self._freezing:
            _signal(self._frozen, signal.SIGCONT)
            self._frozen = []

    def _pass_on(self) -> None:
        assert self._process.stdout
        paused: set[int] = set()
        while line := self._process.stdout.readline(2**20):
            self._write(line)
            record = protocol.parse(line.decode(errors="replace"))
            if isinstance(record, protocol.Pause):
                paused.add(record.rank)
                if len(paused) >= record.world:
                    paused.clear()
                    with self._freezing:
                        self._frozen = [] if self._is_stopping else [self._process.pid, *descendants(self._process.pid)]
                        _signal(self._frozen, signal.SIGSTOP)
                    self.is_still.set()
        self._write(f"{MARK}{protocol.Exit(self._process.wait()).to_json()}\n".encode())  # if it was killed
        self.has_ended = True
        self.is_still.set()

    def _write(self, line: bytes) -> None:
        if line.strip():
            # A cluster's log is cut at carriage returns too, as in a progress bar, and each piece needs the number.
            pieces = line.replace(MARK.encode(), SIDE_MARK.encode()).splitlines()
            channel.log(b"".join(f"{SIDE_PREFIX}{self._number} ".encode() + piece + b"\n" for piece in pieces))


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
