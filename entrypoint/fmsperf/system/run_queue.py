"""How long the training thread waits in the run queue, and what else of the trial competes with it for a core."""

from __future__ import annotations

import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from fmsperf.system.memory import descendants

_SHORTEST_WAIT = 0.0001
"""The statistics are dear to read, so that is left until the thread has not run for this long."""


class RunQueueWait:
    """The seconds for which the thread that makes it has waited for a core. Always 0 outside Linux."""

    def __init__(self) -> None:
        self._statistics, self._waited, self._not_running = None, 0.0, -math.inf
        with suppress(OSError):
            self._statistics = os.open("/proc/thread-self/schedstat", os.O_RDONLY)

    def __call__(self) -> float:
        not_running = time.perf_counter() - time.thread_time()
        if self._statistics and abs(not_running - self._not_running) > _SHORTEST_WAIT:
            self._waited, self._not_running = int(os.pread(self._statistics, 64, 0).split()[1]) / 1e9, not_running
        return self._waited


def statistics_of(pid: int) -> list[str]:
    """The fields of /proc/PID/stat, numbered as in its manual."""
    return ["", str(pid), "", *Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()]


def seconds_of(pid: int) -> float:
    """The CPU time of a process and of its children that have ended. 0 once it has ended itself."""
    with suppress(OSError):
        return sum(map(int, statistics_of(pid)[14:18])) / os.sysconf("SC_CLK_TCK")
    return 0


def may_work_ahead() -> bool:
    """Whether this process has children or threads, as a loader does that fetches batches before they are needed."""
    threads = [thread for thread in threading.enumerate() if not type(thread).__module__.startswith("tqdm")]
    return len(threads) > 1 or bool(descendants(os.getpid()))


class OtherThreads:
    """The trial's other threads and processes, from now on. Make and ask it on the training thread."""

    def __init__(self, entrypoint: int) -> None:
        self._entrypoint = entrypoint
        self._first = self._read()

    def share(self) -> float | None:
        """Their CPU time over that of the training thread. None where it cannot be read."""
        now = self._read()
        if not (now and self._first and now[0] > self._first[0]):
            return None
        return max(0.0, now[1] - self._first[1]) / (now[0] - self._first[0])

    def _read(self) -> tuple[float, float] | None:
        processes = descendants(self._entrypoint)
        if os.getpid() not in processes:
            return None
        others = sum(seconds_of(pid) for pid in processes if pid != os.getpid())
        times, own = os.times(), time.thread_time()
        return own, others + times.children_user + times.children_system + time.process_time() - own
