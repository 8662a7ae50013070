"""How long a round may run, and what the budget has cost the result."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from fms_perf import units
from fms_perf.judge.measuring import figures
from fms_perf.plan.launch import Launch, Round
from fms_perf.result.changes import Finding
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Trial

# A trial that takes this many times as long as any like it has hung. The floor leaves room for a compilation.
_HUNG, _LEAST_PATIENCE = 20, 1800
_PROFILER_SLOWS = 1.25
"""A generous allowance: half a profile is worth nothing."""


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
        if slot.is_profile:
            needed = _profile_cost(launches[0], trials) if rule.budget else 0
        elif peers and all(trial.slot.pair != slot.pair for trial in peers):  # half a pair would be of no use
            sides = len({trial.slot.variant for trial in peers})
            pairs = 1 if launches[0].sides else len(launches)
            needed = statistics.fmean(t.own_seconds * max(1, t.placement.gpus) for t in peers) * sides * pairs
        else:
            needed = 0
        return cls(left if needed <= left else 0, _patience(launches[0], peers))


def findings(trials: Sequence[Trial], refused: Round) -> list[Finding]:
    """`refused` is the round that the budget did not allow, if there was one."""
    cut = [launch.slot for launch in refused] or [trial.slot for trial in trials if trial.outcome == "over-budget"]
    spent = f"{units.duration(sum(trial.device_seconds for trial in trials))} of device time is spent"
    if cut and all(slot.is_profile for slot in cut):
        message = f"There is no profile, as the budget cannot hold a profiled pair: {spent}."
        return [Finding(kind="no-profile", message=message, next_step="Raise --budget to see where the time goes.")]
    message = f"The budget allows no more runs: {spent}."
    return [Finding(kind="budget", message=message, next_step="Raise --budget to go further.")] if cut else []


def _profile_cost(launch: Launch, trials: Sequence[Trial]) -> float:
    """Device seconds for what is left of a profiled pair, from the cell's scored trials at the profile's length."""
    slot = launch.slot
    in_cell = [trial for trial in trials if trial.slot.cell == slot.cell and trial.outcome == "ok"]
    latest = {trial.slot.variant: trial for trial in in_cell if not trial.slot.is_profile}
    costs = {}
    for variant, trial in latest.items():
        added_steps = (launch.steps or trial.steps) * _PROFILER_SLOWS - trial.steps
        added = added_steps * (figures.of(trial).step_time or 0) * max(1, trial.placement.gpus)
        costs[variant] = trial.own_seconds * max(1, trial.placement.gpus) + added
    own = costs.pop(slot.variant, 0)
    begun = any(trial.slot.is_profile and trial.slot.pair == slot.pair for trial in in_cell)
    return own if begun else own + max(costs.values(), default=0)


def _patience(launch: Launch, peers: Sequence[Trial]) -> float:
    timeout = launch.spec.decision.timeout
    if not peers or timeout != DecisionRule().timeout:
        return timeout
    expected = max(trial.own_seconds * max(1, (launch.steps or 1) / (trial.step_limit or 1)) for trial in peers)
    running_on = max(figures.of(trial).projected_time or 0 for trial in peers) if launch.whole_run else 0
    return (
        min(timeout, max(_LEAST_PATIENCE, _HUNG * expected) + running_on)
        if launch.steps or not peers[-1].step_limit
        else timeout
    )
