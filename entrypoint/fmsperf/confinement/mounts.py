"""The mounts of the copy-on-write view, made in a mount namespace of its own."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections import deque
from contextlib import suppress
from pathlib import Path

from fmsperf.confinement import paths
from fmsperf.confinement.linux import call
from fmsperf.workload.output import PREFIX

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _UNBINDABLE, _PRIVATE = 1, 32, 1 << 12, 1 << 14, 1 << 17, 1 << 18
_OF_THE_KERNEL = (Path("/dev"), Path("/proc"), Path("/sys"))
_SHARED_MEMORY = Path("/dev/shm")
_LARGEST_COPY = 2**20
_MOST_FOLDERS = 2000


class Builder:
    """The view starts empty, so whatever cannot be covered is missing or read-only there."""

    def __init__(self, scratch: Path, named: list[Path], unprivileged: bool) -> None:
        self._scratch, self._root, self._named, self._unprivileged = scratch, scratch / "root", named, unprivileged
        places = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
        unescaped = (re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), place) for place in places)
        self._mounts = {Path(os.fsdecode(place)) for place in unescaped}
        self._layers: list[tuple[str, str]] = []
        self.displaced: list[str] = []
        """The folders whose storage cannot hold what is written there."""
        self._stores: dict[int, Path | None] = {}
        self._foreign = _foreign_folders([*named, *paths.caches(), Path("/var/tmp")]) if unprivileged else []

    def build(self, shared: list[Path]) -> list[tuple[str, str]]:
        """Returns each covered folder, with the one that takes what is written there."""
        call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
        self._root.mkdir()
        places = self._scratch, Path("/var/tmp"), _SHARED_MEMORY
        if not (store := next(filter(None, map(self._store_in, places)), None)):
            raise OSError("no overlay can be mounted")
        self._default = self._stores[store.stat().st_dev] = store
        self._cover(Path("/"))
        call("mount", None, self._root, None, _UNBINDABLE, None)
        if any(path.is_relative_to(_SHARED_MEMORY) for path in self._named):
            self._cover(_SHARED_MEMORY)
        for path in shared:
            call("mount", path, self._seen(path), None, _BIND | _RECURSIVE, None)
        return self._layers

    def _seen(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _cover(self, path: Path) -> None:
        seen = self._seen(path)
        if path in _OF_THE_KERNEL:
            call("mount", path, seen, None, _BIND | _RECURSIVE, None)
            return
        below = {mount for mount in self._mounts if path in mount.parents}
        if not below and (not path.is_dir() or os.statvfs(path).f_flag & os.ST_RDONLY):
            _bind_read_only(path, seen)
            return
        upper = Path(tempfile.mkdtemp(dir=self._store_for(path)), "upper")
        for folder in path, *(folder for folder in self._foreign if path in folder.parents and not below):
            (upper / folder.relative_to(path)).mkdir(folder.stat().st_mode & 0o7777 | 0o700, exist_ok=True)
        try:
            self._mount_overlay(path, upper, seen)
            entries = [mount for mount in below if not below.intersection(mount.parents)]
        except OSError:
            if not below:
                _bind_read_only(path, seen)
                return
            # Without privileges, a folder with mounts in it cannot be a layer. Its entries are covered one by one.
            call("mount", upper, seen, None, _BIND, None)
            entries = [entry for entry in list(path.iterdir()) if _stand_in(entry, seen / entry.name)]
        self._layers.append((str(path), str(upper)))
        for entry in entries:
            with suppress(OSError):
                self._cover(entry)

    def _mount_overlay(self, lower: Path, upper: Path, target: Path) -> None:
        upper.with_name("work").mkdir()
        # By descriptor, since a path may hold a comma or a colon.
        folders = {"lowerdir": lower, "upperdir": upper, "workdir": upper.with_name("work")}
        options = [f"{name}=/proc/self/fd/{os.open(folder, os.O_PATH)}" for name, folder in folders.items()]
        options.append("userxattr" if self._unprivileged else "redirect_dir=on")
        call("mount", "overlay", target, "overlay", 0, ",".join(options))

    def _store_for(self, path: Path) -> Path:
        """On the same storage if the program names a path there, so that a checkpoint costs what it would."""
        device = path.stat().st_dev
        if device not in self._stores:
            used = [place for named in self._named for place in (*reversed(named.parents), named)]
            used = [place for place in dict.fromkeys(used) if _device(place) == device and place != Path("/")]
            places = [
                place
                for place in (Path("/var/tmp"), Path(os.environ.get("HOME", "/"), ".cache"), *used)
                if _device(place) == device
            ]
            usable = next((place for place in places if used and os.access(place, os.W_OK) and place.is_dir()), None)
            self._stores[device] = usable and self._store_in(usable)
            if usable and not self._stores[device]:
                self.displaced.append(str(path))
        return self._stores[device] or self._default

    def _store_in(self, place: Path) -> Path | None:
        """A new folder there, if its file system can hold a layer. A link in the scratch folder has it removed."""
        store = place / (PREFIX + os.urandom(6).hex() + "-layers")
        with suppress(OSError):
            (self._scratch / f"elsewhere{store.name}").symlink_to(store)
            store.mkdir(0o700)
            for name in "lower", "upper":
                (store / name).mkdir()
            self._mount_overlay(store / "lower", store / "upper", store / "lower")
            return store
        return None


def _device(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_dev
    return None


def _bind_read_only(path: Path, target: Path) -> None:
    locked = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    call("mount", path, target, None, _BIND, None)
    try:
        call("mount", None, target, None, _REMOUNT | _BIND | _READ_ONLY | locked, None)
    except OSError as error:
        raise RuntimeError(f"{path} cannot be made read-only ({error})") from None


def _stand_in(entry: Path, copy: Path) -> bool:
    """Copies what is small. True if the copy is only a place to mount on."""
    with suppress(OSError):
        if entry.is_symlink() or (
            entry.is_file() and entry.stat().st_size <= _LARGEST_COPY and os.access(entry, os.W_OK)
        ):
            shutil.copy2(entry, copy, follow_symlinks=False)
        elif entry.is_dir() or entry.is_file():
            copy.mkdir() if entry.is_dir() else copy.touch()
            return True
    return False


def is_foreign(status: os.stat_result) -> bool:
    return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())


def _foreign_folders(named: list[Path]) -> list[Path]:
    """Without privileges, the kernel copies up no folder of another user or group. So these are made beforehand."""
    found = dict.fromkeys(place for path in named for place in (*reversed(path.parents), path) if os.path.isdir(place))  # noqa: PTH112
    waiting = deque(path for path in named if path in found)
    while waiting and len(found) < _MOST_FOLDERS:
        with suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in (entry for entry in entries if entry.is_dir(follow_symlinks=False)):
                if is_foreign(entry.stat()) and os.access(entry, os.W_OK):
                    found[Path(entry)] = None
                    waiting.append(Path(entry))
    return list(found)
