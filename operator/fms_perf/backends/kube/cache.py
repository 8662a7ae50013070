"""Fills the cache volume before any GPU is held."""

import logging
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from fms_perf import logs
from fms_perf.backends.base import Job
from fms_perf.backends.kube import pods
from fms_perf.backends.kube.job import wait_to_end
from fms_perf.errors import RunError
from fms_perf.plan.launch import Launch
from fms_perf.report.text import plain
from fms_perf.spec import matrix
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.workload import Workload
from fms_perf.trial import Slot, Stage

log = logging.getLogger(__name__)

_ATTEMPTS = 3
_EXACT = re.compile(r"[^=<>@]+==[^*,]+")


def fetches(spec: Spec) -> list[Launch]:
    """One launch for each different model and dataset that the spec trains on, and for each overlay that is kept."""
    launches: dict[object, Launch] = {}
    for cell in matrix.expand(spec):
        for _, member in cell.spec.members() if cell.runs and cell.spec.cluster.cache_claim else ():
            workload = cell.spec.workload.model_copy(update={"model": member.model or cell.spec.workload.model})
            on_hub = workload.model and not workload.model.startswith(("/", "."))
            if on_hub or re.match("alpaca$|https?://", workload.dataset.source):
                slot = Slot(variant="", stage=Stage.FETCH, job=len(launches))
                bare = cell.spec.variants[0].model_copy(update={"packages": ()})
                launch = Launch(slot, cell.spec.model_copy(update={"workload": workload}), bare, None)
                key = cell.spec.cluster.cache_claim, workload.model, workload.random_weights, workload.dataset.source
                launches.setdefault(key, launch)
        for variant in cell.spec.certain_variants if cell.runs and cell.spec.cluster.cache_claim else ():
            if variant.packages and all(map(_EXACT.fullmatch, variant.packages)):
                slot = Slot(variant="", stage=Stage.FETCH, job=len(launches))
                alone = pods.trainer_alone(cell.spec.pod_template)
                own = cell.spec.model_copy(
                    update={"workload": Workload(env=cell.spec.workload.env), "pod_template": alone}
                )
                overlay = cell.spec.cluster.cache_claim, cell.spec.image_of(variant), variant.packages
                launches.setdefault(overlay, Launch(slot, own, variant, None))
    return list(launches.values())


def fill(start: Callable[[Path], Job], launch: Launch) -> None:
    """Runs a fetch job to its end, again if it is evicted. An overlay that fails is left to its trial to report."""
    what = ", ".join(launch.variant.packages) or " and ".join(filter(None, [launch.workload.model, "the dataset"]))
    log.info("Fetching %s into %s.", plain(what), launch.spec.cluster.cache_claim)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(_ATTEMPTS):
            job = start(Path(folder))
            try:
                wait_to_end({"fetch": job})
                state = job.state()
            finally:
                job.remove()
            if state.outcome != "evicted":
                break
        if (state.outcome or state.exit_code) and not launch.variant.packages:
            read = logs.read(job.logs, exit_code=state.exit_code, outcome=state.outcome, message=state.message)
            cause = " ".join(filter(None, [read.evidence, read.advice]))
            raise RunError(f"Cannot fetch {what} into {launch.spec.cluster.cache_claim}: {cause}")
