"""DCGM's samples of a trial's GPUs, from Prometheus."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from fms_perf.clients.prometheus import Prometheus
from fms_perf.errors import RunError
from fms_perf.judge.measuring import figures
from fms_perf.trial import GpuSeries, Trial

Quantity = Literal["utilisation", "memory", "power", "energy", "temperature", "clock", "throttle", "xid"]
Scrapes = dict[float, dict[str, float]]
"""One GPU's values, by time and metric."""

COLLECTION = 30.0
"""Seconds between the exporter's readings, by default. Prometheus scrapes more often, and stores the repeats."""
_UTILISATION = "DCGM_FI_DEV_GPU_UTIL"
_METRICS: dict[str, tuple[Quantity, float]] = {
    # The factor to base units. Of two metrics for a quantity, the first that has values is used.
    _UTILISATION: ("utilisation", 0.01),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": ("utilisation", 1),
    "DCGM_FI_DEV_FB_USED": ("memory", 2**20),
    "DCGM_FI_DEV_POWER_USAGE": ("power", 1),
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": ("energy", 0.001),
    "DCGM_FI_DEV_GPU_TEMP": ("temperature", 1),
    "DCGM_FI_DEV_SM_CLOCK": ("clock", 1e6),
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": ("throttle", 1),
    "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": ("throttle", 1),
    "DCGM_FI_DEV_XID_ERRORS": ("xid", 1),
}
_NAMES = f'__name__=~"{"|".join(_METRICS)}"'
OF_A_TENANT = "They belong to the exporter's namespace unless its ServiceMonitor has `honorLabels: true`."
_BLANKS = {first + offset for first in (2147483632, 140737488355328) for offset in range(4)}


def series(prometheus: Prometheus, trial: Trial) -> list[GpuSeries]:
    """The readings that were certainly taken during the measured steps. A short trial may have none."""
    place = trial.placement
    begin, end = figures.measured_period(trial) or (place.started, place.finished)
    if not place.pods or not place.namespace or end <= begin:
        return []
    namespace, pods = json.dumps(place.namespace), json.dumps("|".join(map(re.escape, place.pods)))
    # Where Prometheus has renamed the exporter's labels, plain `pod` names the exporter itself.
    for owner in (
        f"exported_namespace={namespace},exported_pod=~{pods}",
        f'namespace={namespace},pod=~{pods},exported_pod=""',
    ):
        # A range selector gives the stored samples with their times. A range query would make up one for each step.
        if entries := prometheus.query(f"{{{_NAMES},{owner}}}[{math.ceil(end - begin)}s]", at=end):
            try:
                gpus = _by_gpu(entries, begin, end)
            except KeyError, TypeError, ValueError:
                raise prometheus.failure("does not answer like Prometheus") from None
            return [one for gpu, scrapes in sorted(gpus.items()) for one in _series(gpu, scrapes)]
    if end - begin > 4 * COLLECTION:
        advice = f" {OF_A_TENANT}" * bool(prometheus.namespace)
        raise RunError(f"{prometheus.name} has no DCGM series labelled with the pod {place.pods[0]}.{advice}")
    return []


def exported_gpus(prometheus: Prometheus) -> int:
    """How many GPUs Prometheus has current DCGM series for."""
    return len(prometheus.query(f"count by (UUID) ({{{_NAMES}}})"))


def _by_gpu(entries: list[dict[str, Any]], begin: float, end: float) -> dict[str, Scrapes]:
    gpus: dict[str, Scrapes] = defaultdict(lambda: defaultdict(dict))
    for entry in entries:
        labels = entry["metric"]
        gpu = labels.get("UUID") or f"{labels.get('Hostname') or labels['hostname']}:{labels['gpu']}"
        if instance := labels.get("GPU_I_ID"):
            if labels["__name__"] == _UTILISATION:  # 0 under MIG, however busy the instance is
                continue
            gpu = f"{gpu}/{instance}"
        for time, text in entry["values"]:
            value = float(text)
            if begin <= time <= end and 0 <= value < 9e18 and value not in _BLANKS:
                gpus[gpu][time][labels["__name__"]] = value
    return gpus


def _fresh(scrapes: Scrapes) -> Iterator[float]:
    """The times at which a new reading shows. The first scrape is never one: it may repeat a reading from before."""

    def device(time: float) -> dict[str, float]:  # profiling metrics are renewed on a clock of their own
        return {name: value for name, value in scrapes[time].items() if "_DEV_" in name} or scrapes[time]

    times = sorted(scrapes)
    last = times[0]
    for before, time in itertools.pairwise(times):
        if device(time) != device(before) or time - last >= COLLECTION:
            last = time
            yield time


def _series(gpu: str, scrapes: Scrapes) -> Iterator[GpuSeries]:
    fresh, seen = list(_fresh(scrapes)), set()
    for name, (quantity, factor) in _METRICS.items():
        times = [time for time in fresh if name in scrapes[time]]
        if times and quantity not in seen:
            seen.add(quantity)
            values = [scrapes[time][name] * factor for time in times]
            yield GpuSeries(gpu=gpu, quantity=quantity, source="dcgm", times=times, values=values)
