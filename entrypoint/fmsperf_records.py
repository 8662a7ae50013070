"""Marked JSON lines, through which a log becomes the complete record of a trial.

Training processes send theirs to the entrypoint through a named pipe. They then arrive whatever a launcher does with
standard output, and a process whose entrypoint has died finds out at its next step.
"""

from __future__ import annotations

import itertools
import json
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

MARK = "@fms-perf "
CHANNEL = "FMS_PERF_CHANNEL"
# A write to a pipe is atomic up to 4096 bytes. Longer records go in parts, whose text escaping can double.
LONGEST_LINE = 4000
PART = 1900
SHORTEST_WAIT = 0.0001
_numbers = itertools.count(1)
_logging = threading.Lock()


class Failure(Exception):
    """A trial that cannot run, for a cause that we know."""

    def __init__(self, message: str, outcome: str = "invalid-config") -> None:
        super().__init__(message)
        self.outcome = outcome

    def report(self) -> None:
        emit("failure", outcome=self.outcome, message=str(self))


def emit(kind: str, **fields: Any) -> None:
    text = json.dumps({"kind": kind, **fields})
    if len(text) <= LONGEST_LINE:
        write(text)
        return
    name = os.urandom(6).hex()
    pieces = [text[start : start + PART] for start in range(0, len(text), PART)]
    for index, piece in enumerate(pieces):
        emit("part", of=name, index=index, count=len(pieces), text=piece)


def note(topic: str, message: str) -> None:
    emit("note", topic=topic, message=message)


def not_covered(what: str) -> None:
    """Something that the full run will meet, and this trial could not rehearse."""
    emit("not_covered", what=what)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    usual = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, usual)


def write(*records: str) -> None:
    """Writes the text of each JSON object as a line. In the log, lines are numbered, so that a lost one shows."""
    if CHANNEL in os.environ:
        for block in _blocks(records):
            send(block)
        return
    with _logging, suppress(OSError):
        for block in _blocks(f'{record[:-1]}, "n": {next(_numbers)}}}' for record in records):
            os.write(1, block)


def _blocks(records: Iterable[str]) -> Iterator[bytes]:
    """As few atomic writes as hold the lines. Each starts a line, since a progress bar may have left one open."""
    block = ""
    for record in records:
        if block and len(block) + len(record) > LONGEST_LINE:
            yield f"{block}\n".encode()
            block = ""
        block += f"\n{MARK}{record}"
    if block:
        yield f"{block}\n".encode()


def send(data: bytes) -> None:
    try:
        os.write(_channel(), data)
    except OSError:
        os._exit(1)  # Nobody is left to stop this process, and it may hold a GPU.


@cache
def _channel() -> int:
    channel = os.open(os.environ[CHANNEL], os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(channel, True)
    return channel


def read_settings(path: str | None = None) -> dict[str, Any]:
    """What the trial is to do. Without a path, the copy that the entrypoint made for its training processes."""
    settings: dict[str, Any] = json.loads(Path(path or os.environ["FMS_PERF_SETTINGS"]).read_bytes())
    return settings


def steps_to_feed(settings: dict[str, Any], planned: int) -> int:
    """Those that a trial makes, with the ones that it rehearses and profiles."""
    afterwards = len(settings["repeat"]) + 1 + settings["profile_afterwards"]
    return int(min(planned, settings["steps"] + afterwards)) if settings["steps"] else planned


class CoreWait:
    """The seconds for which the thread that makes it has waited for a core. Always 0 outside Linux."""

    def __init__(self) -> None:
        self._statistics, self._waited, self._not_running = None, 0.0, -math.inf
        with suppress(OSError):
            self._statistics = os.open("/proc/thread-self/schedstat", os.O_RDONLY)

    def __call__(self) -> float:
        not_running = time.perf_counter() - time.thread_time()
        if self._statistics and abs(not_running - self._not_running) > SHORTEST_WAIT:  # Reading is dear.
            self._waited, self._not_running = int(os.pread(self._statistics, 64, 0).split()[1]) / 1e9, not_running
        return self._waited


class Phases:
    """Where the time before the first step went."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = float(os.environ.get("FMS_PERF_STARTED") or time.time())
        # Sides that start up together get in each other's way, as a real run would not.
        self._waited = CoreWait() if "FMS_PERF_TURN" in os.environ and "FMS_PERF_STARTED" in os.environ else None

    def now(self) -> float:
        return time.time() - (self._waited() if self._waited else 0)

    def end(self, name: str) -> None:
        """Books the time since the last call to this phase."""
        now = self.now()
        self.seconds[name] = self.seconds.get(name, 0.0) + now - self._last
        self._last = now

    def set_apart(self, name: str, seconds: float) -> None:
        """Books these seconds to this phase, and not to the one that they were spent in."""
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds
        self.leave_out(seconds)

    def leave_out(self, seconds: float) -> None:
        self._last += seconds


phases = Phases()
