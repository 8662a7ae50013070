"""The verdict of a whole result, in a sentence."""

from collections import Counter

from fms_perf import units
from fms_perf.report.blocks import Paragraph
from fms_perf.report.comparisons import sentence
from fms_perf.result.model import Result
from fms_perf.result.order import worst_first


def headline(result: Result) -> Paragraph | None:
    """The verdict in a sentence. None where another section gives it."""
    if result.error and result.verdict != "regression":
        return Paragraph(f"Could not run: {result.error}", "failed")
    if result.verdict is None or result.ranking or result.bisection or (result.table and not result.comparisons):
        return None
    leading = [comparison for comparison in result.comparisons if comparison.verdict == result.verdict]
    if len(result.comparisons) > 1 and leading:
        tally = Counter(comparison.verdict for comparison in worst_first(result.comparisons))
        counts = ", ".join(f"{number} {verdict}" for verdict, number in tally.items())
        text = f"{sentence(worst_first(leading)[0])} Of {len(result.comparisons)} comparisons: {counts}."
    else:
        text = sentence(leading[0]) if leading else _of_interference(result)
    return Paragraph(f"{result.verdict.capitalize()}: {text}", result.verdict)


def _of_interference(result: Result) -> str:
    if result.table:
        return "see the rows against the reference."
    if not result.interference:
        return "nothing was measured. See the findings."
    between = [(entry, entry.against_baseline) for entry in result.interference if entry.against_baseline]
    entry, change = max(between or [(e, e.slowdown) for e in result.interference], key=lambda found: found[1].change)
    what = f"the cost of running together under {entry.variant}" if between else "step time beside the other jobs"
    return (
        f"for {entry.model}, {what} is {units.percent(change.change)} against {'the baseline' if between else 'alone'}."
    )
