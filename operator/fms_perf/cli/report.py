"""`report`: a stored run, in any format."""

import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from fms_perf import units
from fms_perf.cli import options
from fms_perf.errors import UsageError

if TYPE_CHECKING:
    from fms_perf.result.model import Result
    from fms_perf.store import Run

_RECENT = 20


def report(
    run: str | None = None,
    /,
    *,
    from_cluster: Annotated[str | None, Parameter(help="Fetch the results of this finished Benchmark first.")] = None,
    cluster: options.ClusterFlags = options.CURRENT_CLUSTER,
    results: options.Results = options.DEFAULT_RESULTS,
    output: options.Output = "table",
) -> int:
    """Show a stored run again, in any format. Exits as the run did.

    Parameters
    ----------
    run
        A benchmark's name, a run's id or a folder. By default the latest run, finished or not.
    """
    from fms_perf import store
    from fms_perf.cli.output import show

    if from_cluster:
        from fms_perf.controller.fetch import fetch

        run = str(fetch(cluster.connect(), from_cluster, results))
    stored = _latest(runs := store.find(results, run))
    result = stored.result()
    # A command that was refused stores no run, so the latest may not be the one that the reader expects.
    if not (result and run and (run == stored.id or (len(runs) == 1 and Path(run).is_dir()))):
        print(f"Showing {stored.path}, {_state(stored, result)}.", file=sys.stderr)
    if result and output == "html" and (page := Path(stored.path, "report.html")).exists():
        sys.stdout.write(page.read_text(encoding="utf-8"))
        return result.exit_code
    trials = stored.trials() if not result or output == "html" else []
    if not result:
        from fms_perf.engine import finishing

        if not (benchmark := stored.benchmark()):
            raise UsageError(f"{stored.path} has neither a result nor a Benchmark that can be read.")
        result = finishing.so_far(stored, benchmark, trials)
    return show(result, output, trials)


def _latest(runs: list[Run]) -> Run:
    """The one that began or ended last. An id tells when a run began, but it may have been resumed since."""
    from fms_perf import store
    from fms_perf.engine.finishing import INTERRUPTED
    from fms_perf.result.model import Result

    def last_active(run: Run) -> str:
        ending = run.result() or store.read(run.path / INTERRUPTED, Result)
        ended = datetime.fromtimestamp((ending and ending.finished) or 0, UTC)
        return max(run.id, f"{ended:%Y%m%d-%H%M%S-%f}")

    return max(reversed(runs[-_RECENT:]), key=last_active)


def _state(run: Run, result: Result | None) -> str:
    if not result:
        return "which has no result: " + ("it is still running" if run.in_use else "it was stopped before its end")
    return f"which ended {units.duration(time.time() - result.finished)} ago" if result.finished else "which has ended"
