"""The report as one HTML file that needs no network and no script."""

from collections.abc import Iterable, Sequence

import jinja2

from fms_perf.report import bisection, blocks, charts, history, names, sections, trend_charts
from fms_perf.report.plots import Lines, Rows
from fms_perf.report.text import plain
from fms_perf.result.model import Result
from fms_perf.trial import Trial

# More rows than a browser lays out comfortably are left to JSON and CSV.
_MOST_ROWS = 5000


def draw(result: Result, trials: Sequence[Trial], earlier: Sequence[Result]) -> str:
    nights, sides = [*earlier, result], charts.by_variant(result, trials, names.short(result))
    result = names.shortened(result)
    pictures: list[Rows | Lines] = [
        *charts.runs(result),
        *charts.steps(result, sides),
        *charts.wall_time(sides),
        *charts.scaling(result),
    ]
    items: list[object] = [
        *bisection.blocks(result),
        *sections.summary(result),
        *charts.changes(result),
        *charts.interference(result),
        *([pictures] if pictures else []),
        *sections.details(result),
        *(trend_charts.section("History", nights) if earlier else ()),
        *sections.reproduction(result),
    ]
    return page(result.name or "fms-perf", f"{history.when(result)} UTC" if result.finished else "", items)


def page(title: str, subtitle: str, items: Iterable[object]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fms_perf", "templates/report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": plain, "tone": blocks.tone, "numeric_columns": blocks.numeric_columns}
    environment.filters |= {"kind": lambda item: type(item).__name__, "split_source": blocks.split_source}
    template = environment.get_template("report.html.j2")
    return template.render(title=title, subtitle=subtitle, items=items, most_rows=_MOST_ROWS)
