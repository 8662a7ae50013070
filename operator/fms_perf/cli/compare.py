"""`compare`."""

import gc
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.errors import UsageError

Side = Annotated[str, Parameter(allow_leading_hyphen=True)]


def compare(
    before: Side,
    after: Side,
    /,
    *,
    key: list[str] | None = None,
    threshold: str | None = None,
    requirements: tuple[Path, Path] | None = None,
    results: options.Results = options.DEFAULT_RESULTS,
    output: options.Output = "table",
) -> int:
    """Compare what was already measured: logs, folders of logs, tables or stored runs.

    Exits with 0 for no regression, 1 for a regression, 2 for bad input, 3 if the baseline failed, 4 if inconclusive.

    Parameters
    ----------
    before
        A log, a folder with a log for each run, a CSV, TSV or Markdown table, a stored run (RUN or RUN:VARIANT, by
        folder or id), or - for standard input.
    after
        What to compare with it.
    key
        For tables: the columns that identify a row, separated by commas. By default they are inferred.
    threshold
        The change that matters. By default 10% for tables and single runs, else 5%.
    requirements
        The `pip freeze` output of each side, for the package diff.
    """
    from fms_perf.cli import compared
    from fms_perf.cli.output import show
    from fms_perf.report.command import reproducing
    from fms_perf.spec.benchmark import DecisionRule

    if before == after == "-":
        raise UsageError("Only one side can be standard input.")
    try:
        rule = DecisionRule.model_validate({} if threshold is None else {"threshold": threshold})
    except ValueError:
        raise UsageError(f"--threshold {threshold}: write a share between 0 and 100%, as 5% or 0.05.") from None
    columns = [name.strip() for names in key or () for name in names.split(",") if name.strip()]
    gc.disable()  # large tables make millions of small objects, none of them garbage
    try:
        said = {"command": reproducing(sys.argv[1:])}
        return show(
            compared.compare(before, after, results, rule, columns, requirements).model_copy(update=said), output
        )
    finally:
        gc.enable()
