"""A table that is one run's curve, as TensorBoard and W&B export it: a row for each logged step, with its time."""

import json
from itertools import pairwise

from fms_perf.quantities import names
from fms_perf.tables.table import Table, as_figure


def records(table: Table) -> list[str]:
    """Its rows as a log's records. None if it is another kind of table."""
    clocks = [name for name in table.labels if table.holds_timestamps(name) and as_figure(table.cells[name][0])]
    counters = [name for name in table.labels if names.is_step(names.read(name)) and not name.endswith(("s", "batch"))]
    counters = [name for name in counters if _rises(table, name)]
    if not clocks or not counters or len(table) < 3:
        return []
    step = min(counters, key=lambda name: "global" not in name)
    measured = {table.labels[name]: table.figures(name) for name in table.metrics if name != "train_runtime"}
    columns = {"step": table.settings(step), "timestamp": table.settings(clocks[0]), **measured}
    rows = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
    return [json.dumps({name: value for name, value in row if value == value}) for row in rows]


def _rises(table: Table, name: str) -> bool:
    steps = table.settings(name)
    return all(isinstance(one, int) and isinstance(two, int) and one < two for one, two in pairwise(steps))
