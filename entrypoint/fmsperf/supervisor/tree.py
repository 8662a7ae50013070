"""The processes that a trial has started, and the most memory that they held."""

from __future__ import annotations

import os
import resource
import sys
import threading
import time
from typing import Any

from fmsperf.system.gpu import Gpu
from fmsperf.system.memory import added_by_children, descendants, sizes

LEAST_INTERVAL_SECONDS = 0.1
REST = 50
"""The pause after a reading, in readings. Reading the pages of large processes takes long."""


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return sys.platform != "linux" or "VmRSS" in sizes(pid, "status")  # One that nobody has waited for has no memory.


def _host_memory() -> int:
    """All that our descendants hold. Pages that they share, and libraries, count once."""
    libraries = (sizes(pid, "status").get("RssFile", 0) for pid in descendants(os.getpid()))
    return added_by_children(os.getpid()) + max(libraries, default=0)


def _largest_ended() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class TreeMemory:
    """For a command that shows no steps. Make it before the command starts."""

    def __init__(self, gpus: list[Gpu]) -> None:
        self._idle = [(gpu, gpu.read().get("memory", 0)) for gpu in gpus]
        self._ended_before = _largest_ended()
        self._host = self._gpu = 0
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._sample, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def peaks(self) -> dict[str, Any]:
        ended = _largest_ended()
        host = max(self._host, ended if ended > self._ended_before else 0)
        return {"peak_host_memory": host or None, "peak_gpu_memory": self._gpu or None}

    def _sample(self) -> None:
        pause = LEAST_INTERVAL_SECONDS
        while not self._stopped.wait(pause):
            start = time.thread_time()
            self._host = max(self._host, _host_memory())
            self._gpu = max([self._gpu, *(int(gpu.read().get("memory", 0) - idle) for gpu, idle in self._idle)])
            pause = max(LEAST_INTERVAL_SECONDS, REST * (time.thread_time() - start))
