"""How long a round may run."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from fms_perf.plan.launch import Launch, Round
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Trial

# A trial that takes this many times as long as any like it has hung. The floor leaves room for a compilation.
_HUNG, _LEAST_PATIENCE = 20, 1800


@dataclass(frozen=True)
class Limits:
    device_seconds: float
    """For the whole round. Zero if the budget does not allow it to begin."""
    seconds: float
    """For each of its jobs."""

    @classmethod
    def of(cls, rule: DecisionRule, trials: Sequence[Trial], launches: Round) -> Self:
        slot = launches[0].slot
        peers = [t for t in trials if (t.slot.cell, t.slot.stage) == (slot.cell, slot.stage) and t.outcome == "ok"]
        left = (rule.budget or math.inf) - sum(trial.device_seconds for trial in trials)
        if peers and all(trial.slot.pair != slot.pair for trial in peers):  # half a pair would be of no use
            sides = len({trial.slot.variant for trial in peers})
            if statistics.fmean(trial.device_seconds for trial in peers) * sides * len(launches) > left:
                left = 0
        return cls(left, _patience(launches[0], peers))


def _patience(launch: Launch, peers: Sequence[Trial]) -> float:
    timeout = launch.spec.decision.timeout
    if not peers or timeout != DecisionRule().timeout:
        return timeout
    expected = max(
        (trial.placement.finished - trial.placement.started) * max(1, (launch.steps or 1) / (trial.step_limit or 1))
        for trial in peers
    )
    return min(timeout, max(_LEAST_PATIENCE, _HUNG * expected))
