"""Fetches the GPU metrics of finished trials in the background, so that the next trial need not wait for them."""

import queue
import threading
from collections.abc import Callable
from typing import Self

from fms_perf.errors import FmsPerfError
from fms_perf.result.changes import Finding
from fms_perf.store import Run
from fms_perf.trial import GpuSeries, Trial

GpuSource = Callable[[Trial], list[GpuSeries]]

_FAILURES_BEFORE_GIVING_UP = 2


class GpuFetcher:
    def __init__(self, source: GpuSource | None, run: Run) -> None:
        self._source, self._run = source, run
        self._queue: queue.Queue[Trial | None] = queue.Queue()
        self._arrived: dict[str, list[GpuSeries]] = {}
        self._news = False
        self._failures: list[str] = []

    def __enter__(self) -> Self:
        # A daemon, so that Ctrl-C does not wait for a slow Prometheus.
        threading.Thread(target=self._work, name="gpu-metrics", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.put(None)

    def fetch(self, trial: Trial) -> None:
        if self._source and trial.placement.gpus and trial.outcome == "ok":
            self._queue.put(trial)

    def wait(self) -> bool:
        """Until all have been fetched. Says whether any have arrived since the last wait."""
        self._queue.join()
        arrived, self._news = self._news, False
        return arrived

    def merge_into(self, trials: list[Trial]) -> None:
        """Adds the metrics that have arrived to their trials."""
        for index, trial in enumerate(trials):
            if series := self._arrived.pop(trial.name, None):
                trials[index] = trial.model_copy(update={"gpu": trial.gpu + series})

    def findings(self) -> list[Finding]:
        step = "The verdict does not depend on them. `fms-perf doctor` checks the way to Prometheus."
        return [
            Finding(kind="no-gpu-metrics", message=f"DCGM metrics are missing: {failure}", next_step=step)
            for failure in self._failures[-1:]
        ]

    def _work(self) -> None:
        in_a_row = 0
        while (trial := self._queue.get()) and self._source:
            try:
                if in_a_row < _FAILURES_BEFORE_GIVING_UP:
                    if series := self._source(trial):
                        self._run.add_gpu_metrics(trial, series)
                        self._arrived[trial.name] = series
                        self._news = True
                    in_a_row = 0
            except Exception as error:  # whatever goes wrong here may cost the GPU figures, and nothing else
                self._failures.append(str(error) if isinstance(error, FmsPerfError) else type(error).__name__)
                in_a_row += 1
            finally:
                self._queue.task_done()
