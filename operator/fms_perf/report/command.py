"""The command line that is stored with a result."""

import re
import shlex
from collections.abc import Sequence

_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+(?=@)|\bhf_[A-Za-z0-9]{20,}")
_SECRET_SETTING = re.compile(r"((?:token|secret|password|api_?key|access_key)(?:=|\s+))(?!-)\S+", re.IGNORECASE)


def reproducing(arguments: Sequence[str]) -> str:
    """Quoted for a shell, with whatever looks like a secret left out."""
    return shlex.join(["fms-perf", *(_SECRET_SETTING.sub(r"\1***", _CREDENTIALS.sub("***", a)) for a in arguments)])
