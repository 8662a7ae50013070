"""Where the added time went, from one profiled pair. Times are in seconds a step."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, Self, TypeVar

from pydantic import ValidationError, model_validator

from fms_perf.redaction import redacted
from fms_perf.result.profile import Cost, Hotspot, Line, Operator, ProfileDiff
from fms_perf.trial import Measurement, Record

PHASES = ("data loading", "forward", "backward", "optimizer", "other", "GPU")
"""`GPU` is the GPU's work where torch's profiler could not say which phase it belongs to."""
_SHOWN, _LINES_SHOWN = 8, 3
# Below this share of a step, a difference between two single runs is noise.
_VISIBLE = 0.01

_Key = TypeVar("_Key")
_Name = tuple[str, str]
"""A file and a function in it. Line numbers move between releases, so they identify nothing."""


class _Site(Record):
    stack: list[int]
    line: int
    source: str
    inside: str | None
    phase: str
    seconds: float


class _OperatorTime(Record):
    name: str
    where: Literal["gpu", "host"]
    seconds: float


class _Profile(Record):
    """The profiler's record. Operator times are for one step, and the others for all `steps`."""

    steps: int
    qualified: bool
    functions: list[_Name]
    sites: list[_Site]
    phases: dict[str, float]
    gpu_busy: float = 0
    gpu_phases: dict[str, float] = {}
    operators: list[_OperatorTime] = []
    allocator: dict[str, float] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        known = range(len(self.functions))
        if self.steps < 1 or not all(site.stack and all(i in known for i in site.stack) for site in self.sites):
            raise ValueError("no steps were sampled, or the record is damaged")
        return self

    def by_phase(self) -> dict[str, float]:
        shares = self.gpu_phases if sum(self.gpu_phases.values()) > 0 else {"GPU": 1.0}
        on_gpu = [(phase, self.gpu_busy * share / sum(shares.values())) for phase, share in shares.items()]
        return _totals((phase, seconds / self.steps) for phase, seconds in [*self.phases.items(), *on_gpu])


class _Side:
    """A profile's sites by function, in seconds a step."""

    def __init__(self, profile: _Profile, qualified: bool) -> None:
        names = [(file, name if qualified else name.rpartition(".")[2]) for file, name in profile.functions]
        self.seen = set(names)
        self.sites: dict[_Name, list[_Site]] = defaultdict(list)
        self.callers: dict[_Name, list[_Name]] = {}
        for site in sorted(profile.sites, key=lambda site: -site.seconds):
            self.sites[names[site.stack[0]]].append(site.model_copy(update={"seconds": site.seconds / profile.steps}))
            self.callers.setdefault(names[site.stack[0]], [names[position] for position in site.stack])

    def seconds(self, function: _Name) -> float:
        return sum(site.seconds for site in self.sites.get(function, ()))


def compare(baseline: Measurement, candidate: Measurement) -> ProfileDiff | None:
    """None unless both were profiled."""
    try:
        old, new = (_Profile.model_validate(side.profile) for side in (baseline, candidate))
    except ValidationError:
        return None
    before, after = old.by_phase(), new.by_phase()
    step = Cost(name="total", baseline=sum(before.values()), candidate=sum(after.values()))
    visible = _VISIBLE * max(step.baseline, step.candidate)
    # Python before 3.11 does not know a method's class.
    hotspots = _hotspots(*(_Side(profile, old.qualified and new.qualified) for profile in (old, new)))
    was, now = ({(op.name, op.where): op.seconds for op in profile.operators} for profile in (old, new))
    operators = [
        Operator(name=name, where=where, baseline=was.get((name, where), 0), candidate=seconds)
        for (name, where), seconds in now.items()
        if was
    ]
    busy = Cost(name="GPU busy", baseline=old.gpu_busy / old.steps, candidate=new.gpu_busy / new.steps)
    return ProfileDiff(
        step=step,
        phases=[
            Cost(name=phase, baseline=before.get(phase, 0), candidate=after.get(phase, 0))
            for phase in PHASES
            if phase != "GPU" or before.get(phase) or after.get(phase)
        ],
        functions=_most_added(hotspots, visible, _SHOWN),
        gpu_busy=busy if busy.baseline or busy.candidate else None,
        operators=_most_added(operators, visible, _SHOWN),
        allocator=[
            Cost(name=name, baseline=old.allocator[name] / old.steps, candidate=count / new.steps)
            for name, count in new.allocator.items()
            if name in old.allocator and (count or old.allocator[name])
        ],
    )


def _hotspots(old: _Side, new: _Side) -> list[Hotspot]:
    """Code that was only renamed, split off or inlined must not look new.

    So a function that only one side has is grouped with its nearest caller that both have, and what a group's
    members lost is set against what the others gained.
    """
    shared = old.seen & new.seen
    groups: dict[_Name | None, dict[_Name, float]] = defaultdict(dict)
    for function, callers in (old.callers | new.callers).items():
        anchor = next((caller for caller in callers if caller in shared), None)
        groups[anchor][function] = new.seconds(function) - old.seconds(function)
    hotspots = []
    for changes in groups.values():
        gains = {function: change for function, change in changes.items() if change > 0}
        for function, gain in gains.items():
            added = gain * sum(changes.values()) / sum(gains.values())
            sites = new.sites[function]
            hotspots.append(
                Hotspot(
                    name=function[1],
                    file=function[0],
                    baseline=max(0.0, new.seconds(function) - added),
                    candidate=new.seconds(function),
                    phase=_heaviest(_totals((site.phase, site.seconds) for site in sites)),
                    lines=_lines(old.sites.get(function, []), sites, added),
                    new=function not in old.seen,
                )
            )
    return hotspots


def _lines(old: list[_Site], new: list[_Site], added: float) -> list[Line]:
    """Lines are matched by their text."""
    before = _totals((site.source, site.seconds) for site in old)
    lines = []
    for source, seconds in _totals((site.source, site.seconds) for site in new).items():
        same = [site for site in new if site.source == source]
        number = _heaviest(_totals((site.line, site.seconds) for site in same))
        inside = _heaviest(_totals((site.inside, site.seconds) for site in same))
        was = before.get(source, 0)
        lines.append(Line(name=redacted(source), number=number, inside=inside, baseline=was, candidate=seconds))
    return _most_added(lines, added / 10, _LINES_SHOWN) or _most_added(lines, 0, 1)


_Cost = TypeVar("_Cost", bound=Cost)


def _most_added(costs: Iterable[_Cost], least: float, count: int) -> list[_Cost]:
    return sorted((cost for cost in costs if cost.added > least), key=lambda cost: -cost.added)[:count]


def _totals(amounts: Iterable[tuple[_Key, float]]) -> dict[_Key, float]:
    totals: dict[_Key, float] = {}
    for key, amount in amounts:
        totals[key] = totals.get(key, 0) + amount
    return totals


def _heaviest(totals: Mapping[_Key, float]) -> _Key:
    return max(totals, key=totals.__getitem__)
