"""Where the time before the first step went."""

from __future__ import annotations

import os
import time

from fmsperf.protocol import Variable
from fmsperf.system.run_queue import RunQueueWait


class Phases:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = float(os.environ.get(Variable.STARTED) or time.time())
        # Sides that start up together get in each other's way, as a real run would not.
        self._waited = RunQueueWait() if Variable.TURN in os.environ and Variable.STARTED in os.environ else None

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
