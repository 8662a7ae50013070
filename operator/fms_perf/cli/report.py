"""`report`: a stored run, in any format."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.errors import UsageError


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
        A benchmark's name, a run's id or a folder. By default the latest run.
    """
    from fms_perf import store
    from fms_perf.cli.output import show

    if from_cluster:
        from fms_perf.backends.kube.client import connect
        from fms_perf.controller.fetch import fetch

        run = str(fetch(connect(cluster.kubeconfig, cluster.context, cluster.namespace), from_cluster, results))
    runs = store.find(results, run)
    stored = next((each for each in reversed(runs) if each.finished), runs[-1])
    result = stored.result()
    if result and output == "html" and (page := Path(stored.path, "report.html")).exists():
        sys.stdout.write(page.read_text(encoding="utf-8"))
        return result.exit_code
    trials = stored.trials() if not result or output == "html" else []
    if not result:
        from fms_perf.engine import finishing
        from fms_perf.plan import for_spec

        if not (benchmark := stored.benchmark()):
            raise UsageError(f"{stored.path} has neither a result nor a Benchmark that can be read.")
        print(f"{stored.path} has no result. This is what its {len(trials)} trials show.", file=sys.stderr)
        result = finishing.described(benchmark, for_spec(benchmark.spec).result(trials), trials)
    return show(result, output, trials)
