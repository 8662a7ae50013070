"""What `--reference` names, as a table."""

from dataclasses import replace
from pathlib import Path

from fms_perf import redaction, store, tables
from fms_perf.errors import UsageError
from fms_perf.judge.recorded import reference


def read(path: Path) -> tables.Table:
    """A table, or the cells of the last finished run in a folder. Its keys are masked as this run's will be."""
    table = _of_last_run(path) if path.is_dir() else tables.read(path)
    if not reference.is_comparable(table):
        raise UsageError(f"{path} has no column that a matrix measures, such as train_samples_per_second.")
    keys = {name: redaction.masked_value(cells) for name, cells in table.cells.items() if name not in table.metrics}
    return replace(table, cells=table.cells | keys)


def _of_last_run(folder: Path) -> tables.Table:
    runs = store.runs(folder)
    if len({run.path.resolve().parent for run in runs}) > 1:
        raise UsageError(f"{folder} holds several benchmarks. Name the folder of one, such as {runs[-1].path.parent}.")
    for run in reversed(runs):
        if (result := run.result()) and any(cell.status == "ran" for cell in result.cells):
            return reference.table_of(result.cells, str(run.path))
    raise UsageError(f"{folder} holds no finished run of a matrix to use as the reference.")
