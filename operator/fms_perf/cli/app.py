"""The commands, and the mapping from failures to exit codes."""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from fms_perf.errors import FmsPerfError

COMMANDS = {
    "compare-images": "measure:compare_images",
    "run": "measure:run",
    "bisect": "bisect:bisect",
    "sweep": "sweep:sweep",
    "render": "render:render",
    "collect": "collect:collect",
    "parse": "parse:parse",
    "compare": "compare:compare",
    "report": "report:report",
    "history": "history:history",
    "nightly": "nightly:nightly",
    "accept": "nightly:accept",
    "dataset": "dataset:app",
    "doctor": "doctor:doctor",
    "clean": "clean:clean",
    "operator": "operator:operator",
    "completion": "completion:completion",
}
_CLUSTER_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")


def build() -> App:
    app = App(
        name="fms-perf",
        help="Is the new fine-tuning image slower or hungrier, is that real, and why?",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for position, (name, target) in enumerate(COMMANDS.items()):
        app.command(f"fms_perf.cli.{target}", name=name, sort_key=position)
    return app


def _as_kubectl_reads(arguments: Sequence[str]) -> list[str]:
    """Allows cluster flags before the verb, and a bare --dry-run."""
    rest = ["--dry-run=client" if argument == "--dry-run" else argument for argument in arguments]
    leading: list[str] = []
    while rest and rest[0].partition("=")[0] in _CLUSTER_FLAGS:
        count = 1 if "=" in rest[0] else 2
        leading, rest = leading + rest[:count], rest[count:]
    if rest[:1] == ["sweep"]:
        from fms_perf.cli.sweep import as_argparse_reads

        rest = as_argparse_reads(rest)
    return rest + leading


def execute(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit code."""
    try:
        return int(build()(_as_kubectl_reads(arguments), exit_on_error=False, print_error=False) or 0)
    except CycloptsError as error:
        return _fail(f"{error} See --help.", 2)
    except FmsPerfError as error:
        return _fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return _fail(str(error), 3)
    except Exception:  # Python would exit with 1, which means a regression
        traceback.print_exc()
        return 3


def _fail(message: str, code: int) -> int:
    from fms_perf.report.text import plain

    print("error:", "\n".join(map(plain, message.splitlines())), file=sys.stderr)
    return code


def main() -> None:
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    logging.getLogger("fms_perf").setLevel(logging.INFO)
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    sys.exit(execute(sys.argv[1:]))
