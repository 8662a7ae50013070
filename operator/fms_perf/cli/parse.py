"""`parse`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from fms_perf.errors import UsageError


def parse(
    *files: Annotated[str, Parameter(allow_leading_hyphen=True)],
    output: Annotated[
        Literal["table", "json", "markdown", "csv"],
        Parameter(name=["--output", "-o"], help="The format of the result."),
    ] = "table",
) -> int:
    """Read training logs: how each run ended and why, its figures and its packages.

    Exits with 0 if every file could be read, whatever its run's outcome, and with 2 if not.

    Parameters
    ----------
    files
        Logs, plain or gzipped; - is standard input.
    """
    from fms_perf import logs
    from fms_perf.report import logs as report

    if not files:
        raise UsageError("Name a log to read, or - for standard input.")
    if unknown := [name for name in files if name.startswith("-") and name != "-" and not Path(name).exists()]:
        raise UsageError(f"Unknown option {unknown[0]}. See --help.")
    sys.stdout.write(report.render([(name, logs.read_file(Path(name))[-1]) for name in files], output))
    return 0
