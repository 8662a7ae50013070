"""How a Python process answers a supervisor that has seen no progress. See `supervisor.progress`."""

from __future__ import annotations

import faulthandler
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from fmsperf.channel import read_settings

ARE_YOU_WORKING, SHOW_STACKS = signal.SIGURG, signal.SIGWINCH
"""Any other program ignores these."""
SIGNS = "signs"
"""The file in the trial's folder that takes the answers."""
_BUSY = 0.1
"""The share of a core that polling stays below."""


def give_when_asked() -> None:
    path, asked, used = Path(read_settings().folder, SIGNS), time.monotonic(), time.process_time()

    def answer(*_: object) -> None:
        """Python does not get to run this while its main thread is stuck in one native call."""
        nonlocal asked, used
        if time.process_time() - used > _BUSY * (time.monotonic() - asked):
            path.touch()
        asked, used = time.monotonic(), time.process_time()

    with suppress(ValueError):  # in any but a process's first interpreter
        signal.signal(ARE_YOU_WORKING, answer)
        signal.siginterrupt(ARE_YOU_WORKING, False)
        faulthandler.register(SHOW_STACKS, os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT))
