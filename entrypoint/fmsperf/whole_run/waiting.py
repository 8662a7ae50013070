"""How long the training thread waits for other threads and processes, which is how every loader that works ahead is
waited for. The arithmetic of a step hides such a wait, up to its own length."""

from __future__ import annotations

import functools
import threading
from multiprocessing.connection import Connection
from typing import Any, Callable


class Waiting:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._thread, self._seconds = clock, threading.get_ident(), 0.0
        for owner, name in (threading.Condition, "wait"), (Connection, "poll"), (Connection, "recv_bytes"):
            setattr(owner, name, self._timed(getattr(owner, name)))

    def take(self) -> float:
        """The seconds since the last call."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def forgive_backlog(self, forgive: Callable[[float], None]) -> None:
        """A thread that works beside the steps, as a tracker's does, falls behind while they are skipped. So the time
        in which one of the present threads is joined is passed to `forgive`."""
        present, join = threading.enumerate(), threading.Thread.join

        @functools.wraps(join)
        def joined(thread: threading.Thread, *args: Any, **kwargs: Any) -> None:
            start = self._clock()
            join(thread, *args, **kwargs)
            if thread in present and threading.get_ident() == self._thread:
                forgive(self._clock() - start)

        threading.Thread.join = joined  # type: ignore[assignment]

    def _timed(self, wait: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(wait)
        def timed(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread:
                return wait(*args, **kwargs)
            start = self._clock()
            try:
                return wait(*args, **kwargs)
            finally:
                self._seconds += self._clock() - start

        return timed
