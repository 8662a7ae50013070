"""In a pod, which may mount nothing itself: a copy-on-write view of each volume, made of folders and links.

Where the job has a volume, the pod has a new folder of that same volume. The volume itself is mounted read-only
elsewhere. The folder is filled with links to its files, and a link gives way to a copy just before the trial writes
to it. Run as a program, this fills the folders for the job's own init containers.
"""

from __future__ import annotations

import errno
import json
import os
import shutil
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

from fmsperf.channel import Failure
from fmsperf.confinement.paths import replace_by_copy
from fmsperf.confinement.syscalls import REMOVING, WRITING, Call, Handlers
from fmsperf.protocol import REAL_VOLUMES, WRITABLE_VOLUMES, Variable
from fmsperf.workload.output import PREFIX, Output

REAL, WRITABLE = Path(REAL_VOLUMES), Path(WRITABLE_VOLUMES)
_LARGEST_COPY = 2**16
"""Scripts are copied, since Python looks for their neighbours where a link leads."""
_MOST_ENTRIES, _MOST_IN_A_FOLDER = 2000, 300
"""Beyond these a folder is one link, until the trial writes in it. A dataset can have millions of files."""


class Mirrors:
    def __init__(self) -> None:
        told = json.loads(os.environ[Variable.MIRRORS])
        self._volumes: list[dict[str, str]] = told["volumes"]
        self._folders = [WRITABLE / str(number) / told["folder"] for number in range(len(self._volumes))]
        self._outputs: list[Output] = []
        self._lock = threading.Lock()

    def occupy(self) -> None:
        """The last node to close removes the folders."""
        for folder in self._folders:
            self._outputs.append(Output())
            with suppress(OSError):  # Filling says what is wrong.
                self._outputs[-1].occupy(folder)
        self.fill([])

    def fill(self, named: list[Path]) -> None:
        """First the folders that the program names. All nodes may do so at once."""
        for folder, mounts in zip(self._folders, self._volumes):
            mirror = folder / "output"
            try:
                mirror.mkdir(parents=True, exist_ok=True)
                if not (folder / "filled").exists():
                    _link_entries(REAL / folder.parent.name, mirror)
                    (folder / "filled").touch()
            except OSError as error:
                raise Failure(
                    f"The trial cannot make a folder on the volume at {min(mounts)}: {error.strerror}. Mount it "
                    "readOnly, and mount the folder that the program writes to again, as a subPath.",
                    "storage",
                ) from None
            starts = [
                _own(mirror / inside / path.relative_to(place), files=path == Path(place))
                for place, inside in mounts.items()
                for path in (*named, Path(place))
                if path.is_relative_to(place)
            ]
            _open_below(starts)

    def handlers(self) -> Handlers:
        return dict.fromkeys([*WRITING, *REMOVING] if self._volumes else (), self._on_write)

    def _on_write(self, call: Call) -> None:
        path, follows = Path(), not (call.name in REMOVING or call.name.startswith(("mkdir", "rename")))
        with suppress(OSError), self._lock:  # The volume is read-only, so the call itself then fails.
            path = call.path()
            path = (
                _own(path, files=True, empty=call.empties()) if follows else _own(path.parent, files=False) / path.name
            )
        if path.is_relative_to(WRITABLE):  # A program that searches the whole pod finds the real files there.
            raise OSError(errno.EROFS, "That is the real volume.")

    def close(self) -> None:
        for output in self._outputs:
            output.leave()


def work_in_a_copy(scratch: Path) -> None:
    """Of a working folder that the pod's user may not write in. The Kubeflow SDK puts its script there."""
    if not os.access(".", os.W_OK):
        copy = scratch / "root" / Path.cwd().relative_to("/")
        copy.mkdir(parents=True)
        _link_entries(Path("/"), scratch / "root")
        os.chdir(copy)


def _own(path: Path, files: bool, empty: bool = False, links: int = 40) -> Path:
    """Replaces our links on the way to this path, and follows the user's own."""
    place = Path("/")
    for index, part in enumerate(path.parts[1:], 2):
        place = place.parent if part == ".." else place / part
        if place in (Path("/proc"), Path("/dev")) or not links:
            break
        _open(place)
        if not os.path.islink(place):  # noqa: PTH114
            continue
        if not (target := place.readlink()).is_relative_to(REAL):
            return _own(place.parent.joinpath(target, *path.parts[index:]), files, empty, links - 1)
        if files:
            replace_by_copy(place, empty)
    return place


def _open_below(folders: list[Path]) -> None:
    waiting, room = deque(folders), _MOST_ENTRIES
    while waiting and room > 0:
        with suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in [Path(entry) for entry in entries if entry.is_dir()]:
                room -= _open(entry, _MOST_IN_A_FOLDER) + 1 if room > 0 else 0
                waiting += [] if entry.is_symlink() else [entry]


def _open(link: Path, most: float = float("inf")) -> int:
    """If it is our link to a folder, puts a folder of links in its place. Returns their number."""
    with suppress(OSError):
        real = link.readlink()
        if real.is_relative_to(REAL) and (count := len(os.listdir(real))) <= most:  # noqa: PTH208
            link.unlink()
            link.mkdir(exist_ok=True)
            _link_entries(real, link)
            return count
    return 0


def _link_entries(real: Path, mirror: Path) -> None:
    for entry in real.iterdir():
        image = mirror / entry.name
        with suppress(FileExistsError, PermissionError):
            if entry.name.startswith(PREFIX) or image.is_symlink():
                continue
            if image.is_dir():  # The kubelet has made it, for a subPath.
                _link_entries(entry, image)
            elif entry.is_symlink() or (entry.is_file() and entry.stat().st_size <= _LARGEST_COPY):
                shutil.copy2(entry, image, follow_symlinks=False)
            else:
                image.symlink_to(entry)


if __name__ == "__main__":
    try:
        Mirrors().fill([])
    except Failure as failure:
        sys.exit(str(failure))
