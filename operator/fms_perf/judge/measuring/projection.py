"""A full run as the sum of its parts, and its peaks of memory."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from fms_perf.trial import Measurement

PREPARATION = "preparation"
MEMORY_METRICS = ("gpu_memory", "host_memory")
# One time of a part that is this far beyond all others, among at least so many, was the disk's or a neighbour's doing.
_DISTURBED, _ENOUGH_TO_TELL = 3, 5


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
        peaks = {name: _highest(run.ranks, name) for name in MEMORY_METRICS}
        rehearsed = {}
        for name, part in run.ranks[0].parts.items() if run.ranks else ():
            own = [rank.parts[name] for rank in run.ranks if name in rank.parts]
            raises = {metric: max(0, _highest(own, metric) - peak) for metric, peak in peaks.items()}
            rehearsed[name] = Rehearsed(part.seconds, raises)
        return cls(steps, timed, rehearsed, run.phases.get(PREPARATION, 0), {n: p for n, p in peaks.items() if p})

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


def completed(side: Sequence[Projection]) -> list[Projection]:
    """A run that did not rehearse a part, or was disturbed in it, is given what is usual for the others."""
    by_part = samples(side)
    usual = {name: usual_of(parts) for name, parts in by_part.items()}
    disturbed = {name: _disturbed(parts) for name, parts in by_part.items()}
    whole = []
    for run in side:
        own = {name: part for name, part in run.rehearsed.items() if part is not disturbed[name]}
        whole.append(run if len(own) == len(usual) else replace(run, rehearsed=usual | own))
    return whole


def usual_of(parts: Sequence[Rehearsed]) -> Rehearsed:
    raises = {metric: statistics.median(part.raises.get(metric, 0) for part in parts) for metric in MEMORY_METRICS}
    return Rehearsed(statistics.median(part.seconds for part in parts), raises)


def _disturbed(parts: Sequence[Rehearsed]) -> Rehearsed | None:
    if len(parts) < _ENOUGH_TO_TELL:
        return None
    *_, second, slowest = sorted(parts, key=lambda part: part.seconds)
    return slowest if slowest.seconds > _DISTURBED * second.seconds else None
