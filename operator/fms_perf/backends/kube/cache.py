"""Fills the cache volume before any GPU is held."""

import logging
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from fms_perf import logs
from fms_perf.backends.base import Job
from fms_perf.backends.kube.job import wait_to_end
from fms_perf.errors import RunError
from fms_perf.plan.launch import Launch
from fms_perf.report.text import plain
from fms_perf.spec import matrix
from fms_perf.spec.benchmark import Spec
from fms_perf.trial import Slot, Stage

log = logging.getLogger(__name__)

_ATTEMPTS = 3


def fetches(spec: Spec) -> list[Launch]:
    """One launch for each different model and dataset that the spec trains on."""
    launches: dict[object, Launch] = {}
    for cell in matrix.expand(spec):
        for _, member in cell.spec.members() if cell.runs and cell.spec.cluster.cache_claim else ():
            workload = cell.spec.workload.model_copy(update={"model": member.model or cell.spec.workload.model})
            on_hub = workload.model and not workload.model.startswith(("/", "."))
            if on_hub or re.match("alpaca$|https?://", workload.dataset.source):
                slot = Slot(variant="", stage=Stage.FETCH, job=len(launches))
                launch = Launch(slot, cell.spec.model_copy(update={"workload": workload}), cell.spec.variants[0], None)
                key = cell.spec.cluster.cache_claim, workload.model, workload.random_weights, workload.dataset.source
                launches.setdefault(key, launch)
    return list(launches.values())


def fill(start: Callable[[Path], Job], launch: Launch) -> None:
    """Runs a fetch job to its end, again if it is evicted."""
    what = " and ".join(filter(None, [launch.workload.model, "the dataset"]))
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
        if state.outcome or state.exit_code:
            read = logs.read(job.logs, exit_code=state.exit_code, outcome=state.outcome, message=state.message)
            cause = " ".join(filter(None, [read.evidence, read.advice]))
            raise RunError(f"Cannot fetch {what} into {launch.spec.cluster.cache_claim}: {cause}")
