"""A trial's output folder: its own, on the storage that the job would write to, and gone when the trial ends."""

from __future__ import annotations

import hashlib
import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

PREFIX = ".fms-perf-"
_BEAT_SECONDS = 30
_ABANDONED_SECONDS = 900


class Output:
    """The nodes of a trial share the folder, as they would the job's. The last one to leave removes it."""

    def __init__(self) -> None:
        self.keep_in: Path | None = None
        """If set, what was written is left in a subfolder of this."""
        self._mark: Path | None = None

    def create(self, parent: Path, trial: str) -> Path:
        """`trial` is any text that all nodes of this trial know, and no other trial has."""
        return self.occupy(parent / (PREFIX + hashlib.sha256(trial.encode()).hexdigest()[:12]))

    def occupy(self, folder: Path) -> Path:
        for other in {*folder.parent.glob(f"{PREFIX}{'[0-9a-f]' * 12}")} - {folder}:
            _remove_if_abandoned(other)
        self._mark = folder / f"node-{os.urandom(6).hex()}"
        (folder / "output").mkdir(parents=True, exist_ok=True)
        self._mark.touch()
        threading.Thread(target=_keep_fresh, args=(self._mark,), daemon=True).start()
        return folder / "output"

    def leave(self) -> None:
        mark, self._mark = self._mark, None
        if not mark:
            return
        folder = mark.parent
        with suppress(OSError):
            mark.unlink()
        if any(folder.glob("node-*")):
            return
        if self.keep_in:
            with suppress(FileNotFoundError):  # Another node has just done it.
                self.keep_in.mkdir(parents=True, exist_ok=True)
                shutil.move(folder / "output", self.keep_in / folder.name.replace(PREFIX, "output-"))
        shutil.rmtree(folder, ignore_errors=True)


def beside(folder: str) -> Path:
    """The nearest place above it, on its volume, that can be written. Failing that, the folder itself."""
    path = Path(os.path.abspath(folder))  # noqa: PTH100
    for place, parent in zip((path, *path.parents), path.parents):
        if os.path.ismount(place):
            break
        if parent.is_dir() and os.access(parent, os.W_OK):
            return parent
    return path


def _keep_fresh(mark: Path) -> None:
    with suppress(FileNotFoundError):
        while True:
            time.sleep(_BEAT_SECONDS)
            os.utime(mark)


def _remove_if_abandoned(folder: Path) -> None:
    """A pod that was killed outright could not tidy up."""
    with suppress(OSError):
        if time.time() - max(path.stat().st_mtime for path in (folder, *folder.glob("node-*"))) > _ABANDONED_SECONDS:
            shutil.rmtree(folder)
