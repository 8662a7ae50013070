"""Calls to uv."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from fms_perf.clients.releases import uv_environment
from fms_perf.errors import UsageError
from fms_perf.redaction import redacted

_LINES_SHOWN = 8
"""Of the start of an error, which names the package, and of its end, which gives the cause."""


class NotInstalled(UsageError):
    """The packages of a variant cannot be resolved or installed."""


class Refused(NotInstalled):
    """uv failed, and this is what it said."""


class Conflict(Refused):
    """The index answered, and no set of versions meets the requirements."""


def resolve(python: Path, *requirements: str, options: Sequence[str] = ()) -> str:
    return pip(python, "compile", "-", "--no-header", "--no-annotate", *options, stdin="\n".join(requirements))


def pip(python: Path, verb: str, *arguments: str, stdin: str = "") -> str:
    return run("pip", verb, "--python", str(python), *arguments, stdin=stdin)


def run(*arguments: str, stdin: str = "") -> str:
    command = [find_uv_bin(), "--color=never", *arguments]
    done = subprocess.run(command, input=stdin, env=uv_environment(), capture_output=True, text=True)
    if done.returncode:
        lines = redacted(done.stderr).splitlines()
        first = next((number for number, line in enumerate(lines) if re.match(r"\s*(error|\u00d7)", line)), 0)
        said = lines[first : first + _LINES_SHOWN] + lines[first + _LINES_SHOWN :][-_LINES_SHOWN:]
        raise (Conflict if "No solution found" in done.stderr else Refused)("\n".join(said))
    return done.stdout
