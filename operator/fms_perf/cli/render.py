"""`fms-perf render`."""

import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from fms_perf.cli.options import CURRENT_CLUSTER, NO_FLAGS, BenchmarkFlags, ClusterFlags, File
from fms_perf.errors import UsageError

_MOST_JOBS = 2000


def render(
    *images: str,
    filename: File | None = None,
    form: Annotated[Literal["jobs", "benchmark"], Parameter(name="--as")] = "jobs",
    runs: int = 1,
    flags: BenchmarkFlags = NO_FLAGS,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Print manifests for `oc apply -f -`. Needs no cluster and no network, except for --from KIND/NAME.

    The jobs train to the end, or for decision.steps. `fms-perf collect` records them. -n writes a namespace into them.

    Parameters
    ----------
    images
        Tags or image references, each with any packages to lay over it. The first is the baseline. With -f, they
        replace the variants of the file.
    form
        A ConfigMap and a job for each image and cell, or the Benchmark resource for the operator.
    runs
        Jobs for each image and cell. An interval needs several.
    """
    import itertools

    from fms_perf.backends.kube import by_hand, text
    from fms_perf.cli import preview
    from fms_perf.clients import hub
    from fms_perf.spec import matrix

    if not (images or filename or flags.from_job):
        raise UsageError("Name either images or a Benchmark file (-f), as in `fms-perf render v2.8.2`.")
    if runs < 1:
        raise UsageError(f"--runs {runs}: it must be at least 1.")
    benchmark = flags.named(list(images), filename, cluster, offline=True)
    namespace = cluster.namespace or benchmark.metadata.namespace
    spec = benchmark.spec
    if spec.backend_name == "local":
        raise UsageError("A manifest needs an image and a cluster backend, as in `render IMAGE+transformers==4.40.2`.")
    if (spec.bisect or spec.sweep) and form == "jobs":
        raise UsageError(
            "A sweep or a bisection chooses its jobs as it goes. Use `run -f`, or `render --as benchmark`."
        )
    preview.show(benchmark, hub.folder_config)
    if form == "benchmark":
        objects = [benchmark.document()]
    else:
        launches = list(
            itertools.islice(by_hand.launches(matrix.expand(spec, hub.folder_config), runs), _MOST_JOBS + 1)
        )
        if len(launches) > _MOST_JOBS:
            raise UsageError(f"That is over {_MOST_JOBS} jobs at once. Use `fms-perf run`, or `render --as benchmark`.")
        objects = [item for launch in launches for item in by_hand.render(benchmark, launch)]
        # Trainer's webhook needs a moment to learn of a runtime.
        objects.sort(key=lambda item: item["kind"] != "TrainingRuntime")
    for item in objects if namespace else ():
        item["metadata"]["namespace"] = namespace
    sys.stdout.buffer.write(text.to_yaml(objects).encode())
