"""What a matrix or a sweep is about to run, and how a finished matrix stands against a reference."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fms_perf import units
from fms_perf.errors import UsageError
from fms_perf.judge.rules import sequential
from fms_perf.report.text import plain
from fms_perf.spec.benchmark import Benchmark, Spec
from fms_perf.spec.matrix import Cell, expand
from fms_perf.spec.rules import ConfigOf

if TYPE_CHECKING:
    from fms_perf.result.model import Result
    from fms_perf.tables import Table

_LISTED = 50
_TRIAL_SECONDS = 120
"""Assumed for the estimate: start-up and a few dozen steps of a model of some billion parameters."""


def show(benchmark: Benchmark, config_of: ConfigOf | None = None, *, always: bool = False) -> None:
    """Prints the cells, those that will not run and why, and the cost. UsageError if none can run.

    A plain comparison is shown only if `always`.
    """
    spec = benchmark.spec
    cells = expand(spec, config_of)
    running = [cell for cell in cells if cell.runs]
    if spec.sweep:
        from fms_perf.plan.sweep import SweepPlan

        SweepPlan(spec)  # which refuses what a sweep cannot do
        names = [plain(variant.name) for variant in spec.variants[:_LISTED]] + ["..."] * (len(spec.variants) > _LISTED)
        print(*names, f"{units.count(len(spec.variants), 'variation')}. {_cost(running)}", sep="\n", file=sys.stderr)
    elif spec.matrix:
        _list(cells, running)
    elif always and not spec.bisect:
        names = [plain(spec.image_of(variant) or variant.name) for variant in spec.variants[:_LISTED]]
        print(*names, f"On the {spec.backend_name} backend. {_cost(running)}", sep="\n", file=sys.stderr)
    if not running:
        raise UsageError("No cell of the matrix can run." if spec.matrix else f"It cannot run: {_why(cells[0])}.")


def _list(cells: Sequence[Cell], running: Sequence[Cell]) -> None:
    from fms_perf.report import terminal
    from fms_perf.report.blocks import Block, Heading, Paragraph
    from fms_perf.report.cells import table

    blocks: list[Block] = []
    if running:
        blocks += [Heading("To run"), *table([(cell.key, cell) for cell in running], [], lambda _: [])]
    if refused := [(cell.key, cell) for cell in cells if not cell.runs]:
        blocks += [Heading("Not to run"), *table(refused, ["why"], lambda cell: [_why(cell)])]
    left_out = sum(cell.left_out is not None for cell in cells)
    tally = f"{len(running):,} to run, {len(refused) - left_out:,} invalid, {left_out:,} left out"
    blocks.append(Paragraph(f"{units.count(len(cells), 'cell')}: {tally}. {_cost(running)}"))
    sys.stderr.write(terminal.draw(blocks, sys.stderr))


def _why(cell: Cell) -> str:
    return f"left out by {cell.reason}" if cell.left_out else f"invalid: {cell.reason}"


def _cost(cells: Sequence[Cell]) -> str:
    if not cells:
        return ""
    counts = [(_trials(cell.spec), max(1, cell.spec.workload.gpus * cell.spec.workload.nodes)) for cell in cells]
    trials = dict.fromkeys(f"{sum(ends[end] for ends, _ in counts):,}" for end in (0, 1))
    held = [sum(ends[end] * devices for ends, devices in counts) * _TRIAL_SECONDS for end in (0, 1)]
    budget = cells[0].spec.decision.budget
    return (
        f"Measuring takes {' to '.join(trials)} trial{'s' * (list(trials) != ['1'])}: "
        f"{' to '.join(dict.fromkeys(units.duration(time, beside=held[1]) for time in held))} of "
        f"device time if each lasts {_TRIAL_SECONDS // 60} minutes"
        + (f", within a budget of {units.duration(budget)}." if budget else ". --budget sets a limit.")
    )


def _trials(spec: Spec) -> tuple[int, int]:
    """The fewest and the most, if none fails."""
    variants, most = len(spec.variants), spec.decision.max_runs
    if spec.sweep:
        fewest, most = spec.sweep.repeats or min(2, most), spec.sweep.repeats or most
        return variants * fewest, variants * most
    if variants == 1 and not spec.is_concurrent:
        return 1, 1
    jobs = sum(member.count + 1 for _, member in spec.members()) if spec.is_concurrent else 1
    return variants * jobs * min(sequential.MIN_PAIRS, most), variants * jobs * most


def read_reference(path: Path) -> "Table":
    """A table, or the cells of the last finished run in a folder."""
    from fms_perf import store, tables
    from fms_perf.judge.recorded import reference

    if not path.is_dir():
        table = tables.read(path)
        if not reference.is_comparable(table):
            raise UsageError(f"{path} has no column that a matrix measures, such as train_samples_per_second.")
        return table
    found = store.runs(path)
    if len({run.path.resolve().parent for run in found}) > 1:
        raise UsageError(f"{path} holds several benchmarks. Name the folder of one, such as {found[-1].path.parent}.")
    for run in reversed(found):
        if (result := run.result()) and any(cell.status == "ran" for cell in result.cells):
            return reference.table_of(result.cells, str(run.path))
    raise UsageError(f"{path} holds no finished run of a matrix to use as the reference.")


def against(before: "Table", result: "Result") -> "Result":
    from fms_perf.judge.recorded import reference

    return reference.against(before, result)
