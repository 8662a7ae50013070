"""The command line that is stored with a result."""

import shlex
from collections.abc import Sequence

from fms_perf.redaction import masked


def reproducing(arguments: Sequence[str]) -> str:
    """Quoted for a shell, without the secrets that have been remembered."""
    return shlex.join(["fms-perf", *map(masked, arguments)])
