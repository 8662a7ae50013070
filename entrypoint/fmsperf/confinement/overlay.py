"""On a machine: a private, copy-on-write view of every file system, made of overlay mounts.

Bubblewrap has overlays only from 0.11, which long-term distributions lack, and cannot cover a folder with mounts in it.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR, S_ISREG

from fmsperf.channel import ROOT, note
from fmsperf.confinement import mounts, paths
from fmsperf.confinement.linux import call, in_a_child
from fmsperf.confinement.syscalls import WRITING, Call, Handlers
from fmsperf.protocol import Variable

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000


class Overlay:
    """`shared` folders are the real ones. Raises OSError where the system allows no such view."""

    def __init__(self, scratch: Path, named: list[Path], shared: list[Path]) -> None:
        self._root, self._cwd, self._shared = scratch / "root", Path.cwd(), [*shared, Path("/dev")]
        ours, theirs = socket.socketpair()

        def build() -> None:
            kinds = _unshare()
            builder = mounts.Builder(scratch, named, "user" in kinds)
            (scratch / "layers").write_text(json.dumps([builder.build(shared), builder.displaced]))
            socket.send_fds(theirs, [b"."], [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in kinds])

        with ours, theirs:
            in_a_child(build)
            self._namespaces = socket.recv_fds(ours, 1, 2)[1]
        layers, displaced = json.loads((scratch / "layers").read_text())
        self._layers = {Path(real): Path(upper) for real, upper in layers}
        for path in displaced:
            note("scratch-output", f"What trials save under {path} goes to this machine's temporary folder.")

    def enter(self) -> None:
        for namespace in self._namespaces:
            call("setns", namespace, 0)
        os.chroot(self._root)
        os.chdir(self._cwd)

    def handlers(self) -> Handlers:
        return dict.fromkeys(WRITING if len(self._namespaces) > 1 else (), self._on_write)

    def _on_write(self, made: Call) -> None:
        """Without privileges, an overlay renames no old folder, and copies up no file of another user or group."""
        with suppress(OSError, ValueError):
            path = made.path()
            path = "/" / path.relative_to(self._root) if path.is_relative_to(self._root) else path
            status, renames = Path(f"/proc/{made.pid}/root{path}").stat(), made.name.startswith("rename")
            if (S_ISDIR(status.st_mode) and renames) or (S_ISREG(status.st_mode) and mounts.is_foreign(status)):
                in_a_child(lambda: self._adopt(path, made))

    def _adopt(self, path: Path, made: Call) -> None:
        """Puts a copy in its place."""
        self.enter()
        path = path.parent.resolve() / path.name if made.name.startswith("rename") else path.resolve()
        if path.is_symlink() or any(map(path.is_relative_to, self._shared)) or not os.access(path, os.W_OK):
            return
        if path.is_dir():
            aside = path.with_name(f".{os.urandom(8).hex()}")
            shutil.move(path, aside)  # It copies only where it cannot rename.
            aside.rename(path)
        else:
            paths.replace_by_copy(path, made.empties())

    def written_at(self, path: Path) -> list[Path]:
        return [upper / path.relative_to(real) for real, upper in self._layers.items() if path.is_relative_to(real)]

    def close(self) -> None:
        """Keeps downloads and compiled code, without which every trial would start as slowly as the first."""
        caches, ours = (
            paths.caches(),
            [Path(folder).resolve() for folder in (ROOT, os.environ.get(Variable.OVERLAY)) if folder],
        )
        for real, upper in self._layers.items():
            for lock in list(upper.rglob("lock")):  # which follows no link out of the layer
                if "torch_extensions" in str(real / lock.relative_to(upper)):  # Later builds would wait for it.
                    shutil.rmtree(lock.parent, ignore_errors=True)
            for cache in caches:
                if cache.is_relative_to(real) or real.is_relative_to(cache):
                    kept = max(cache, real, key=lambda path: len(path.parts))
                    paths.add_new(upper / kept.relative_to(real), kept)
            for compiled in list(upper.rglob("__pycache__")):
                package = real / compiled.parent.relative_to(upper)
                is_installed = {"site-packages", "dist-packages"} & {*package.parts}
                if (is_installed or any(map(package.is_relative_to, ours))) and os.access(package, os.W_OK):
                    paths.add_new(compiled, package / compiled.name)


def _unshare() -> list[str]:
    """Returns the kinds of namespace that it took."""
    with suppress(PermissionError):
        call("unshare", _NEW_MOUNTS)
        return ["mnt"]
    user, group = os.geteuid(), os.getegid()
    call("unshare", _NEW_USER | _NEW_MOUNTS)
    for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
        Path("/proc/self", name).write_text(text)
    return ["user", "mnt"]
