"""Which runs of one side are compared with which of the other, and the verdict of them all."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fms_perf.judge.recorded import unpaired
from fms_perf.result.changes import Finding
from fms_perf.result.model import Result, worst
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Measurement


@dataclass
class Runs:
    """One side's runs, by cell and variant. Logs have one of each."""

    name: str
    cells: dict[str, dict[str, list[Measurement]]]
    keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each cell's settings. Only a stored run has them."""
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def of_logs(cls, name: str, runs: list[Measurement]) -> Runs:
        return cls(name, {"": {name: runs}})

    def title(self, variant: str) -> str:
        return f"{self.name}:{variant}" if self.keys else variant


def compare(old: Runs, new: Runs, rule: DecisionRule) -> Result:
    matches = [(cell, *names) for cell in old.cells for names in _matches(old.cells[cell], new.cells.get(cell, {}))]
    comparisons = []
    for cell, first, second in matches:
        names = old.title(first), new.title(second)
        names = names if names[0] != names[1] else (names[0], f"{names[1]} (2)")
        comparison = unpaired.compare(names, old.cells[cell][first], new.cells[cell][second], rule, len(matches))
        comparisons.append(comparison.model_copy(update={"cell": old.keys.get(cell, {})}))
    unmatched = [
        *_unmatched(old, {(cell, first) for cell, first, _ in matches}),
        *_unmatched(new, {(cell, second) for cell, _, second in matches}),
    ]
    result = Result.of(comparisons)
    lost_a_cell = bool(old.cells.keys() - new.cells.keys())
    verdict = worst([result.verdict, "inconclusive"]) if lost_a_cell and result.verdict else result.verdict
    return result.model_copy(update={"verdict": verdict, "findings": [*old.findings, *new.findings, *unmatched]})


def _matches(before: dict[str, list[Measurement]], after: dict[str, list[Measurement]]) -> list[tuple[str, str]]:
    """Variants go by name. Those left over, such as last night's image and tonight's, go by position from the end."""
    rest = (
        [name for name in reversed(side) if name not in other] for side, other in ((before, after), (after, before))
    )
    return [(name, name) for name in before if name in after] + list(zip(*rest, strict=False))[::-1]


def _unmatched(side: Runs, matched: set[tuple[str, str]]) -> Iterator[Finding]:
    for cell, variants in side.cells.items():
        for name in variants:
            if (cell, name) not in matched:
                where = f" ({cell})" if cell else ""
                message = f"{name}{where} of {side.name} has no counterpart, and was not compared."
                yield Finding(kind="unmatched", message=message, next_step="Name a variant as RUN:VARIANT.")
