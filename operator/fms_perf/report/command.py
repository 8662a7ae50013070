"""The command line that is stored with a result."""

import shlex
from collections.abc import Sequence

from fms_perf.redaction import command_line


def reproducing(arguments: Sequence[str]) -> str:
    """Quoted for a shell, without secrets."""
    return shlex.join(["fms-perf", *command_line(arguments)])
