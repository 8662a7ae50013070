"""Where a Benchmark's trials will run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fms_perf.backends.base import Backend
from fms_perf.backends.sharing import SharingBackend
from fms_perf.spec.benchmark import Benchmark
from fms_perf.trial import GpuSeries, Trial

if TYPE_CHECKING:
    from fms_perf.backends.kube.client import Cluster


@dataclass(frozen=True)
class Site:
    backend_for: Callable[[str], Backend]
    """Takes the run's id."""
    setting: list[str]
    """What must be the same for an interrupted run to go on."""
    gpu_source: Callable[[Trial], list[GpuSeries]] | None = None
    """Where DCGM metrics come from."""


def site_for(benchmark: Benchmark, connect: Callable[[], Cluster], prometheus_url: str | None) -> Site:
    """Loads only the backend that is needed."""
    spec = benchmark.spec
    if spec.backend_name == "local":
        from fms_perf.backends import local

        return Site(lambda _: SharingBackend(local.LocalBackend()), local.setting(spec))
    from fms_perf.backends.kube import backend, monitoring

    cluster = connect()
    images = dict.fromkeys(spec.image_of(variant) or "" for variant in spec.certain_variants)
    pinned = {image: backend.pin(image) for image in images}
    return Site(
        lambda run: SharingBackend(
            backend.KubeBackend(cluster, benchmark=benchmark.metadata.name, run=run, pinned=pinned)
        ),
        [cluster.host, cluster.namespace, *pinned.values()],
        monitoring.source(cluster, prometheus_url),
    )
