"""Where a thread's time goes: another thread samples its stack, so the image needs nothing installed."""

from __future__ import annotations

import sys
import threading
import time
from collections import defaultdict
from typing import Callable

from fmsperf.profiler.sites import Stack, Tally, stack_of

INTERVAL = 0.002
# The sampler gets the interpreter lock this soon after asking. With Python's 5 ms, a stretch of plain Python would
# be blamed on the next call that lets go of the lock.
SWITCH_INTERVAL = 0.00005


class Sampler:
    """Adds up the time under each stack of the thread that makes it, for each part of the run.

    A GPU runs behind the Python code, which catches up with it at whichever line next needs a value. Blaming that
    line would be wrong, so a sample counts only while the GPU has nothing to do.
    """

    def __init__(self, part: str, on_sample: Callable[[str, Stack], None]) -> None:
        self.part = part
        self.gpu_is_idle: Callable[[], bool] = lambda: True
        self.seconds: dict[str, Tally] = defaultdict(lambda: defaultdict(float))
        self.gpu_busy: dict[str, float] = defaultdict(float)
        self._on_sample = on_sample
        self._target = threading.get_ident()
        self._running = True
        self._error: Exception | None = None
        self._switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_INTERVAL)
        self._thread = threading.Thread(target=self._run, name="fms-perf-profiler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._running = False
        self._thread.join()
        sys.setswitchinterval(self._switch_interval)
        if self._error:  # half a profile would point at the wrong line
            raise self._error

    def _run(self) -> None:
        try:
            self._sample()
        except Exception as error:
            self._error = error

    def _sample(self) -> None:
        last = time.perf_counter()
        while True:
            part = self.part
            time.sleep(INTERVAL)
            if not self._running:
                return
            stack = stack_of(sys._current_frames().get(self._target))
            # A call that keeps the interpreter lock delays the sample, so each weighs the time since the last.
            now = time.perf_counter()
            if self.gpu_is_idle():
                self.seconds[part][stack] += now - last
            else:
                self.gpu_busy[part] += now - last
            last = now
            self._on_sample(part, stack)
