"""Results to table, Markdown, JSON, CSV, JUnit and HTML."""

from collections.abc import Iterable, Sequence

from pydantic_core import to_json

from fms_perf.report.blocks import Block
from fms_perf.result.model import Result
from fms_perf.trial import Trial


def render(result: Result, output: str, trials: Sequence[Trial] = (), earlier: Sequence[Result] = ()) -> str:
    """The result in one format. HTML also draws the trials, and the earlier results of the same benchmark."""
    if output == "json":
        return to_json(result.document(), indent=2, ensure_ascii=True, inf_nan_mode="null").decode() + "\n"
    if output == "csv":
        from fms_perf.report import export

        return export.csv_text(result)
    if output == "html":
        from fms_perf.report import html

        return html.draw(result, trials, earlier)
    from fms_perf.report import bisection, junit, names, sections

    if output == "junit":
        return junit.draw(result, render(result, "markdown"))
    result = names.shortened(result)
    # In a terminal the eye lands on the end, so that is where a bisection's answer goes.
    answer = bisection.blocks(result)
    body = [*sections.summary(result), *sections.details(result)]
    if output != "markdown":
        return draw([*body, *answer], output)
    from fms_perf.report import bug_report

    return draw([*answer, *body, *bug_report.blocks(result), *sections.reproduction(result)], output)


def draw(blocks: Iterable[Block], output: str = "table") -> str:
    """Blocks as Markdown, or for a terminal."""
    if output == "markdown":
        from fms_perf.report import markdown

        return markdown.draw(blocks)
    from fms_perf.report import terminal

    return terminal.draw(blocks)
