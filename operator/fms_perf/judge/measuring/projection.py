"""A full run as the sum of its parts, and its peaks of memory."""

import statistics
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from fms_perf.protocol import OUTSIDE_ALLOCATOR
from fms_perf.trial import Measurement

PREPARATION = "preparation"
LATER_STEPS = "later_steps"
MEMORY_METRICS = ("gpu_memory", "host_memory")
_STALL = 3
"""One time of a part that is this many times all the others was the disk's or another program's doing."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    """In the full run."""
    raises: Mapping[str, float]
    """By metric, how far it takes memory above the peak of the steps."""


@dataclass(frozen=True)
class Projection:
    steps: int | None = None
    """Of the full run, if that is known."""
    timed: Mapping[str, float] = field(default_factory=dict)
    """Seconds of the parts that follow from the trial's own steps."""
    covered: Mapping[str, Cost] = field(default_factory=dict)
    preparation: float = 0
    """What this trial spent on its data, perhaps on a sample or from a cache. It stands until that is covered."""
    step_peaks: Mapping[str, float] = field(default_factory=dict)
    priced_steps: int = 1
    """Those that its seconds are for, which are assumed where `steps` is not known."""

    @classmethod
    def of(cls, run: Measurement, steps: int | None, timed: Mapping[str, float], priced_steps: int) -> Self:
        known = (name for name in MEMORY_METRICS if run.ranks and all(_highest([rank], name) for rank in run.ranks))
        peaks = {name: _highest(run.ranks, name) for name in known}
        covered = {}
        for name, part in run.ranks[0].parts.items() if run.ranks else ():
            own = [rank.parts[name] for rank in run.ranks if name in rank.parts]
            below = dict.fromkeys(peaks, 0) if name == OUTSIDE_ALLOCATOR else peaks
            raises = {metric: max(0, _highest(own, metric) - peak) for metric, peak in below.items()}
            covered[name] = Cost(part.seconds, raises)
        return cls(steps, timed, covered, run.phases.get(PREPARATION, 0), peaks, priced_steps)

    def parts(self) -> dict[str, float]:
        """Empty for a run without timed steps."""
        covered = {name: part.seconds for name, part in self.covered.items()}
        return {**self.timed, "data_preparation": self.preparation, **covered} if self.timed else {}

    @property
    def seconds(self) -> float:
        return sum(self.parts().values())

    def peaks(self) -> dict[str, float]:
        raises = highest_raises(self.covered)
        return {metric: peak + raises[metric] for metric, peak in self.step_peaks.items()}

    def lasting(self, steps: int) -> Self:
        """For a run whose length has become known. What it saw of a part of that run is scaled up."""
        if not self.timed or steps == self.steps:
            return self
        factor = steps / self.priced_steps
        covered = {
            name: part if name == "data_preparation" else replace(part, seconds=part.seconds * factor)
            for name, part in self.covered.items()
        }
        return replace(
            self.with_timed(steps=self.timed["steps"] * factor), steps=steps, priced_steps=steps, covered=covered
        )

    def completed(self, usual: Mapping[str, Cost], stalled: Mapping[str, Cost]) -> Self:
        """With just the parts of `usual`: its own, unless it did not cover one or stalled in it."""
        own = {name: self.covered.get(name, part) for name, part in usual.items()}
        calm = {n: replace(part, seconds=usual[n].seconds) for n, part in own.items() if part is stalled.get(n)}
        return replace(self, covered=own | calm)

    def with_seconds(self, part: str, seconds: float) -> Self:
        return replace(
            self, covered={n: replace(c, seconds=seconds) if n == part else c for n, c in self.covered.items()}
        )

    def with_timed(self, **seconds: float) -> Self:
        return replace(self, timed={**self.timed, **seconds})


NO_PROJECTION = Projection()


def _highest(holders: Sequence[object], metric: str) -> int:
    return max((getattr(holder, f"peak_{metric}") or 0 for holder in holders), default=0)


def highest_raises(parts: Mapping[str, Cost]) -> dict[str, float]:
    passing = [part.raises for name, part in parts.items() if name != OUTSIDE_ALLOCATOR]
    lasting = parts[OUTSIDE_ALLOCATOR].raises if OUTSIDE_ALLOCATOR in parts else {}
    return {
        metric: max((raises.get(metric, 0) for raises in passing), default=0) + lasting.get(metric, 0)
        for metric in MEMORY_METRICS
    }


def samples(side: Sequence[Projection]) -> dict[str, list[Cost]]:
    """By part, what the runs of one variant that covered it found."""
    by_part: dict[str, list[Cost]] = {}
    for run in side:
        for name, part in run.covered.items():
            by_part.setdefault(name, []).append(part)
    return by_part


def usual_parts(by_part: Mapping[str, Sequence[Cost]], without: Container[str] = ()) -> dict[str, Cost]:
    return {name: usual_of(own) for name, own in by_part.items() if name not in without}


def usual_of(parts: Sequence[Cost]) -> Cost:
    raises = {metric: statistics.median(part.raises.get(metric, 0) for part in parts) for metric in MEMORY_METRICS}
    return Cost(statistics.median(part.seconds for part in parts), raises)


def stalls(by_part: Mapping[str, Sequence[Cost]], least_runs: int) -> dict[str, Cost]:
    """The one stall of each part that has one, among at least so many runs."""
    ordered = {name: sorted(own, key=lambda p: p.seconds) for name, own in by_part.items() if len(own) >= least_runs}
    return {name: own[-1] for name, own in ordered.items() if own[-1].seconds > _STALL * own[-2].seconds}
