"""The cells of a matrix: a count by status, those that need attention, then the figures of those that ran."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fms_perf import units
from fms_perf.report.blocks import Block, Bullets, Heading, Paragraph, Table
from fms_perf.result.cells import CellResult, Status
from fms_perf.result.model import Result
from fms_perf.spec.matrix import shown

_STATUSES: dict[Status, str] = {
    "ran": "ran",
    "out-of-memory": "out of memory",
    "invalid": "invalid",
    "left-out": "left out",
    "failed": "failed otherwise",
    "not-run": "not run",
}
_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "step_time": ("step time", units.duration),
    "samples_per_second": ("samples/s", units.number),
    "tokens_per_second": ("tokens/s", units.number),
    "loss": ("loss", units.number),
    "gpu_memory": ("GPU memory", units.size),
    "gpu_headroom": ("headroom", "{:.0%}".format),
    "host_memory": ("host memory", units.size),
}
BRIEF = 400
_LONG = 30
Entry = tuple[Mapping[str, Any], Any]
_TIGHT = 0.05


def blocks(result: Result) -> list[Block]:
    cells = result.cells
    if not cells:
        return []
    several = len({cell.variant for cell in cells}) > 1
    keys = [cell.key | ({"variant": cell.variant} if several or not cell.key else {}) for cell in cells]
    counts = Counter(cell.status for cell in cells)
    tally = ", ".join(f"{counts[status]:,} {words}" for status, words in _STATUSES.items() if status in counts)
    total = units.count(len(cells), "cell") + ", counting each variant" * several
    shown_blocks: list[Block] = [Heading("Cells"), Paragraph(f"{total}: {tally}.")]
    entries = list(zip(keys, cells, strict=True))

    troubled = [(key, cell) for key, cell in entries if cell.outcome and cell.reason]
    if troubled:
        shown_blocks += table(troubled, ["status", "cause"], lambda cell: [cell.status, cell.reason or ""])
    for status in "invalid", "left-out", "not-run":
        reasons = [(cell.key, cell.reason) for cell in cells if cell.status == status and not cell.outcome]
        shown_blocks += _by_reason(_STATUSES[status].capitalize(), reasons)
    if ran := [(key, cell) for key, cell in entries if cell.status == "ran"]:
        measured = [name for name in _FIGURES if any(name in cell.metrics for _, cell in ran)]
        header = [_FIGURES[name][0] for name in measured]
        shown_blocks += table(ran, header, lambda cell: [_figure(cell, name) for name in measured])
        if tight := sum(cell.metrics.get("gpu_headroom", 1) < _TIGHT for _, cell in ran):
            shown_blocks.append(
                Paragraph(f"Under {_TIGHT:.0%} of the GPU's memory is left in {units.count(tight, 'cell')}.")
            )
    return shown_blocks


def _figure(cell: CellResult, name: str) -> str:
    return _FIGURES[name][1](cell.metrics[name]) if name in cell.metrics else units.MISSING


def table(entries: Sequence[Entry], header: Sequence[str], values: Callable[[Any], Sequence[str]]) -> list[Block]:
    """A row for each key and a column for each dimension. A long table is cut into parts by its first dimension,
    and what all rows of a part share stands above it."""
    parts: dict[str, list[Entry]] = defaultdict(list)
    for key, item in entries:
        parts[shown(next(iter(key.values()), ""))].append((key, item))
    worth_cutting = _LONG < len(entries) <= BRIEF and len(parts) * 4 <= len(entries)
    shown_blocks: list[Block] = []
    for part in parts.values() if worth_cutting else [entries]:
        texts = [{name: shown(value) for name, value in key.items()} for key, _ in part]
        names = list(dict.fromkeys(name for key in texts for name in key))
        shared = [name for name in names if len(part) > 1 and len({key.get(name) for key in texts}) == 1]
        names = [name for name in names if name not in shared]
        if shared:
            shown_blocks.append(Paragraph(f"With {units.cell({name: texts[0][name] for name in shared})}:"))
        short = [name.removeprefix("workload.").removeprefix("args.") for name in names]
        rows = [
            [*(key.get(name, "") for name in names), *values(item)] for key, (_, item) in zip(texts, part, strict=True)
        ]
        shown_blocks.append(Table([*short, *header], rows, brief=BRIEF))
    return shown_blocks


def _by_reason(title: str, reasons: Iterable[tuple[Mapping[str, Any], str | None]]) -> list[Block]:
    """Cells that did not run, a line for each reason with the values that they have."""
    groups: dict[str | None, dict[str, Mapping[str, Any]]] = defaultdict(dict)
    for key, reason in reasons:
        groups[reason][repr(key)] = key  # once for all variants
    if not groups:
        return []
    lines = [f"{reason or 'not reached'}: {_describe(list(keys.values()))}" for reason, keys in groups.items()]
    more = [f"and {units.count(len(lines) - BRIEF, 'other reason')}"] * (len(lines) > BRIEF)
    return [Paragraph(f"{title}:"), Bullets(lines[:BRIEF] + more)]


def _describe(keys: Sequence[Mapping[str, Any]]) -> str:
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for key in keys:
        for name, value in key.items():
            values[name][shown(value)] = None
    parts = [f"{name}={' | '.join([*texts][:8] + ['...'] * (len(texts) > 8))}" for name, texts in values.items()]
    return f"{units.count(len(keys), 'cell')} ({', '.join(parts)})" if parts else units.count(len(keys), "cell")
