"""Host memory beyond one process's resident size: what its children hold, and what it really has in use."""

from __future__ import annotations

import ctypes
import os
import re
import resource
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

PYTHON_BLOCK_BYTES = 48
"""About the mean size of a small Python object."""
# For each version of cgroups: the limit, the usage, and the statistic of what is only cached.
_CONTROL_GROUPS = (
    ("/sys/fs/cgroup/memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def descendants(pid: int) -> list[int]:
    """Children, their children and so on. Empty outside Linux."""
    children: list[int] = []
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            children += _started_by(pid, int(task))
    return children + [each for child in children for each in descendants(child)]


def _started_by(pid: int, thread: int) -> list[int]:
    with suppress(OSError):
        return list(map(int, Path(f"/proc/{pid}/task/{thread}/children").read_bytes().split()))
    return []


def sizes(pid: int, file: str) -> dict[str, int]:
    """The sizes in a file of /proc/PID, in bytes. Empty if the process has ended."""
    return _sizes_in(f"/proc/{pid}/{file}")


def _sizes_in(path: str) -> dict[str, int]:
    with suppress(OSError):
        text = Path(path).read_text()
        return {name: int(size) * 1024 for name, size in re.findall(r"(\w+):\s*(\d+) kB", text)}
    return {}


def peak(pid: int) -> int:
    # On Linux, ru_maxrss starts from the size of the parent, which can be a launcher that imported torch.
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return sizes(pid, "status").get("VmHWM", usage)


def added_by_children(pid: int) -> int:
    """What its descendants hold beyond what the process itself does, at their peaks. Shared pages count once.

    Libraries are left out: their share depends on which other programs on the machine use them.
    """
    children = descendants(pid)
    if not children:
        return 0
    total = 0
    for member in pid, *children:
        shares = sizes(member, "smaps_rollup")
        total += shares.get("Pss_Anon", shares.get("Private_Dirty", 0)) + shares.get("Pss_Shmem", 0)
    for child in children:
        status = sizes(child, "status")
        total += status.get("VmHWM", 0) - status.get("VmRSS", 0)
    own = sizes(pid, "status")
    return max(0, total - own.get("RssAnon", 0) - own.get("RssShmem", 0))


def spare() -> int | None:
    """What could still be allocated, on the machine and under the container's limit. None outside Linux."""
    free = _sizes_in("/proc/meminfo").get("MemAvailable")
    for limit, usage, cached in _CONTROL_GROUPS if free else ():
        with suppress(OSError, ValueError):  # Without a limit, the file says `max`.
            files = dict(line.split() for line in Path(limit).with_name("memory.stat").read_text().splitlines())
            used = int(Path(limit).with_name(usage).read_text()) - int(files.get(cached, 0))
            free = min(free or 0, int(Path(limit).read_text()) - used)
    return free


class _MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


@cache
def _malloc_info() -> Any:
    """None unless the process allocates with glibc 2.33 or later."""
    function = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if function is None or "LD_PRELOAD" in os.environ:
        return None
    function.restype = _MallocInfo
    return function


def in_use() -> int:
    """Bytes that this process and its loader workers have not freed. Only its growth means anything.

    The resident size hides a leak for as long as that fits into the heap's gaps, and swings with each batch.
    """
    pid = os.getpid()
    # From Python 3.14 on, a fork server stands between a process and its workers.
    workers = [each for child in _started_by(pid, pid) for each in (child, *descendants(child))]
    children = sum(sizes(worker, "status").get("RssAnon", 0) for worker in workers)
    if not (read := _malloc_info()):
        return children + sizes(pid, "status").get("RssAnon", 0)
    heap = read()
    return int(children + heap.uordblks + heap.hblkhd + PYTHON_BLOCK_BYTES * sys.getallocatedblocks())
