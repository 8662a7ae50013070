"""A container's log to a file, from its first line to its last, each line once, however often the stream breaks."""

import re
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import urllib3

from fms_perf import protocol
from fms_perf.backends.kube.client import ApiError, Cluster, Unreachable, tolerating
from fms_perf.backends.kube.resources import PODS
from fms_perf.backends.kube.watch import Stream
from fms_perf.errors import RunError

_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+(Z|[-+]\d\d:\d\d)")
_SILENCE = 50
"""Seconds after which a quiet stream is opened afresh, in case it has died or stalled at a rotation."""
_SILENCE_OF_RESTART = 5
_GIVE_UP = 30
"""Seconds for which a node may fail to serve the log of a container that has ended."""


def epoch(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


class Position:
    """How far a timestamped log has been read. A stream can resume only at a whole second, so it repeats lines."""

    def __init__(self) -> None:
        self.first = self.last = b""
        self.missed = False
        """Whether the stream resumed beyond our last line, which rotation must have taken, and maybe more with it."""
        self._latest = b""  # stdout and stderr are stamped apart, so the last line need not be the latest
        self._run = 0  # lines in a row with the last stamp
        self._to_skip = 0

    def resume(self) -> str:
        """Begins a new stream, and gives its `sinceTime`."""
        self._to_skip, self.missed = self._run, False
        since = self.last and datetime.fromtimestamp(int(epoch(self.last.decode())) - 1, UTC)
        return since.strftime("%Y-%m-%dT%H:%M:%SZ") if since else ""

    def is_new(self, stamp: bytes) -> bool:
        if self._to_skip:
            if stamp <= self._latest:
                self._to_skip -= stamp == self.last
                return False
            self._to_skip, self.missed = 0, True
        self._run = self._run + 1 if stamp == self.last else 1
        self.first, self.last, self._latest = self.first or stamp, stamp, max(stamp, self._latest)
        return True


class Follower:
    """`restartable`: a failed container starts again, with a new and empty log."""

    def __init__(self, cluster: Cluster, pod: str, container: str, path: Path, restartable: bool = False) -> None:
        self.position = Position()
        self.terminated = threading.Event()
        """To be set once the container has ended: only a stream opened after that is sure to reach the log's end."""
        self.exit_code: int | None = None
        """From the entrypoint's last record."""
        self.finished = False
        self.lost: str | None = None
        """Why the file may not hold the whole of a trial."""
        self.error: Exception | None = None
        self._pod, self._container, self._path = pod, container, path
        self._restartable = restartable
        self._records = 0
        self._stream = Stream(cluster)
        threading.Thread(target=self._run, name=f"log-{pod}", daemon=True).start()

    def stop(self) -> None:
        self._stream.stop()

    def _run(self) -> None:
        try:
            with self._path.open("ab") as file:
                self._follow(file)
        except OSError as error:
            self.error = RunError(f"Cannot write {self._path}: {error.strerror}.")
        except Exception as error:  # for the engine's thread to raise
            self.error = error
        self.finished = True

    def _follow(self, file: BinaryIO) -> None:
        was_away, failing_since = False, None
        while self.exit_code is None and not self._stream.stopped.is_set():
            final = self.terminated.is_set()
            try:
                self._read(file, final, was_away)
                if final and self._restartable and self.exit_code is None:
                    with tolerating(400):  # it has not been restarted yet, so its log was the one just read
                        self._read(file, True, was_away, previous="true")
                if final:
                    return
            except urllib3.exceptions.ReadTimeoutError:
                was_away = False
                continue
            except (Unreachable, urllib3.exceptions.HTTPError, ApiError) as error:
                status = error.status if isinstance(error, ApiError) else None
                if status in (401, 403):
                    raise
                failing_since = (failing_since or time.monotonic()) if final and status else None
                if status == 404 or (failing_since and time.monotonic() - failing_since > _GIVE_UP):
                    self.lost = f"The log of the pod {self._pod} is gone. {error}"
                    return
            was_away = True
            self._stream.stopped.wait(0.2)

    def _read(self, file: BinaryIO, final: bool, was_away: bool, previous: str = "") -> None:
        path = self._stream.cluster.path(PODS, self._pod, "log")
        # The current log may be that of a restart, which says nothing and lingers.
        follow = "" if final and self._restartable else "true"
        silence = _SILENCE_OF_RESTART if self._restartable else _SILENCE
        query = {"container": self._container, "follow": follow, "timestamps": "true", "previous": previous}
        since = self.position.resume()
        for number, lines in enumerate(self._stream.batches(path, silence, sinceTime=since, **query)):
            # A line written in pieces, such as a progress bar, has a stamp only on the first. If `since` falls inside
            # one, the stream begins with its bare rest. That is earlier than our last line, so we have it.
            mid_line = since and number == 0 and not _STAMP.fullmatch(lines[0].partition(b" ")[0])
            self._write(file, lines[1:] if mid_line else lines, was_away)
            if self.exit_code is not None:
                return
        if final and self._stream.rest:
            self._write(file, [self._stream.rest], was_away)

    def _write(self, file: BinaryIO, lines: list[bytes], was_away: bool) -> None:
        code, whole = None, True
        for line in lines:
            stamp, _, text = line.partition(b" ")
            if not _STAMP.fullmatch(stamp):  # the kubelet reports its own trouble in the stream
                raise ApiError(500, line.decode(errors="replace")[:200])
            if self.position.is_new(stamp):
                file.write(text + b"\n")
                if record := protocol.parse(text.decode(errors="replace")):
                    self._records += 1
                    # Even a stream that never breaks can miss the last lines of a rotated file.
                    whole &= record.n <= self._records
                    if isinstance(record, protocol.Abandoned):
                        self.lost = f"The pod {self._pod} ended itself, since no fms-perf had followed it for minutes."
                    code = record.code if isinstance(record, protocol.Exit) else code
        if not whole or (self.position.missed and was_away):
            self.lost = f"A part of the log of the pod {self._pod} was rotated away before it could be read."
        file.flush()
        self.exit_code = code  # last, for those who read without a lock
