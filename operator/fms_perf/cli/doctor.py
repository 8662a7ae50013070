"""`fms-perf doctor`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from fms_perf.cli.options import CURRENT_CLUSTER, NO_FLAGS, BenchmarkFlags, ClusterFlags, File
from fms_perf.errors import RunError, UsageError


def doctor(
    *images: str,
    filename: File | None = None,
    output: Annotated[Literal["table", "json"], Parameter(name=["--output", "-o"])] = "table",
    flags: BenchmarkFlags = NO_FLAGS,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Check permissions, CRDs, GPU nodes, quota, the registry and Prometheus, and say how to mend each.

    It takes the arguments of compare-images or run, and creates nothing. The exit code is 3 if a check failed.

    Parameters
    ----------
    images
        Tags or image references to look up. With none, the repository is checked.
    output
        The format on standard output.
    """
    import dataclasses
    import json

    from fms_perf.backends.kube import client
    from fms_perf.backends.kube.checks import Checkup
    from fms_perf.report.text import plain

    if images and filename:
        raise UsageError("Name either images or a Benchmark file (-f), not both.")
    spec = (flags.from_file(filename) if filename else flags.comparing(list(images or ["latest"]))).spec
    if spec.backend_name == "local":
        raise UsageError("doctor checks a cluster, and the local backend needs none. Name images, or nothing.")
    named = [spec.image_of(variant) or "" for variant in spec.variants] if images or filename else []
    connected = client.connect(cluster.kubeconfig, cluster.context, cluster.namespace)
    checks = []
    for check in Checkup(connected, spec, list(dict.fromkeys(named)), cluster.prometheus_url).run():
        checks.append(check)
        if output == "table":
            print(f"{check.status:<9}{check.name:<13}{plain(check.message)}", flush=True)
            if check.next_step:
                print(" " * 22 + plain(check.next_step))
    if output == "json":
        print(json.dumps({"checks": list(map(dataclasses.asdict, checks))}, indent=2))
    return RunError.exit_code if any(check.status == "failed" for check in checks) else 0
