"""The parts of the projected full run."""

from collections.abc import Iterator

from fms_perf import units
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.report.blocks import Block, Paragraph, Table
from fms_perf.result.model import Comparison

_LABELS = {
    "run_queue_wait": "the wait for a core",
    "slowing": "steps that keep slowing",
    "new_shapes": "warm-up for new shapes",
    "final_save": "what follows training",
    "later_steps": "changes in later steps",
    "batch_sizes": "unusually long or short batches",
    "data_loading": "waiting for the loader",
    "other_work": "work between steps",
}


def part_label(part: str) -> str:
    return _LABELS.get(part) or units.label(part)


def is_projected(comparison: Comparison) -> bool:
    """Whether enough has run to show the full run."""
    return comparison.pairs >= MIN_PAIRS or comparison.verdict != "inconclusive"


def parts_table(comparison: Comparison) -> Iterator[Block]:
    if comparison.full_run and is_projected(comparison):
        parts = comparison.full_run.parts
        whole = sum(before for before, _ in parts.values())
        rows = [
            (part_label(part), *units.durations(before, after), units.percent((after - before) / whole))
            for part, (before, after) in parts.items()
        ]
        yield Table(("The full run", "Baseline", "Candidate", "Adds"), rows)
        if growth := comparison.full_run.growth_ruled_out:
            yield Paragraph(f"Steps that get slower by over {100 * growth:.1%} every 100 steps are ruled out.")
