"""Runs that are either fast or slow, with nothing between: their mean describes neither kind."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fms_perf import units
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.result.changes import Finding, MetricChange, Verdict

# The least ratio across the gap. A lone run needs a wider one, since a busy neighbour can explain it.
_GAP_BETWEEN_MODES, _GAP_TO_LONE_RUN = 1.4, 2.0


@dataclass(frozen=True)
class Modes:
    fast: list[float]
    slow: list[float]

    @property
    def has_lone_run(self) -> bool:
        return min(len(self.fast), len(self.slow)) == 1

    def finding(self, variant: str, what: str = "step time") -> Finding:
        fast, slow = (
            f"{units.duration(statistics.median(runs))} ({units.count(len(runs), 'run')})"
            for runs in (self.fast, self.slow)
        )
        step = "Compare the logs, nodes and GPUs of a fast and a slow run."
        if self.has_lone_run:
            message = f"The runs of {variant} differ widely: its {what} was {fast} and {slow}."
            return Finding(kind="unstable", message=message, next_step=step)
        message = f"{variant} is unstable: its {what} has two modes, {fast} and {slow}."
        return Finding(kind="unstable", message=message, next_step=f"{step} More runs will not average this out.")


def find(times: Sequence[float]) -> Modes | None:
    ordered = sorted(times)
    if len(ordered) < 2:
        return None
    split = max(range(1, len(ordered)), key=lambda index: ordered[index] / ordered[index - 1])
    fast, slow = ordered[:split], ordered[split:]
    gap = slow[0] / fast[-1]
    spread = max(fast[-1] / fast[0], slow[-1] / slow[0])
    wide = gap >= (_GAP_BETWEEN_MODES if min(len(fast), len(slow)) > 1 else _GAP_TO_LONE_RUN)
    # A gap that is not clearly wider than each mode is only the tail of one spread.
    return Modes(fast, slow) if wide and math.log(gap) > 1.5 * math.log(spread) else None


@dataclass(frozen=True)
class Instability:
    findings: list[Finding]
    casts_doubt: bool
    """The metric's verdict is a pass that the modes do not bear out."""
    is_hopeless: bool
    """The modes are beyond doubt, and more runs would be wasted."""


def instability(names: tuple[str, str], speed: MetricChange, what: str, *, forgive_one: bool = False) -> Instability:
    """`forgive_one` takes a single run that is unlike all others of its side for an accident."""
    runs = speed.baseline_runs, speed.candidate_runs
    split = [find(times) for times in runs]
    split = [None if two and forgive_one and two.has_lone_run else two for two in split]
    findings = [two.finding(name, what) for name, two in zip(names, split, strict=True) if two]
    slowest = [statistics.median(two.slow if two else times) for two, times in zip(split, runs, strict=True)]
    fastest = [statistics.median(two.fast if two else times) for two, times in zip(split, runs, strict=True)]
    always_faster, always_slower = slowest[1] < fastest[0], fastest[1] > slowest[0]
    doubted: tuple[Verdict, ...] = ("unchanged",) if always_faster else ("unchanged", "improvement")
    confirmed = any(two and min(len(two.fast), len(two.slow)) >= MIN_PAIRS for two in split)
    overlapping = not (always_faster or always_slower)
    return Instability(findings, bool(findings) and speed.verdict in doubted, confirmed and overlapping)
