"""How a trial's processes get their settings and send their records.

Training processes send theirs to the supervisor through a named pipe. They then arrive whatever a launcher does with
standard output, and a process whose supervisor has died finds out at its next step.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from fmsperf import protocol
from fmsperf.protocol import LONGEST_LINE, MARK, Record, Settings, Variable

# Not resolved: a ConfigMap's files are links into a folder that is replaced when it changes.
ROOT = Path(__file__).absolute().parents[1]
"""The folder that holds this package."""
_PIECE = LONGEST_LINE // 2 - 100  # Escaping can double its text.
_numbers = itertools.count(1)
_logging = threading.Lock()
_leave = os._exit
"""As it is before the probe watches it."""


class Failure(Exception):
    """A trial that cannot run, for a cause that we know."""

    def __init__(self, message: str, outcome: str = "invalid-config") -> None:
        super().__init__(message)
        self.outcome = outcome

    def report(self) -> None:
        emit(protocol.Failed(self.outcome, str(self)))


@cache
def read_settings() -> Settings:
    """In a training process, those that the supervisor prepared."""
    return Settings.from_json(Path(os.environ[Variable.SETTINGS]).read_bytes())


def emit(*records: Record) -> None:
    """In the log, records are numbered, so that a lost one shows."""
    whole = [piece for record in records for piece in _pieces(record)]
    if Variable.CHANNEL in os.environ:
        for block in _blocks(record.to_json() for record in whole):
            send(block)
        return
    with _logging, suppress(OSError):
        for block in _blocks(record.to_json(n=next(_numbers)) for record in whole):
            os.write(1, block)


def log(text: bytes) -> None:
    """Writes a program's own output between the records."""
    with _logging, suppress(OSError):
        while text:
            text = text[os.write(1, text) :]


def note(topic: str, message: str) -> None:
    emit(protocol.Note(topic, message))


def not_covered(what: str) -> None:
    """Something that the full run will meet, and this trial did not."""
    emit(protocol.NotCovered(what))


def _pieces(record: Record) -> list[Record]:
    if (
        isinstance(record, protocol.Step) and len(record.shapes or ()) < 100
    ):  # It fits, and is spared a second encoding.
        return [record]
    text = record.to_json()
    if len(text) <= LONGEST_LINE:
        return [record]
    name, starts = os.urandom(6).hex(), range(0, len(text), _PIECE)
    return [protocol.Piece(name, index, len(starts), text[at : at + _PIECE]) for index, at in enumerate(starts)]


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
        _leave(1)  # Nobody is left to stop this process, and it may hold a GPU.


@cache
def _channel() -> int:
    channel = os.open(os.environ[Variable.CHANNEL], os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(channel, True)
    return channel
