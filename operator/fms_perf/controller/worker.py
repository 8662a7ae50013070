"""One Benchmark, from its arrival to its verdict.

A worker keeps nothing that matters in memory. The run's id comes from the object, the trials from the store and the
jobs' names from both, so a worker that starts over finds the jobs of the one before it.
"""

import logging
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from fms_perf import redaction, store
from fms_perf.backends.kube import resources
from fms_perf.backends.kube.client import ApiError, Cluster, Unreachable
from fms_perf.backends.kube.resources import Object
from fms_perf.backends.sharing import SharingBackend
from fms_perf.controller import status
from fms_perf.controller.backend import GuardedBackend
from fms_perf.controller.guard import Guard
from fms_perf.engine import loop, waiting_line
from fms_perf.engine.gpu import GpuSource
from fms_perf.errors import FmsPerfError, UsageError
from fms_perf.nightly import baseline, summary, webhook
from fms_perf.report.text import plain
from fms_perf.result.model import Result
from fms_perf.spec import files
from fms_perf.spec.benchmark import Benchmark

log = logging.getLogger(__name__)
_RETRY_SECONDS = 10


@dataclass(frozen=True)
class Settings:
    """The operator's own. No Benchmark can change them."""

    results: Path
    guard: Guard
    trial_account: str | None = None
    gpu_source: GpuSource | None = None
    webhook_url: str | None = None


def run_id(metadata: Object) -> str:
    created = datetime.fromisoformat(metadata["creationTimestamp"])
    return f"{created:%Y%m%d-%H%M%S}-000000-{metadata['uid'].replace('-', '')[:12]}"


class Worker:
    def __init__(self, cluster: Cluster, settings: Settings, body: Object) -> None:
        self.uid: str = body["metadata"]["uid"]
        self._name: str = body["metadata"]["name"]
        self.run = store.Run(settings.results / self._name / run_id(body["metadata"]))
        self._cluster, self._settings, self._body = cluster, settings, body
        self._reporter = status.Reporter(cluster, body)
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def work(self) -> None:
        with redaction.separately():
            redaction.remember(self._body.get("spec"))
            self._work()

    def _work(self) -> None:
        while not self._cancelled.is_set():
            try:
                self._conclude()
                return
            except status.Gone:
                break
            except FmsPerfError as error:  # not even the status could be written
                log.warning("%s Trying again.", error)
                self._cancelled.wait(_RETRY_SECONDS)
        log.info("Deleted before it finished.")

    def _conclude(self) -> None:
        try:
            result = self.run.result() or self._measure(self._admit())
        except Unreachable:
            raise
        except UsageError as error:
            self._fail("Refused", str(error))
        except (FmsPerfError, OSError) as error:
            self._fail("CouldNotRun", str(error))
        except Exception as error:
            log.exception("Crashed.")
            self._fail("Crashed", f"fms-perf crashed with {type(error).__name__}; the operator's log has the rest.")
        else:
            sentence = summary.sentence(result)
            log.info("%s", sentence)
            if result.verdict == "regression":
                text = f"{self._cluster.namespace}/{self._name}: {sentence}"
                webhook.post_once(self._settings.webhook_url, self.run, text)
            self._reporter.finished(result, len(list(self.run.trial_folder.glob("*.json"))))

    def _admit(self) -> Benchmark:
        benchmark = files.validate({"metadata": {"name": self._name}, "spec": self._body.get("spec")})
        self._settings.guard.check(benchmark.spec)
        if baseline.stored(self.run.path.parent):
            raise UsageError(f"metadata.name: the nightly job keeps its history as {self._name}. Choose another name.")
        return benchmark

    def _measure(self, benchmark: Benchmark) -> Result:
        settings, owner = self._settings, status.owner_reference(self._body)
        guarded = GuardedBackend(self._cluster, settings.guard, settings.trial_account, run=self.run.id, owner=owner)
        backend = SharingBackend(guarded)
        with (
            waiting_line.wait_for_turn(settings.results, self.run.id, self._name, benchmark.spec, self._waiting),
            store.open_run(settings.results, benchmark, self.run.id) as run,
            closing(backend),
        ):
            log.info("Measuring into %s.", run.path)
            self._progress(loop.RunState(run.trials(), "preparing"))
            # No `config_of`: it would read a path, or ask a server, that the author chose.
            return loop.measure(
                benchmark,
                run,
                backend,
                progress=self._progress,
                gpu_source=settings.gpu_source,
                command="fms-perf run -f benchmark.json",
            )

    def _waiting(self, ahead: str) -> None:
        self._stop_if_cancelled()
        self._reporter.waiting(ahead)

    def _progress(self, progress: loop.RunState) -> None:
        self._stop_if_cancelled()
        if progress.message:
            self._reporter.running(len(progress.trials), progress.message)

    def _stop_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise status.Gone

    def _fail(self, reason: str, message: str) -> None:
        log.warning("%s: %s", reason, plain(message))
        if self.run.path.exists():  # an earlier operator may have left jobs that this one never got to adopt
            for kind in resources.JOB_RESOURCES.values():
                with suppress(ApiError):
                    for job in self._cluster.list(kind, f"{resources.RUN}={self.run.id}"):
                        self._cluster.delete(kind, job["metadata"]["name"])
        self._reporter.failed(reason, message)
