"""The table that a verdict rests on: a row for each pair, a column for each metric.

A figure is judged unless it carries a reason to be left out. `screening` fills the table in.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from fms_perf.judge.measuring.figures import Figures
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.paired.failures import Account
from fms_perf.judge.paired.trends import Trend
from fms_perf.judge.rules import metrics, modes, thresholds
from fms_perf.judge.rules.sequential import Prior
from fms_perf.result.changes import PASSES, Finding, LeftOut
from fms_perf.spec.benchmark import DecisionRule


@dataclass(frozen=True)
class Exclusion:
    reason: str
    explains: Collection[str] = ()
    """The metrics in which this alone could make the candidate look worse. In any other, that counts against it."""


@dataclass(eq=False)
class Row:
    pair: Pair
    before: Figures
    after: Figures
    is_scored: bool = True
    """False for a pair that is to be repeated."""
    left_out: dict[str, Exclusion] = field(default_factory=dict)

    def change(self, metric: str) -> float | None:
        before, after = getattr(self.before, metric), getattr(self.after, metric)
        return after / before - 1 if before and after else None


@dataclass
class Evidence:
    names: tuple[str, str]
    rule: DecisionRule
    tests: float
    """The number of comparisons that share one allowance for false alarms."""
    failures: Account
    rows: list[Row]
    expected: list[str] = field(default_factory=list)
    """The metrics that a pass needs, speed first."""
    omissions: list[LeftOut] = field(default_factory=list)
    """What is left out and has no cell: pairs with a failed side, and parts of a figure."""
    one_sided_parts: set[str] = field(default_factory=set)
    trends: Sequence[Trend] = ()
    instability: modes.Instability | None = None
    """Only where it leaves the speed undecided."""
    findings: list[Finding] = field(default_factory=list)
    dead_end: str | None = None
    """Why no further pair can help."""
    warms_up_by_shape: bool = False
    turns_mislead: bool = False
    """Pairs that took turns would give a verdict that the others speak against."""
    priors: dict[str, Prior] = field(default_factory=dict)
    pairs_to_clear: int = 0
    """Those that a pass needs because of what earlier comparisons saw."""

    @property
    def scored(self) -> list[Pair]:
        return [row.pair for row in self.rows if row.is_scored]

    @property
    def speed(self) -> str:
        return "step_time" if "step_time" in self.expected else "run_time"

    @property
    def steps_needed(self) -> int:
        """Only pairs of at least so many steps stand for the full run."""
        return max((trend.steps_needed for trend in self.trends), default=0)

    @property
    def least_slowdown(self) -> float:
        """Of the steps in any pair so far, in thresholds."""
        changes = [row.change("step_time") or 0 for row in self.rows if row.is_scored]
        return min(changes, default=0) / self.rule.threshold

    @property
    def is_exhausted(self) -> bool:
        """No more pairs will be made."""
        return bool(self.dead_end) or self.failures.is_final or len(self.scored) >= self.rule.max_runs

    def column(self, metric: str) -> list[Row]:
        """The rows in which it is judged."""
        return [row for row in self.rows if metric not in row.left_out and row.change(metric) is not None]

    def judge(self, metric: str, rows: Sequence[Row]) -> metrics.Judged:
        last_look = len(rows) + (len(self.scored) < self.rule.max_runs)
        limit = thresholds.by_metric(self.rule)[metric]
        runs = [(row.before, row.after) for row in rows]
        return metrics.judge(metric, runs, limit, last_look, self.tests, self.priors.get(metric))

    def leave_out(self, rows: Iterable[Row], why: Exclusion, names: Collection[str] = thresholds.METRICS) -> None:
        """A figure keeps the first reason that it is given."""
        for row in rows:
            row.left_out = dict.fromkeys(names, why) | row.left_out

    def contradicting(self, metric: str, why: Exclusion) -> list[Row]:
        """The rows left out for this reason, if they are worse than the threshold where the rest would pass."""
        rows = [row for row in self.rows if row.left_out.get(metric) == why and row.change(metric) is not None]
        if metric in why.explains or not rows or not (rest := self.column(metric)):
            return []
        shown = self.judge(metric, rows)[0]
        return rows if shown.change > (shown.threshold or 0) and self.judge(metric, rest)[0].verdict in PASSES else []

    def left_out(self) -> list[LeftOut]:
        entries = list(self.omissions)
        for row in self.rows:
            for why in dict.fromkeys(row.left_out.values()):
                names = [name for name, own in row.left_out.items() if own == why]
                shown = {name: row.change(name) for name in names if name in self.expected or len(names) == 1}
                entries.append(LeftOut(pair=row.pair.number, figures=shown, reason=why.reason))
        return sorted(entries, key=lambda entry: entry.pair)
