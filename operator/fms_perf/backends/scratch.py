"""Temporary folders of local trials. They can hold tokens, so what a kill -9 leaves is removed by the next run."""

import fcntl
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

_PREFIX = "fms-perf-trial-"
_SECONDS_TO_LOCK = 10


class Scratch:
    """The folder is in use for as long as any process has `lock` open."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self.lock = os.open(self.path, os.O_RDONLY)
        fcntl.flock(self.lock, fcntl.LOCK_EX)

    def remove(self) -> None:
        _remove(self.path)
        if self.lock >= 0:
            os.close(self.lock)
        self.lock = -1


def remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            status = folder.lstat()
            being_made = time.time() - status.st_mtime < _SECONDS_TO_LOCK and not any(folder.iterdir())
            if status.st_uid != os.getuid() or being_made:
                continue
            lock = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(folder)
            finally:
                os.close(lock)


def _remove(folder: Path) -> None:
    """With the processes and the other folders of a trial that could not tidy up."""
    with suppress(OSError):
        folder.rmdir()
    if folder.exists():
        command = [sys.executable, "-m", "fmsperf.supervisor.leftovers", str(folder)]
        subprocess.run(command, cwd=str(files("fms_perf") / "entrypoint"), start_new_session=True)
