"""Ends a pod whose fms-perf is gone, so that it does not use its GPUs for nobody."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fmsperf import protocol
from fmsperf.channel import emit
from fmsperf.protocol import Variable


@contextmanager
def watching_heartbeat() -> Iterator[None]:
    """Meanwhile, sends this process SIGTERM if the file FMS_PERF_HEARTBEAT, which fms-perf changes, stays the same."""
    over = threading.Event()
    if path := os.environ.get(Variable.HEARTBEAT):
        patience = float(os.environ[Variable.HEARTBEAT_PATIENCE])
        threading.Thread(target=_watch, args=(Path(path), patience, over), daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _watch(path: Path, patience: float, over: threading.Event) -> None:
    # Only our own clock is used, since the node's need not agree with that of the machine which writes the file.
    last_beat, heard_at = b"", time.monotonic()
    while not over.wait(patience / 20):
        try:
            beat = path.read_bytes()
        except OSError:  # The kubelet is replacing it.
            beat = last_beat
        if beat != last_beat:
            last_beat, heard_at = beat, time.monotonic()
        elif time.monotonic() - heard_at > patience:
            emit(protocol.Abandoned())
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            return
