"""The command line that is stored with a result."""

import shlex
from collections.abc import Sequence

from fms_perf.redaction import redacted


def reproducing(arguments: Sequence[str]) -> str:
    """Quoted for a shell, with whatever looks like a secret left out."""
    return shlex.join(["fms-perf", *map(redacted, arguments)])
