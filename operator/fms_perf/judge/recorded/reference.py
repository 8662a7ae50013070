"""A finished matrix against an earlier one: what newly fails, what was fixed, what got slower."""

from collections.abc import Sequence
from dataclasses import replace

from fms_perf import tables, units
from fms_perf.judge.recorded import rows
from fms_perf.result.cells import CellResult
from fms_perf.result.changes import Finding
from fms_perf.result.model import Result, worst
from fms_perf.result.table import is_lost
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.tables import Table, columns

_UNTRIED = ("left-out", "not-run")


def table_of(cells: Sequence[CellResult], name: str) -> Table:
    return tables.of(_records(cells, every_variant=False), name)


def is_comparable(table: Table) -> bool:
    """Whether it has a measured column that cells have too."""
    return any(columns.canonical(name) in table.metrics for name in CellResult(key={}, variant="", status="ran").row())


def against(before: Table, result: Result, rule: DecisionRule | None = None) -> Result:
    """The result, with its cells compared with a reference and its verdict no better than that comparison's."""
    records = _records(result.cells, every_variant=len(set(before.settings("variant"))) > 1)
    if not records:
        note = Finding(kind="not-tried", message=f"No cell of a matrix ran, so none was compared with {before.name}.")
        verdict = worst([result.verdict or "inconclusive", "inconclusive"])
        return result.model_copy(update={"verdict": verdict, "findings": [*result.findings, note]})
    if "peft_method" in before.labels:  # where an empty cell means full fine-tuning
        records = [{"peft_method": None} | record for record in records]
    after = tables.of(records, "this run")
    unused = {name for name in after.metrics if name not in before.labels}
    after = replace(after, labels={name: label for name, label in after.labels.items() if name not in unused})
    if len(set(before.settings("variant"))) < 2:  # the one variant may have any name
        before, after = (replace(side, cells=side.cells | {"variant": [""] * len(side)}) for side in (before, after))
    diff = rows.compare(_tried(before), after, rule=rule)

    # A cell that was not asked for, or that the cluster could not run, has not regressed. Nor has it passed.
    absent = sum(row["status"] == "missing" and is_lost(row) for row in diff.rows)
    verdict = diff.verdict
    findings = []
    if absent:
        verdict = "regression" if diff.counts["newly-failing"] or diff.counts["regression"] else "inconclusive"
        message = f"{before.name} has results for {units.count(absent, 'cell')} that this run did not try."
        findings.append(Finding(kind="not-tried", message=message, next_step="Run them too, or trim the reference."))
    return result.model_copy(
        update={
            "table": diff.model_copy(update={"verdict": verdict}),
            "verdict": worst(filter(None, (result.verdict, verdict))),
            "findings": [*result.findings, *findings],
        }
    )


def _tried(table: Table) -> Table:
    """Our own CSV lists the cells that were not tried, too."""
    kept = [index for index, outcome in enumerate(table.settings("outcome")) if outcome not in _UNTRIED]
    cells: dict[str, Sequence[str]] = {name: [column[index] for index in kept] for name, column in table.cells.items()}
    return replace(table, cells=cells, lines=[table.lines[index] for index in kept]) if kept else table


def _records(cells: Sequence[CellResult], *, every_variant: bool) -> list[dict[str, object]]:
    """The cells that were tried: of every variant, or of the last, which is the candidate, whatever its name."""
    return [
        cell.row()
        for cell in cells
        if cell.status not in _UNTRIED and (every_variant or cell.variant == cells[-1].variant)
    ]
