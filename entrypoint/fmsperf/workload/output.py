"""A trial's output folder: its own, on the storage that the job would write to, and gone when the trial ends."""

from __future__ import annotations

import hashlib
import os
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

WRITABLE = Path("/fms-perf/writable")
"""A real job's volumes are read-only in a trial. The one for output is mounted again below this, under its own path."""
PREFIX = ".fms-perf-"
_BEAT_SECONDS = 30
_ABANDONED_SECONDS = 900


class Output:
    """The nodes of a trial share the folder, as they would the job's. The last one to leave removes it."""

    def __init__(self) -> None:
        self.keep_in: Path | None = None
        """If set, what was written is left in a subfolder of this."""
        self._mark: Path | None = None

    def create(self, parent: Path, trial: str, node: int) -> Path:
        """`trial` is any text that all nodes of this trial know, and no other trial has."""
        for other in parent.glob(f"{PREFIX}{'[0-9a-f]' * 12}"):
            _remove_if_abandoned(other)
        folder = parent / (PREFIX + hashlib.sha256(trial.encode()).hexdigest()[:12])
        self._mark = folder / f"node-{node}"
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


def beside(folders: Sequence[str]) -> Path | None:
    """The nearest place on the first folder's volume that can be written and is inside none of the folders."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100
    if not paths:
        return None
    for place in (paths[0], *paths[0].parents):
        outside = not any(place.is_relative_to(path) for path in paths)
        for route in WRITABLE / place.relative_to("/"), place:
            if outside and route.is_dir() and os.access(route, os.W_OK) and route.stat().st_dev == place.stat().st_dev:
                return route
        if os.path.ismount(place):
            break
    return None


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
