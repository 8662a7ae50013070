"""Verdicts and changes for Prometheus, read from the store so that they include the nightly job's."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from prometheus_client.core import GaugeMetricFamily

from fms_perf import store, units
from fms_perf.nightly import baseline
from fms_perf.nightly.night import last_night
from fms_perf.result import order
from fms_perf.result.changes import Verdict
from fms_perf.result.model import Result

_MOST_COMPARISONS = 100
"""Of one Benchmark, the worst first: a matrix can have thousands, and each is a dozen series."""


@dataclass(frozen=True, eq=False)
class Collector:
    results: Path
    applied: Callable[[], Iterable[store.Run]]
    """The runs of the Benchmarks that exist. Deleting one ends its series, and so its alert."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        run = ["benchmark", "source"]
        verdict = GaugeMetricFamily("fms_perf_verdict", "1 for the verdict that stands.", labels=[*run, "verdict"])
        finished = GaugeMetricFamily("fms_perf_finished_timestamp_seconds", "When it was reached.", labels=run)
        cost = GaugeMetricFamily("fms_perf_device_seconds", "The device time that it took.", labels=run)
        change = GaugeMetricFamily(
            "fms_perf_change_ratio",
            "candidate / baseline - 1.",
            labels=[*run, "baseline", "candidate", "cell", "metric"],
        )
        for source, stored in [*(("operator", each) for each in self.applied()), *self._nights()]:
            result = _result(stored) if stored.finished else None
            if result is None or result.could_not_run:
                continue
            labels = [stored.path.parent.name, source]
            for word in get_args(Verdict):
                verdict.add_metric([*labels, word], result.verdict == word)
            finished.add_metric(labels, result.finished or 0)
            cost.add_metric(labels, result.device_seconds)
            changes = {
                (comparison.baseline, comparison.candidate, units.cell(comparison.cell), name): metric.change
                for comparison in order.worst_first(result.comparisons)[:_MOST_COMPARISONS]
                for name, metric in comparison.metrics.items()
            }
            for which, value in changes.items():
                change.add_metric([*labels, *which], value)
        yield from (verdict, change, finished, cost)

    def _nights(self) -> Iterator[tuple[str, store.Run]]:
        for path in self.results.glob("*/night.json"):
            night, accepted = last_night(path.parent), baseline.stored(path.parent)
            # Accepting a change ends its alert at once.
            if night and accepted and night.baseline == accepted.image.reference:
                yield "nightly", store.Run(path.parent / night.run)


_result: Callable[[store.Run], Result | None] = functools.lru_cache(maxsize=512)(store.Run.result)
