"""The confinement of one node of a trial: its files, its connections, and its trackers."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from fmsperf.channel import Failure
from fmsperf.confinement import mirror, paths, services
from fmsperf.confinement.overlay import Overlay
from fmsperf.confinement.syscalls import Watch
from fmsperf.protocol import Settings, Variable
from fmsperf.workload.arguments import as_flags
from fmsperf.workload.processes import Group, Process


class Confinement:
    """Enter it first of all, and set it up once all is prepared. Each process joins it between fork and exec."""

    def __init__(self) -> None:
        self._overlay: Overlay | None = None
        self._mirrors = mirror.Mirrors() if Variable.MIRRORS in os.environ else None
        self._watch: Watch | None = None
        self._named: list[Path] = []

    def __enter__(self) -> Confinement:
        if self._mirrors:
            self._mirrors.occupy()
        return self

    def set_up(self, settings: Settings, processes: list[Process], group: Group) -> None:
        scratch, workload = Path(settings.folder), settings.workload
        allowed = [entry.strip() for entry in os.environ.get(Variable.ALLOW, "").split(",") if entry.strip()]
        named = self._named = paths.named([*processes[0][0], *as_flags(workload["args"]), *workload["env"].values()])
        if "all" in allowed or not (workload["trainer"] == "command" or workload["origin"]):
            return  # Our own trainers write only where we tell them to.
        from fmsperf.confinement.connections import Connections  # which takes a while, for TLS

        try:
            if sys.platform != "linux":
                raise OSError("that needs Linux")
            if self._mirrors:
                self._mirrors.fill(named)
                handlers = self._mirrors.handlers()
                _find_a_home(scratch)
                mirror.work_in_a_copy(scratch)
            else:
                self._overlay = Overlay(scratch, named, _shared(settings, allowed))
                handlers = self._overlay.handlers()
            connections = Connections(scratch, group, [entry for entry in allowed if not entry.startswith("/")])
            self._watch = Watch({**handlers, "connect": connections.on_connect, "listen": connections.on_listen})
        except OSError as error:
            raise Failure(
                f"The command was not started, since this system cannot keep it from changing your files and servers: "
                f"{error}. Run it on a cluster, or on Linux 5.11 or later with user namespaces (on Ubuntu: sysctl "
                f"kernel.apparmor_restrict_unprivileged_userns=0). If it can harm nothing, set {Variable.ALLOW}=all."
            ) from None
        services.turn_off_trackers(scratch)
        os.environ[Variable.CONFINED] = "1"

    def join(self) -> None:
        for part in self._overlay, self._watch:
            if part:
                part.enter()

    def named_folders(self) -> list[Path]:
        """Where the supervisor finds what the program wrote to the paths that it names."""
        overlay = self._overlay
        return self._named + [upper for path in self._named for upper in (overlay.written_at(path) if overlay else ())]

    def __exit__(self, *_: object) -> None:
        for view in self._overlay, self._mirrors:
            if view:
                view.close()


def _shared(settings: Settings, allowed: list[str]) -> list[Path]:
    """The folders that the trial has in common with the rest of the machine."""
    signals = [os.environ.get(Variable.TURN), settings.gate is not None and os.environ.get(Variable.GATE)]
    folders = [Path(settings.folder), *(Path(file).parent for file in signals if file)]
    for entry in allowed:
        if entry.startswith("/"):
            if not Path(entry).is_dir():
                raise Failure(f"{Variable.ALLOW} names {entry}, which is not a folder.")
            folders.append(Path(entry))
    return [folder.resolve() for folder in folders]


def _find_a_home(scratch: Path) -> None:
    """A pod's user is often not the one that its image was built for, and may have no home to write in."""
    mounted = re.search(r" (/\S+)/\.cache[/ ]", Path("/proc/self/mounts").read_text())
    home = Path(mounted[1] if mounted and os.environ.get("HOME", "/") == "/" else os.environ.get("HOME", "/"))
    os.environ["HOME"] = str(home if os.access(home, os.W_OK) else scratch / "home")
    for folder in () if os.access(home, os.W_OK) else (".cache", "."):
        (scratch / "home" / folder).mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            for entry in {*(home / folder).iterdir()} - {home / ".cache"}:
                (scratch / "home" / folder / entry.name).symlink_to(entry)
