"""The profiler's record. Amounts are seconds or bytes."""

from typing import Literal, NamedTuple, Self

from pydantic import ValidationError, model_validator

from fms_perf.trial import Measurement, Record


class Frame(NamedTuple):
    file: str
    function: str
    line: int
    source: str


class Site(Record):
    stack: list[int]
    """Positions in the record's frames, the innermost first."""
    inside: str | None = None
    phase: str
    amount: float


class OperatorTime(Record):
    name: str
    where: Literal["gpu", "host"]
    seconds: float


class Steps(Record):
    """All for one step."""

    sites: list[Site]
    phases: dict[str, float]
    gpu_busy: float = 0
    operators: list[OperatorTime] = []
    allocator: dict[str, float] = {}
    traits: dict[str, str] = {}


class Memory(Record):
    peak: list[Site]
    growth: list[Site] = []
    """For one step."""


class Profile(Record):
    qualified: bool
    """Whether a method's name has its class, which Python knows from 3.11 on."""
    frames: list[Frame]
    steps: Steps | None = None
    parts: dict[str, list[Site]] = {}
    memory: dict[str, Memory] = {}
    """By metric."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        lists = [self.steps.sites if self.steps else [], *self.parts.values()]
        lists += [memory.peak + memory.growth for memory in self.memory.values()]
        known = range(len(self.frames))
        if not all(site.stack and all(n in known for n in site.stack) for sites in lists for site in sites):
            raise ValueError("the record is damaged")
        return self


def of_both(baseline: Measurement, candidate: Measurement) -> tuple[Profile, Profile] | None:
    """None unless both were profiled. Their functions are named alike."""
    try:
        old, new = (Profile.model_validate(side.profile) for side in (baseline, candidate))
    except ValidationError:
        return None
    return (old, new) if old.qualified == new.qualified else (_without_classes(old), _without_classes(new))


def _without_classes(profile: Profile) -> Profile:
    frames = [frame._replace(function=frame.function.rpartition(".")[2]) for frame in profile.frames]
    return profile.model_copy(update={"frames": frames})
