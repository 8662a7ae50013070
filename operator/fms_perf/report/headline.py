"""The verdict of a whole result, in a sentence."""

from collections import Counter

from fms_perf import units
from fms_perf.report.blocks import Paragraph
from fms_perf.report.comparisons import sentence
from fms_perf.result import order
from fms_perf.result.model import Result

_WITH_OWN_HEADLINE = ("sweep", "bisection", "tables")


def headline(result: Result) -> Paragraph | None:
    """The verdict in a sentence. None where another section gives it."""
    if result.could_not_run:
        return Paragraph(f"Could not run: {result.error}", "failed")
    if result.verdict is None or result.kind in _WITH_OWN_HEADLINE or (result.kind == "measurement" and result.table):
        return None
    comparisons = order.worst_first(result.comparisons)
    deciding = next((comparison for comparison in comparisons if comparison.verdict == result.verdict), None)
    text = sentence(deciding) if deciding else _without_comparison(result)
    text += "".join(f" {f.message}" for f in (deciding.findings if deciding else ()) if f.kind == "companions")
    if deciding and len(comparisons) > 1:
        tally = Counter(comparison.verdict for comparison in comparisons)
        text += f" Of {len(comparisons)} comparisons: {', '.join(f'{n} {verdict}' for verdict, n in tally.items())}."
    return Paragraph(f"{result.verdict.capitalize()}: {text}", result.verdict)


def _without_comparison(result: Result) -> str:
    if result.table and result.table.verdict == result.verdict:
        return "see the rows against the reference."
    if not result.interference:
        return "see the findings." if result.comparisons else "nothing was measured. See the findings."
    entry, change = order.worst_interference(result.interference)
    if entry.against_baseline:
        what, against = f"the cost of running together under {entry.variant}", "the baseline"
    else:
        what, against = "step time beside the other jobs", "alone"
    return f"for {entry.model}, {what} is {units.percent(change.change)} against {against}."
