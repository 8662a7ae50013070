"""What a Benchmark will cost, before it runs."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fms_perf import store
from fms_perf.errors import UsageError
from fms_perf.judge.paired.precedents import workload_of
from fms_perf.judge.rules import sequential
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.matrix import Cell, expand

ASSUMED_SECONDS = 120
"""For a workload that has never run: start-up and a few dozen steps of a model of some billion parameters."""
_RUNS_SEARCHED = 100


@dataclass(frozen=True)
class Estimate:
    trials: tuple[int, int]
    """The fewest and the most, if none fails."""
    device_seconds: tuple[float, float]
    earlier_seconds: float | None
    """How long a trial took in earlier runs, on average over the cells that have some."""
    unknown_cells: int
    """Those for which a trial's length is assumed."""


def of(cells: Sequence[Cell], results: Path | None = None) -> Estimate:
    earlier = _earlier_seconds(cells, results) if results else {}
    counts = [_trials(cell.spec) for cell in cells]
    costs = [
        earlier.get(cell.index, ASSUMED_SECONDS) * max(1, cell.spec.workload.gpus * cell.spec.workload.nodes)
        for cell in cells
    ]
    fewest, most = zip(*counts, strict=True)
    least_held, most_held = (sum(n * cost for n, cost in zip(end, costs, strict=True)) for end in (fewest, most))
    return Estimate(
        trials=(sum(fewest), sum(most)),
        device_seconds=(least_held, most_held),
        earlier_seconds=statistics.fmean(earlier.values()) if earlier else None,
        unknown_cells=len(cells) - len(earlier),
    )


def _trials(spec: Spec) -> tuple[int, int]:
    variants, most = len(spec.variants), spec.decision.max_runs
    if spec.sweep:
        fewest, most = spec.sweep.repeats or min(2, most), spec.sweep.repeats or most
        return variants * fewest, variants * most
    if variants == 1 and not spec.is_concurrent:
        return 1, 1
    jobs = sum(member.count + 1 for _, member in spec.members()) if spec.is_concurrent else 1
    return variants * jobs * min(sequential.MIN_PAIRS, most), variants * jobs * most


def _earlier_seconds(cells: Sequence[Cell], results: Path) -> dict[int, float]:
    """By cell, the mean length of a trial in the latest run that had its workload, whatever its name and variants."""
    seconds: dict[int, float] = {}
    if not (runs := store.runs(results)[-_RUNS_SEARCHED:]):
        return seconds
    wanted = defaultdict(list)
    for cell in cells:
        wanted[workload_of(cell.spec)].append(cell.index)
    for run in reversed(runs):
        if wanted and (benchmark := run.benchmark()):
            with suppress(UsageError):  # a matrix that this version would refuse
                same = {cell.index: key for cell in expand(benchmark.spec) if (key := workload_of(cell.spec)) in wanted}
                lengths = defaultdict(list)
                for trial in run.trials() if same else ():
                    if trial.outcome == "ok" and trial.slot.cell in same and not trial.slot.is_profile:
                        lengths[same[trial.slot.cell]].append(trial.own_seconds)
                for key, own in lengths.items():
                    seconds |= dict.fromkeys(wanted.pop(key), statistics.fmean(own))
    return seconds
