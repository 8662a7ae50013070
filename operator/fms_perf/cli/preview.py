"""What a matrix or a sweep is about to run, and what that will cost."""

import sys
from collections.abc import Sequence
from pathlib import Path

from fms_perf import redaction, units
from fms_perf.engine import estimate
from fms_perf.errors import UsageError
from fms_perf.report.text import plain
from fms_perf.spec.benchmark import Benchmark
from fms_perf.spec.matrix import Cell, expand
from fms_perf.spec.rules import ConfigOf

_LISTED = 50


def show(
    benchmark: Benchmark, config_of: ConfigOf | None = None, *, always: bool = False, results: Path | None = None
) -> None:
    """Prints the cells, those that will not run and why, and the cost. UsageError if none can run.

    A plain comparison is shown only if `always`. The cost is that of earlier runs in `results`, where there are some.
    """
    redaction.remember(benchmark.document())
    spec = benchmark.spec
    cells = expand(spec, config_of)
    running = [cell for cell in cells if cell.runs]
    if spec.sweep:
        from fms_perf.plan.sweep import SweepPlan

        SweepPlan(spec)  # which refuses what a sweep cannot do
        names = [plain(variant.name) for variant in spec.variants[:_LISTED]] + ["..."] * (len(spec.variants) > _LISTED)
        print(
            *names,
            f"{units.count(len(spec.variants), 'variation')}. {_cost(running, results)}",
            sep="\n",
            file=sys.stderr,
        )
    elif spec.matrix:
        _list(cells, running, results)
    elif always and not spec.bisect:
        names = [plain(spec.image_of(variant) or variant.name) for variant in spec.variants[:_LISTED]]
        where = f"the {spec.backend_name} backend" if spec.backend or spec.backend_name == "local" else "the cluster"
        print(*names, f"On {where}. {_cost(running, results)}", sep="\n", file=sys.stderr)
    if not running:
        raise UsageError("No cell of the matrix can run." if spec.matrix else f"It cannot run: {_why(cells[0])}.")


def _list(cells: Sequence[Cell], running: Sequence[Cell], results: Path | None) -> None:
    from fms_perf.report import terminal
    from fms_perf.report.blocks import Block, Heading, Paragraph
    from fms_perf.report.cells import table

    blocks: list[Block] = []
    if running:
        blocks += [
            Heading("To run"),
            *table([(redaction.masked_value(cell.key), cell) for cell in running], [], lambda _: []),
        ]
    if refused := [(redaction.masked_value(cell.key), cell) for cell in cells if not cell.runs]:
        blocks += [Heading("Not to run"), *table(refused, ["why"], lambda cell: [redaction.masked(_why(cell))])]
    left_out = sum(cell.left_out is not None for cell in cells)
    tally = f"{len(running):,} to run, {len(refused) - left_out:,} invalid, {left_out:,} left out"
    blocks.append(Paragraph(f"{units.count(len(cells), 'cell')}: {tally}. {_cost(running, results)}"))
    sys.stderr.write(terminal.draw(blocks, sys.stderr))


def _why(cell: Cell) -> str:
    return f"left out by {cell.reason}" if cell.left_out else f"invalid: {cell.reason}"


def _cost(cells: Sequence[Cell], results: Path | None) -> str:
    if not cells:
        return ""
    cost = estimate.of(cells, results)
    trials = " to ".join(dict.fromkeys(f"{count:,}" for count in cost.trials))
    held = " to ".join(dict.fromkeys(units.duration(end, beside=cost.device_seconds[1]) for end in cost.device_seconds))
    each = f"{estimate.ASSUMED_SECONDS // 60} minutes"
    if cost.earlier_seconds is not None:
        others = f" ({each} in {units.count(cost.unknown_cells, 'new cell')})" if cost.unknown_cells else ""
        each = f"{units.duration(cost.earlier_seconds)}, as in earlier runs{others}"
    budget = cells[0].spec.decision.budget
    limit = f", within a budget of {units.duration(budget)}." if budget else ". --budget sets a limit."
    return f"Measuring takes {trials} trial{'s' * (trials != '1')}: {held} of device time if each lasts {each}{limit}"
