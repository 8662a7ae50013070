"""`fms-perf collect`."""

from fms_perf.cli.options import CURRENT_CLUSTER, DEFAULT_RESULTS, ClusterFlags, Output, Results
from fms_perf.errors import UsageError


def collect(
    *,
    name: str | None = None,
    delete: bool = False,
    results: Results = DEFAULT_RESULTS,
    output: Output = "table",
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Record the jobs that were rendered and applied by hand, once they have ended, and compare them.

    Parameters
    ----------
    name
        Only the jobs of this Benchmark.
    delete
        Delete the jobs once they are stored.
    """
    import shlex
    import sys

    from fms_perf.backends.kube import collecting, monitoring
    from fms_perf.cli.output import show
    from fms_perf.engine.collect import combined, record
    from fms_perf.report.command import reproducing

    connected = cluster.connect()
    batches = collecting.find(connected, name)
    if not batches:
        raise UsageError(
            f"The namespace {connected.namespace} has no rendered jobs{f' of {name}' if name else ''}. "
            "Apply some with `fms-perf render IMAGE | oc apply -f -`, or choose the namespace with -n."
        )
    source = monitoring.source(connected, cluster.prometheus_url)
    parts = []
    for batch in batches:
        result, run = record(connected, batch, results, source, reproducing(sys.argv[1:]))
        parts.append(result)
        print(f"Report: {shlex.quote(str(run.path / 'report.html'))}", file=sys.stderr)
        if delete:
            collecting.delete(connected, batch)
    return show(combined(parts), output, run.trials() if output == "html" else ())
