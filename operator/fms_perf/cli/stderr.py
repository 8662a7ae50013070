"""Standard error, through which all progress, warnings, logs and tracebacks leave."""

import os
from contextlib import suppress
from typing import Any, TextIO

from fms_perf import redaction


class SafeStream:
    """Shows no secret, and never fails: a reader that went away, or a full disk, must not change the exit code."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or open(os.devnull, "w")  # noqa: PTH123, SIM115  # Python has none after `2>&-`

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(redaction.masked(text))
        self.flush()
        return len(text)

    def writelines(self, lines: Any) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            discard(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def discard(stream: TextIO) -> None:
    """Sends the rest nowhere. Python would otherwise fail again at exit, and change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
