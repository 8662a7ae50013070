"""A finished matrix against an earlier one: what newly fails, what was fixed, what got slower."""

from collections.abc import Sequence
from dataclasses import replace

from fms_perf import tables, units
from fms_perf.judge.recorded import rows
from fms_perf.result.cells import METHOD_COLUMN, CellResult
from fms_perf.result.changes import Finding
from fms_perf.result.model import Result, worst
from fms_perf.result.table import is_lost
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.tables import Table, columns

_UNTRIED = ("left-out", "not-run")
_LAST_REVISED = {"host_memory": 1, "mem_peak_torch_mem_alloc_in_bytes": 1}
"""By column, the revision of the probe since which it has been measured as it is now."""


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
    revised = _revised_since(before, result.cells)
    after = _without(after, {METHOD_COLUMN, *(name for name in after.metrics if name not in before.labels)})
    before = _without(before, {METHOD_COLUMN})
    if len(set(before.settings("variant"))) < 2:  # the one variant may have any name
        before, after = (replace(side, cells=side.cells | {"variant": [""] * len(side)}) for side in (before, after))
    diff = rows.compare(_tried(before), after, rule=rule)
    findings = []
    changes = [(name, row["metrics"].get(before.labels[name])) for row in diff.rows for name in revised]
    if higher := {name: own["change"] for name, own in changes if own and own["verdict"] == "regression"}:
        diff = rows.compare(_tried(_without(before, revised)), _without(after, revised), rule=rule)
        diff = diff.model_copy(update={"verdict": worst([diff.verdict, "inconclusive"])})
        said = " and ".join(f"{name} ({units.percent(change)})" for name, change in higher.items())
        message = f"{before.name} is from an older fms-perf, which measured {said} differently, so that was not judged."
        findings.append(Finding(kind="different-method", message=message, next_step="Measure the reference again."))

    # A cell that was not asked for, or that the cluster could not run, has not regressed. Nor has it passed.
    absent = sum(row["status"] == "missing" and is_lost(row) for row in diff.rows)
    verdict = diff.verdict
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


def _revised_since(table: Table, cells: Sequence[CellResult]) -> set[str]:
    """The columns that a table of our own has by an older method than these cells. Older releases named none."""
    if not table.labels.keys() >= {"variant", "outcome"}:
        return set()
    then = max((int(cell) for cell in table.cells.get(METHOD_COLUMN, ()) if cell.isdecimal()), default=0)
    now = max(cell.method for cell in cells)
    return {
        columns.canonical(name) for name, since in _LAST_REVISED.items() if then < since <= now
    } & table.labels.keys()


def _without(table: Table, names: set[str]) -> Table:
    return replace(table, labels={name: label for name, label in table.labels.items() if name not in names})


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
