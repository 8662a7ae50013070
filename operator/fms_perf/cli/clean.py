"""`fms-perf clean`."""

import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from fms_perf.cli.options import CURRENT_CLUSTER, DEFAULT_RESULTS, ClusterFlags, Results


def clean(
    *,
    name: str | None = None,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    dry_run: Literal["none", "client", "server"] = "none",
    results: Results = DEFAULT_RESULTS,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Delete the jobs, pods and ConfigMaps that fms-perf left in a namespace. Volumes and results stay.

    Parameters
    ----------
    name
        Only those of this Benchmark.
    everything
        Also jobs that are still followed, that a Benchmark resource owns, or that were applied by hand and
        not collected.
    dry_run
        Only list what would be deleted. With server, also check that it may be.
    """
    from fms_perf.backends.kube import leftovers
    from fms_perf.report.text import plain

    connected = cluster.connect()
    left = leftovers.find(connected, name, leftovers.Results(results))
    if not left:
        print(f"Nothing of fms-perf's is left in the namespace {plain(connected.namespace)}.", file=sys.stderr)
    for leftover in left:
        if leftover.needed and not everything:
            print(f"Kept {plain(leftover.name)}: {plain(leftover.needed)}. --all deletes it.", file=sys.stderr)
            continue
        for resource, item in leftover.objects:
            if dry_run != "client":
                leftovers.delete(connected, resource, item, dry_run=dry_run == "server")
            done = "deleted" if dry_run == "none" else "would be deleted"
            print(plain(f"{resource.kind.lower()}/{item['metadata']['name']} {done}"), flush=True)
