"""Results go to standard output."""

import sys
from collections.abc import Sequence

from fms_perf import report
from fms_perf.result.model import Result
from fms_perf.trial import Trial


def show(result: Result, output: str, trials: Sequence[Trial] = ()) -> int:
    """Prints the result and returns its exit code."""
    sys.stdout.write(report.render(result, output, trials))
    return result.exit_code
