"""`history`: the trend of each benchmark."""

import json
import sys
from collections import defaultdict
from typing import Annotated, Literal

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.errors import UsageError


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
    from fms_perf import report, store, units
    from fms_perf.report import export, html
    from fms_perf.report.blocks import Block, Heading
    from fms_perf.report.history import table

    folders = defaultdict(list)
    for run in store.find(results, name):
        folders[run.path.parent].append(run)
    if prune_logs:
        from fms_perf.nightly import retention
        from fms_perf.spec.fields import seconds

        try:
            age = seconds(prune_logs)
        except ValueError as error:
            raise UsageError(f"--prune-logs: {error}.") from None
        deleted = sum(retention.prune_logs(folder, age) for folder in folders)
        print(f"Deleted {units.count(deleted, 'log')}.", file=sys.stderr)
    finished = {
        folder.name: [result for run in [r for r in runs if r.finished][-max(0, last) :] if (result := run.result())]
        for folder, runs in sorted(folders.items())
    }
    finished = {benchmark: found for benchmark, found in finished.items() if found}
    if not finished:
        print("No run has finished yet.", file=sys.stderr)
    if output == "json":
        print(json.dumps([result.document() for found in finished.values() for result in found]))
    elif output == "csv":
        tables = {benchmark: table(found) for benchmark, found in finished.items()}
        rows = [(benchmark, *row) for benchmark, own in tables.items() for row in own.rows]
        sys.stdout.write(export.write(("Benchmark", *table([]).header), rows))
    elif output == "html":
        print(html.page("History", "", [item for key, found in finished.items() for item in html.trend(key, found)]))
    else:
        blocks: list[Block] = [block for key, found in finished.items() for block in (Heading(key), table(found))]
        sys.stdout.write(report.draw(blocks, output))
