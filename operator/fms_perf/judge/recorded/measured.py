"""The measured columns that two tables share: in one unit, and with the threshold of each that is judged."""

import math
import re
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from fms_perf.errors import UsageError
from fms_perf.quantities import names
from fms_perf.quantities.measures import Kind, Unit
from fms_perf.tables import Table

# The time of other work than training is no part of what a rate of training stands for.
_WHOLE_RUN = re.compile(
    r"^(?!.*(eval|valid|predict|test_|tokeni[sz]|prep|load|sav|compil))"
    r"(.*(runtime|duration|elapsed|(total|wall|train|training|projected)_?time)|time$)"
)
_PER_STEP = re.compile(r"(step|iter|iteration|batch)_?time|time_per_")
_HOST = re.compile(r"(^|_)(host|cpu|ram|rss)(_|$)")
_SORTS: dict[str, tuple[Kind, ...]] = {"speed": ("rate", "time"), "memory": ("memory",)}
# Units of one kind differ at least 60 times.
_OTHER_UNIT = 8


class Column(NamedTuple):
    label: str
    kind: Kind
    figures: tuple[list[float | None], list[float | None]]
    """Of each table, in the baseline's unit. None where a row has none."""
    threshold: float

    @property
    def is_speed(self) -> bool:
        return self.kind in ("rate", "time")


def shared(before: Table, after: Table, thresholds: Mapping[str, float]) -> dict[str, Column]:
    kinds = {name: kind for name, kind in (after.metrics | before.metrics).items() if name in before.labels}
    kinds = {name: kinds[name] for name in before.labels if name in kinds and name in after.labels}
    unmatched = [what for what, sort in _SORTS.items() if _only_apart(before, after, sort)]
    # Our own tables have memory columns that other projects' lack.
    unmatched = [what for what in unmatched if what == "speed" or not (before.own_keys or after.own_keys)]
    if unmatched or not kinds:
        has = [", ".join(table.labels[name] for name in table.metrics) or "none" for table in (before, after)]
        raise UsageError(
            f"The tables share no measured column{f' of {unmatched[0]}' if kinds else ''}: "
            f"{before.name} has {has[0]}, and {after.name} has {has[1]}. "
            "Give them the same headings, with units such as tokens/s or s/it."
        )
    columns = {}
    for name, named in kinds.items():
        unit = _common_unit(name, before, after)
        kind = names.kind_of(unit) or named
        figures = _usable(kind, before.figures(name, unit)), _usable(kind, after.figures(name, unit))
        columns[name] = Column(before.labels[name], kind, figures, thresholds[_metric(name, kind)])
    return columns


def _only_apart(before: Table, after: Table, kinds: tuple[Kind, ...]) -> bool:
    """Whether both have such columns, but none that the other has."""
    old, new = ({name for name, kind in table.metrics.items() if kind in kinds} for table in (before, after))
    return bool(old and new) and not (old & after.labels.keys() or new & before.labels.keys())


def _metric(name: str, kind: Kind) -> str:
    """The metric of a run whose threshold applies."""
    if kind == "memory":
        return "host_memory" if _HOST.search(name) else "gpu_memory"
    return "loss" if kind == "loss" else "step_time"


def _common_unit(name: str, before: Table, after: Table) -> Unit | None:
    old, new = before.unit(name), after.unit(name)
    if old and new and not old.converts_to(new):
        raise UsageError(f"{before.labels[name]} has units in {before.name} and {after.name} that cannot be converted.")
    unit, named, plain = (old, before, after) if old else (new, after, before)
    if unit and not (old and new) and (bare := _typical(plain.figures(name))):
        # Plain figures are taken to be in the other table's unit, unless their name or their size says otherwise.
        near = 1 / _OTHER_UNIT < bare / (_typical(named.figures(name)) or bare) < _OTHER_UNIT
        if not near or (names.kind_of(unit) or plain.metrics.get(name)) != plain.metrics.get(name):
            raise UsageError(f"Only one table gives {before.labels[name]} with a unit. Write it the same way in both.")
    return unit


def _typical(figures: list[float]) -> float:
    return statistics.median([figure for figure in figures if 0 < figure < math.inf] or [0])


def _usable(kind: Kind, figures: list[float]) -> list[float | None]:
    """A speed of zero is a run that failed."""
    floor = 0 if kind in ("rate", "time") else -math.inf
    return [figure if floor < figure < math.inf else None for figure in figures]


def deciding_speeds(speeds: list[str], columns: Mapping[str, Column]) -> list[str]:
    """Rates hold for runs of any length, so they replace a run's time. Steps a second are printed with few digits."""
    rates = [name for name in speeds if columns[name].kind == "rate" and "eval" not in name]
    by_work = [name for name in rates if "steps_per_second" not in name]
    per_step = [name for name in speeds if "steps_per_second" in name or _PER_STEP.search(name)]
    return [
        name
        for name in speeds
        if not (by_work and name == "train_steps_per_second" and columns[name].kind == "rate")
        and not ((rates or per_step) and name not in (*rates, *per_step) and _WHOLE_RUN.search(name))
    ]


def telling_first(name: str) -> tuple[bool, bool, bool]:
    """A sort key for speeds: the one whose absence best shows that a run failed comes first."""
    return (
        bool(_WHOLE_RUN.search(name) or "runtime" in name),
        name.endswith("steps_per_second"),
        name != "train_tokens_per_second",
    )
