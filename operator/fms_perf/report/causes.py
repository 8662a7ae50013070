"""The first cause, which stands under the verdict, and the section that lists them all."""

from collections.abc import Iterator

from fms_perf.report.blocks import Block, Paragraph
from fms_perf.result.model import Result


def first(result: Result) -> str | None:
    """One sentence, of the worst comparison whose cause was looked for. None if there is no such comparison."""
    return None


def leading(result: Result) -> Iterator[Block]:
    if text := first(result):
        yield Paragraph(text)


def blocks(result: Result) -> Iterator[Block]:
    yield from ()
