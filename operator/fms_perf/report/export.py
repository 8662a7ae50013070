"""Results as a benchmark table, which `compare` reads back."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from fms_perf import tables
from fms_perf.report.text import plain
from fms_perf.result import cause
from fms_perf.result.cells import keyed
from fms_perf.result.model import Result
from fms_perf.result.order import speed
from fms_perf.result.table import Row, TableDiff

_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]+(e[-+]?\d+)?%?$)")


def write(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can act as a formula in a spreadsheet. None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in chain([header], rows):
        writer.writerow([_inert(cell) if isinstance(cell, str) else cell for cell in row])
    return text.getvalue()


def _inert(cell: str) -> str:
    cell = cell if cell.isprintable() else plain(cell)
    return f"'{cell}" if _FORMULA.match(cell) else cell


def of_records(records: Sequence[Mapping[str, object]]) -> str:
    header = tables.header_of(records)
    return write(header, ([record.get(name) for name in header] for record in records))


def csv_text(result: Result) -> str:
    if result.table and result.kind == "tables":
        return _compared_rows(result.table)
    return of_records(records(result) or [{"verdict": result.verdict, "error": result.error}])


def records(result: Result) -> Sequence[Mapping[str, object]]:
    """A row for each cell and variant that was measured."""
    if result.ranking:
        target = result.ranking.target
        return [
            {"variation": each.name, "outcome": each.outcome or ("ok" if each.runs else None), "runs": len(each.runs)}
            | {target: each.value, "diff_percent": each.diff, **each.metrics}
            for each in result.ranking.variations
        ]
    if result.cells:
        return [cell.row() for cell in result.cells]
    return [*_variants(result), *_concurrent(result)]


def _variants(result: Result) -> Iterable[dict[str, object]]:
    rows: dict[str, dict[str, object]] = {}
    for each in result.comparisons:
        for side, name in enumerate((each.baseline, each.candidate)):
            figures = {metric: (it.baseline, it.candidate)[side] for metric, it in each.metrics.items()}
            row: dict[str, object] = {"variant": name, "outcome": each.outcomes[side], "runs": each.pairs, **figures}
            own = speed(each)
            row |= (
                {"change": own and own.change, "verdict": each.verdict} if side else {"change": None, "verdict": None}
            )
            if side and each.causes_sought:
                row["cause"] = cause.sentence(each.causes)
            if figures or repr((each.cell, name)) not in rows:
                rows[repr((each.cell, name))] = keyed(each.cell, row)
    return rows.values()


def _concurrent(result: Result) -> Iterator[dict[str, object]]:
    for each in result.interference:
        for jobs, step_time in (1, each.slowdown.baseline), (each.jobs, each.slowdown.candidate):
            row = {"variant": each.variant, "model": each.model, "jobs": jobs, "runs": each.rounds}
            yield keyed(each.cell, row | {"step_time": step_time})


def _compared_rows(diff: TableDiff) -> str:
    names = list(dict.fromkeys(name for row in diff.rows for name in row["metrics"]))

    def cells(row: Row) -> list[object]:
        values: list[object] = [*row["key"].values(), row["status"], row["reason"]]
        for it in map(row["metrics"].get, names):
            values += (it["baseline"], it["candidate"], it["change"]) if it else (None, None, None)
        return values

    figures = [f"{name}_{part}" for name in names for part in ("baseline", "candidate", "change")]
    return write([*diff.key, "status", "reason", *figures], map(cells, diff.rows))
