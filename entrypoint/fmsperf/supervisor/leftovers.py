"""Removes what a trial leaves, also when its supervisor is killed outright. As a program, it does so for a folder."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from fmsperf.protocol import Variable
from fmsperf.supervisor.tree import is_running
from fmsperf.system.memory import descendants
from fmsperf.workload.output import PREFIX


def remove(folder: Path) -> None:
    """The scratch folder, and those on other storage that it links to."""
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not inner.is_symlink():  # An overlay makes a folder that not even its owner may read.
                    inner.chmod(0o700)
                elif inner.name == f"elsewhere{inner.readlink().name}" and inner.name.startswith(f"elsewhere{PREFIX}"):
                    remove(inner.readlink())
    shutil.rmtree(folder, ignore_errors=True)


def remove_after_our_end(folder: Path, parent: int) -> None:
    """Leaves a process for that, which is no child of ours, and so is neither frozen nor measured with the trial."""
    ended, _ = os.pipe()  # We hold the other end for as long as we live.
    if child := os.fork():
        os.close(ended)
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            os.dup2(ended, 0)
            os.closerange(1, 256)
            os.read(0, 1)
            _kill_processes_of(folder)
            remove(folder)
            if Variable.WORK in os.environ and not is_running(parent):  # Nobody else is left to remove that.
                folder.with_name("gate").unlink(missing_ok=True)
                folder.parent.rmdir()
    finally:
        os._exit(0)


def _kill_processes_of(folder: Path) -> None:
    """A launcher or a shell dies with us, but what it started does not, and may be frozen."""
    mark, found = os.fsencode(f"{Variable.CHANNEL}={folder}/"), True
    while found:
        found = False
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if mark in (process / "environ").read_bytes():
                    for pid in int(process.name), *descendants(int(process.name)):
                        os.kill(pid, signal.SIGKILL)
                    found = True


if __name__ == "__main__":
    _kill_processes_of(Path(sys.argv[1]))
    remove(Path(sys.argv[1]))
