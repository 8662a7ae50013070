"""The processes that a trial has started, and the most memory that they held."""

from __future__ import annotations

import os
import re
import resource
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from fmsperf_gpu import Gpu

LEAST_INTERVAL_SECONDS = 0.1
REST = 50
"""The pause after a reading, in readings. Reading the pages of large processes takes long."""


def _state_and_parent(pid: int | str) -> tuple[str, int]:
    state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return state.decode(), int(parent)


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        return sys.platform != "linux" or _state_and_parent(pid)[0] != "Z"
    except (OSError, ValueError):
        return False


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            children.setdefault(_state_and_parent(process.name)[1], []).append(int(process.name))
    tree = [os.getpid()]
    for pid in tree:
        tree += children.pop(pid, ())
    return tree[1:]


def _sizes(pid: int, file: str) -> dict[str, int]:
    try:
        text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    except OSError:
        return {}
    return {name: int(size) * 1024 for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}


def _host_memory() -> int:
    """Pages that several processes share count once. The peak of any one process counts, however brief it was."""
    statuses = {pid: _sizes(pid, "status") for pid in descendants()}
    largest = max((status.get("VmHWM", 0) for status in statuses.values()), default=0)
    if len(statuses) < 2:
        return largest
    # The share in a library's pages would depend on what else runs on the node, so they are counted in full.
    libraries = max(status.get("RssFile", 0) for status in statuses.values())
    shares = [_sizes(pid, "smaps_rollup") for pid in statuses]
    return max(largest, libraries + sum(share.get("Pss", 0) - share.get("Pss_File", 0) for share in shares))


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

    def peaks(self) -> dict[str, int | None]:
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
