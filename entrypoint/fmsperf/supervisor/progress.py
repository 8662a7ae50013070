"""Notices that the processes of a node have come to a standstill, and logs their stacks.

CPU time alone is no progress, since a rank spins while it waits for a GPU's collective. Time is counted in looks, so
none passes for a side that is frozen.
"""

from __future__ import annotations

import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fmsperf import channel
from fmsperf.channel import Failure
from fmsperf.probe.signs import ARE_YOU_WORKING, SHOW_STACKS, SIGNS
from fmsperf.protocol import Variable
from fmsperf.system.memory import descendants
from fmsperf.system.run_queue import seconds_of, statistics_of

LEAST_PATIENCE, LOOKS = 300, 10
"""In seconds, and the looks that are taken in that time."""
_TIMES_THE_LONGEST = 4
"""A trial that has gone on after a standstill may stand still for so many times as long."""
_SECONDS_FOR_STACKS = 0.2
_STATE, _PAGE_FAULTS, _CAUGHT_SIGNALS = 3, 10, 34


class Progress:
    def __init__(self, folder: str, ranks: dict[int, int], ended: set[int]) -> None:
        """`ranks` has the rank of each training process that is known, and `ended` those that have finished."""
        given = os.environ.get(Variable.PATIENCE, str(LEAST_PATIENCE))
        if not (given.isdecimal() and int(given)):
            raise Failure(f"{Variable.PATIENCE} is {given!r}, and must be a whole number of seconds above 0.")
        self._interval, self._ranks, self._ended = int(given) / LOOKS, ranks, ended
        self._signs = Path(folder, SIGNS)
        self._signs.touch()
        self.heard = 0
        """Counts what the processes have printed or recorded."""

    def standstills(self, over: threading.Event) -> Iterator[str | None]:
        """Yields a description as each begins, and None if the processes go on after all."""
        still, allowed, last_signs, last_work = 0, LOOKS, None, 0.0
        while not over.wait(self._interval):
            pids = descendants(os.getpid())
            signs, work = (self.heard, self._signs.stat().st_mtime_ns), sum(map(self._work, pids))
            if not pids or signs != last_signs or abs(work - last_work) >= 1:
                if still >= allowed:
                    yield None
                still, allowed = 0, max(allowed, _TIMES_THE_LONGEST * still)
            elif (still := still + 1) == allowed:
                places = "".join(map(self._show_stacks, pids))
                places += "".join(f" Rank {rank} had come to its end." for rank in sorted(self._ended))
                yield f"It made no progress for {still * self._interval:.0f} s.{places}"
                signs = self.heard, self._signs.stat().st_mtime_ns
            for pid in pids if still else ():
                _ask(pid, ARE_YOU_WORKING)
            last_signs, last_work = signs, work

    def _work(self, pid: int) -> float:
        """It grows by 1 with a MiB that is read, written or first touched, and while the process waits for a disk."""
        with suppress(OSError):
            fields = statistics_of(pid)
            work = int(fields[_PAGE_FAULTS]) / 256 + (time.monotonic() if fields[_STATE] == "D" else 0)
            if not _catches(pid, ARE_YOU_WORKING):  # It cannot say whether it only spins.
                work += 10 * seconds_of(pid) / self._interval
            with suppress(OSError):
                work += sum(map(int, re.findall(r"char: (\d+)", Path(f"/proc/{pid}/io").read_text()))) / 2**20
            return work
        return 0

    def _show_stacks(self, pid: int) -> str:
        """Returns where the process is, if it is a rank that has not finished."""
        start = self._signs.stat().st_size
        _ask(pid, SHOW_STACKS)
        time.sleep(_SECONDS_FOR_STACKS)
        stacks = self._signs.read_bytes()[start:]
        name = f"Rank {self._ranks[pid]}" if pid in self._ranks else "A process"
        if stacks:
            channel.log(f"\n{name} (PID {pid}) stands still here:\n".encode() + stacks)
        # The main thread comes last, and its innermost frame first.
        frames = re.findall(r'File "(?:.*/)?(.*)", line (\d+) in (.*)', stacks.decode().rpartition("first):")[2])
        places = (f" {name} is in {function} ({file}:{line})." for file, line, function in frames)
        return next(places, "") if pid in self._ranks and self._ranks[pid] not in self._ended else ""


def _catches(pid: int, number: int) -> bool:
    return bool(int(statistics_of(pid)[_CAUGHT_SIGNALS]) >> (number - 1) & 1)


def _ask(pid: int, number: signal.Signals) -> None:
    with suppress(OSError):
        os.kill(pid, number)
