"""The commands, and the mapping from failures to exit codes."""

import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from fms_perf import redaction
from fms_perf.cli import stderr
from fms_perf.errors import FmsPerfError

# With their summaries, so that listing them loads none.
COMMANDS = {
    "compare-images": ("measure:compare_images", "Run images or packages until there is a verdict."),
    "run": ("measure:run", "Run a Benchmark: variants, matrix, concurrency."),
    "bisect": ("bisect:bisect", "Find the first bad image or release, and the package."),
    "sweep": ("sweep:sweep", "Find the fastest Trainer settings."),
    "render": ("render:render", "Print manifests for `oc apply -f -`."),
    "collect": ("collect:collect", "Record jobs that were applied by hand."),
    "gate": ("gate:gate", "Compare two images in CI, and comment on the pull request."),
    "parse": ("parse:parse", "Read training logs."),
    "compare": ("compare:compare", "Compare logs, tables or stored runs."),
    "report": ("report:report", "Show a stored run, in any format."),
    "history": ("history:history", "List stored runs with their verdicts and digests."),
    "nightly": ("nightly:nightly", "Compare a moving tag with the accepted baseline."),
    "accept": ("nightly:accept", "Accept a known change as the nightly baseline."),
    "dataset": ("dataset:app", "Show rows, token lengths and an iteration's samples."),
    "doctor": ("doctor:doctor", "Check that a cluster is ready."),
    "clean": ("clean:clean", "Remove leftover jobs from a cluster."),
    "operator": ("operator:operator", "Run Benchmark resources in a cluster."),
    "completion": ("completion:completion", "Print a shell completion script."),
}
_CLUSTER_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")


def build(arguments: Sequence[str] = ()) -> App:
    app = App(
        name="fms-perf",
        help="Is the new fine-tuning image slower or hungrier, is that real, and why?",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for position, (name, (target, summary)) in enumerate(COMMANDS.items()):
        # The command that was asked for shows its whole docstring.
        app.command(f"fms_perf.cli.{target}", name=name, help=None if name in arguments else summary, sort_key=position)
    return app


def normalised(arguments: Sequence[str]) -> list[str]:
    """Allows cluster flags before the verb and a bare --dry-run, as kubectl does, and `sweep` its own syntax."""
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
        redaction.remember_invocation(arguments, os.environ)
        code = int(build(arguments)(normalised(arguments), exit_on_error=False, print_error=False) or 0)
        sys.stdout.flush()  # here, where a full disk is an error like any other
        return code
    except CycloptsError as error:
        return _fail(f"{error} See --help.", 2)
    except FmsPerfError as error:
        return _fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        stderr.discard(sys.stdout)
        return 128 + signal.SIGPIPE
    except OSError as error:
        stderr.SafeStream(sys.stdout).flush()
        return _fail(str(error), 3)
    except Exception:  # Python would exit with 1, which means a regression
        traceback.print_exc()
        return 3


def _fail(message: str, code: int) -> int:
    from fms_perf.report.text import plain

    print("error:", "\n".join(map(plain, redaction.masked(message).splitlines())), file=sys.stderr)
    return code


def main() -> None:
    sys.stderr = stderr.SafeStream(sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    logging.getLogger("fms_perf").setLevel(logging.INFO)
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    sys.exit(execute(sys.argv[1:]))
