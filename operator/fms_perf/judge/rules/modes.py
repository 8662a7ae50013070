"""Runs that are either fast or slow, with nothing between: their mean describes neither kind."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fms_perf import units
from fms_perf.result.changes import Finding

# The least ratio across the gap. A lone run needs a wider one, since a busy neighbour can explain it.
_GAP, _GAP_TO_LONE_RUN = 1.4, 2.0


@dataclass(frozen=True)
class Modes:
    fast: list[float]
    slow: list[float]

    def finding(self, variant: str, what: str = "step time") -> Finding:
        fast, slow = (
            f"{units.duration(statistics.median(runs))} ({units.count(len(runs), 'run')})"
            for runs in (self.fast, self.slow)
        )
        return Finding(
            kind="unstable",
            message=f"{variant} is unstable: its {what} has two modes, {fast} and {slow}.",
            next_step="Compare the logs, nodes and GPUs of a fast and a slow run. More runs will not average this out.",
        )


def find(times: Sequence[float]) -> Modes | None:
    ordered = sorted(times)
    if len(ordered) < 2:
        return None
    split = max(range(1, len(ordered)), key=lambda index: ordered[index] / ordered[index - 1])
    fast, slow = ordered[:split], ordered[split:]
    gap = slow[0] / fast[-1]
    spread = max(fast[-1] / fast[0], slow[-1] / slow[0])
    wide = gap >= (_GAP if min(len(fast), len(slow)) > 1 else _GAP_TO_LONE_RUN)
    return Modes(fast, slow) if wide and math.log(gap) > 1.5 * math.log(spread) else None
