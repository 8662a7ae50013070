"""The first cause, which stands under the verdict, and the section that lists them all."""

from collections.abc import Iterator

from fms_perf import units
from fms_perf.report.blocks import Block, Heading, Paragraph, Table, WithSource
from fms_perf.report.comparisons import title
from fms_perf.result import cause
from fms_perf.result.cause import Cause
from fms_perf.result.model import Comparison, Result
from fms_perf.result.order import worst_first


def explained(result: Result) -> list[Comparison]:
    """The comparisons whose causes were looked for, worst first."""
    return [comparison for comparison in worst_first(result.comparisons) if comparison.causes_sought]


def first(result: Result) -> str | None:
    """One sentence, of the worst comparison whose cause was looked for. None if there is no such comparison."""
    for comparison in explained(result)[:1]:
        under_its_verdict = result.kind == "bisection" or comparison is worst_first(result.comparisons)[0]
        text = ("" if under_its_verdict else f"For {title(comparison)}: ") + cause.sentence(comparison.causes)
        return WithSource.of(text, next((each.source for each in comparison.causes), None))
    return None


def leading(result: Result) -> Iterator[Block]:
    if text := first(result):
        yield Paragraph(text)


def blocks(result: Result) -> Iterator[Block]:
    comparisons = explained(result)
    for comparison in comparisons:
        if len(comparison.causes) > (len(comparisons) == 1):  # a lone cause stands under the verdict already
            yield Heading("Causes" + f" for {title(comparison)}" * (len(result.comparisons) > 1))
            yield Table(("Of", "Share", "Shown by", "Cause"), [_row(each) for each in comparison.causes])


def _row(each: Cause) -> tuple[str, str, str, str]:
    shown_by = "experiment" if each.confirmed else "profile" if each.kind == "line" else "search"
    return units.label(each.metric), f"{each.share:.0%}", shown_by, WithSource.of(each.summary, each.source)
