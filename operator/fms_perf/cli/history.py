"""`history`: the trend of each benchmark."""

import json
import sys
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from fms_perf.cli import options

if TYPE_CHECKING:
    from fms_perf.result.model import Result


def history(
    name: str | None = None,
    /,
    *,
    last: int = 30,
    prune_logs: str | None = None,
    results: options.Results = options.DEFAULT_RESULTS,
    output: Annotated[
        Literal["table", "json", "markdown", "csv", "html"], Parameter(name=["--output", "-o"])
    ] = "table",
) -> None:
    """List stored runs with their verdicts and digests.

    Parameters
    ----------
    name
        One benchmark. By default all.
    last
        Runs to show of each; 0 is all.
    prune_logs
        Delete the raw logs of runs older than this, such as 30d. Their trials and results stay.
    output
        The format on standard output.
    """
    from fms_perf import store, units

    folders = defaultdict(list)
    for run in store.find(results, name):
        folders[run.path.parent].append(run)
    if age := options.seconds("--prune-logs", prune_logs):
        from fms_perf.nightly import retention

        deleted = sum(retention.prune_logs(folder, age) for folder in folders)
        print(f"Deleted {units.count(deleted, 'log')}.", file=sys.stderr)
    finished = {
        folder.name: [result for run in [r for r in runs if r.finished][-max(0, last) :] if (result := run.result())]
        for folder, runs in sorted(folders.items())
    }
    finished = {benchmark: own for benchmark, own in finished.items() if own}
    if not finished:
        print("No run has finished yet.", file=sys.stderr)
    sys.stdout.write(_drawn(finished, output))


def _drawn(finished: dict[str, list[Result]], output: str) -> str:
    from fms_perf import report
    from fms_perf.report import export, trend
    from fms_perf.report.blocks import Block, Heading
    from fms_perf.report.history import table

    if output == "html":
        from fms_perf.report import html, trend_charts

        return html.page("History", "", [item for entry in finished.items() for item in trend_charts.section(*entry)])
    if output in ("table", "markdown"):
        blocks: list[Block] = [block for name, own in finished.items() for block in (Heading(name), table(own))]
        return report.draw(blocks, output)
    runs = (
        (result, trend.records(name, result, steps))
        for name, own in finished.items()
        for result, steps in zip(own, trend.steps(own), strict=True)
    )
    if output == "json":
        return json.dumps([result.document() | {"trend": records} for result, records in runs]) + "\n"
    flat = (record | {"packages": trend.listed(record["packages"])} for _, records in runs for record in records)
    return export.write(trend.COLUMNS, (list(record.values()) for record in flat))
