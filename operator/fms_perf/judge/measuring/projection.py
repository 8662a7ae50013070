"""A full run as the sum of its parts, and its peaks of memory."""

import statistics
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from fms_perf.trial import Measurement

PREPARATION = "preparation"
MEMORY_METRICS = ("gpu_memory", "host_memory")
_STALL = 3
"""One time of a part that is this many times all the others was the disk's or another program's doing."""


@dataclass(frozen=True)
class Rehearsed:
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
    rehearsed: Mapping[str, Rehearsed] = field(default_factory=dict)
    preparation: float = 0
    """What this trial spent on its data, perhaps on a sample or from a cache. It stands until one is rehearsed."""
    step_peaks: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Measurement, steps: int | None, timed: Mapping[str, float]) -> Self:
        known = (name for name in MEMORY_METRICS if run.ranks and all(_highest([rank], name) for rank in run.ranks))
        peaks = {name: _highest(run.ranks, name) for name in known}
        rehearsed = {}
        for name, part in run.ranks[0].parts.items() if run.ranks else ():
            own = [rank.parts[name] for rank in run.ranks if name in rank.parts]
            raises = {metric: max(0, _highest(own, metric) - peak) for metric, peak in peaks.items()}
            rehearsed[name] = Rehearsed(part.seconds, raises)
        return cls(steps, timed, rehearsed, run.phases.get(PREPARATION, 0), peaks)

    def parts(self) -> dict[str, float]:
        """Empty for a run without timed steps."""
        rehearsed = {name: part.seconds for name, part in self.rehearsed.items()}
        return {**self.timed, "data_preparation": self.preparation, **rehearsed} if self.timed else {}

    @property
    def seconds(self) -> float:
        return sum(self.parts().values())

    def peaks(self) -> dict[str, float]:
        return {
            metric: peak + max((part.raises.get(metric, 0) for part in self.rehearsed.values()), default=0)
            for metric, peak in self.step_peaks.items()
        }

    def completed(self, usual: Mapping[str, Rehearsed], stalled: Mapping[str, Rehearsed]) -> Self:
        """With just the parts of `usual`: its own, unless it did not rehearse one or stalled in it."""
        own = {name: self.rehearsed.get(name, part) for name, part in usual.items()}
        calm = {n: replace(part, seconds=usual[n].seconds) for n, part in own.items() if part is stalled.get(n)}
        return replace(self, rehearsed=own | calm)

    def with_timed(self, **seconds: float) -> Self:
        return replace(self, timed={**self.timed, **seconds})


NO_PROJECTION = Projection()


def _highest(holders: Sequence[object], metric: str) -> int:
    return max((getattr(holder, f"peak_{metric}") or 0 for holder in holders), default=0)


def samples(side: Sequence[Projection]) -> dict[str, list[Rehearsed]]:
    """By part, what the runs of one variant that rehearsed it found."""
    by_part: dict[str, list[Rehearsed]] = {}
    for run in side:
        for name, part in run.rehearsed.items():
            by_part.setdefault(name, []).append(part)
    return by_part


def usual_parts(by_part: Mapping[str, Sequence[Rehearsed]], without: Container[str] = ()) -> dict[str, Rehearsed]:
    return {name: usual_of(own) for name, own in by_part.items() if name not in without}


def usual_of(parts: Sequence[Rehearsed]) -> Rehearsed:
    raises = {metric: statistics.median(part.raises.get(metric, 0) for part in parts) for metric in MEMORY_METRICS}
    return Rehearsed(statistics.median(part.seconds for part in parts), raises)


def stalls(by_part: Mapping[str, Sequence[Rehearsed]], least_runs: int) -> dict[str, Rehearsed]:
    """The one stall of each part that has one, among at least so many runs."""
    ordered = {name: sorted(own, key=lambda p: p.seconds) for name, own in by_part.items() if len(own) >= least_runs}
    return {name: own[-1] for name, own in ordered.items() if own[-1].seconds > _STALL * own[-2].seconds}
