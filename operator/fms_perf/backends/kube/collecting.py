"""Finds the jobs that were applied by hand, and reads them as trials."""

import hashlib
import logging
import re
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from fms_perf.backends import recording
from fms_perf.backends.kube import resources
from fms_perf.backends.kube.by_hand import TICKET, Ticket
from fms_perf.backends.kube.client import Cluster
from fms_perf.backends.kube.job import KubeJob, Shape, wait_to_end
from fms_perf.backends.kube.kinds import KINDS
from fms_perf.backends.kube.manifests import label_value
from fms_perf.backends.kube.resources import Object
from fms_perf.backends.kube.tracker import Tracker
from fms_perf.spec import files
from fms_perf.spec.benchmark import Benchmark
from fms_perf.trial import Trial

log = logging.getLogger(__name__)

_BY_HAND = f"{resources.OURS},{resources.JOB},!{resources.RUN}"


@dataclass(frozen=True)
class Batch:
    """Jobs that differ only in their variant and their place in one Benchmark."""

    benchmark: Benchmark
    jobs: list[tuple[Object, Ticket]]

    @property
    def run_id(self) -> str:
        """Collecting the same jobs again gives the same run."""
        jobs = [job["metadata"] for job, _ in self.jobs]
        latest = re.sub("[-:Z]", "", max(job["creationTimestamp"] for job in jobs)).replace("T", "-")
        digest = hashlib.sha256(" ".join(sorted(job["uid"] for job in jobs)).encode()).hexdigest()
        return f"{latest}-000000-{digest[:8]}"


def find(cluster: Cluster, name: str | None) -> list[Batch]:
    """Oldest first. Of variants that were rendered one at a time, the one applied first is the baseline."""
    selector = _BY_HAND + (f",{resources.BENCHMARK}={label_value(name)}" if name else "")
    configs = [config for config in cluster.list(resources.CONFIG_MAPS, selector) if TICKET in config.get("data", {})]
    configs.sort(
        key=lambda config: (config["metadata"]["creationTimestamp"], int(config["metadata"]["resourceVersion"]))
    )
    jobs: dict[str, dict[str, Object]] = {}
    settings: dict[str, list[tuple[Object, Ticket]]] = defaultdict(list)
    for config in configs:
        try:
            ticket = Ticket.model_validate_json(config["data"][TICKET])
        except ValidationError:
            log.warning("Skipping %s: its %s is damaged.", config["metadata"]["name"], TICKET)
            continue
        if ticket.backend not in jobs:
            listed = cluster.list(KINDS[ticket.backend].resource, selector)
            jobs[ticket.backend] = {job["metadata"]["name"]: job for job in listed}
        if job := jobs[ticket.backend].get(config["metadata"]["name"]):
            settings[ticket.setting].append((job, ticket))
    return [_batch(same_setting) for same_setting in settings.values()]


def _batch(jobs: list[tuple[Object, Ticket]]) -> Batch:
    latest = {ticket.slot.variant: ticket.variant for _, ticket in jobs}
    current = []
    for job, ticket in jobs:
        if ticket.variant[1] == latest[ticket.slot.variant][1]:
            current.append((job, ticket))
        else:
            log.warning("Skipping %s: %r has been applied anew, changed.", job["metadata"]["name"], ticket.slot.variant)
    variants = [variant for _, variant in sorted(latest.values(), key=lambda entry: entry[0])]
    document = jobs[0][1].benchmark
    return Batch(files.validate(document | {"spec": document["spec"] | {"variants": variants}}), current)


def read(cluster: Cluster, batch: Batch, folder: Path) -> list[Trial]:
    """Waits for the jobs to end, and writes their logs into the folder."""
    kind, options = KINDS[batch.benchmark.spec.backend_name], batch.benchmark.spec.cluster
    with closing(Tracker(cluster, _BY_HAND, kind.resource)) as tracker:
        jobs = [
            KubeJob(
                tracker,
                job,
                Shape(kind, ticket.nodes, ticket.gpus, autoscaled=options.autoscaled, holds=options.hold),
                folder,
            )
            for job, ticket in batch.jobs
        ]
        wait_to_end({job.name: job for job in jobs})
    return [
        recording.trial_of(job.name, ticket.slot, job, job.state(), image=ticket.image, step_limit=ticket.steps)
        for job, (_, ticket) in zip(jobs, batch.jobs, strict=True)
    ]


def delete(cluster: Cluster, batch: Batch) -> None:
    """Nothing owns what was applied by hand, so each object goes by name."""
    kind = KINDS[batch.benchmark.spec.backend_name]
    for job, ticket in batch.jobs:
        for resource in kind.resource, *kind.children(ticket.nodes):
            cluster.delete(resource, job["metadata"]["name"])
