"""Throughput over GPU counts, and the count at which a regression appears."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from fms_perf import units
from fms_perf.judge.measuring import figures
from fms_perf.result.changes import Finding
from fms_perf.result.model import Comparison, Scaling
from fms_perf.spec.matrix import Cell
from fms_perf.trial import Trial

_SIZES = ("gpus", "nodes")


def _apart_from_size(key: Mapping[str, Any]) -> dict[str, Any]:
    return {path: value for path, value in key.items() if path.rpartition(".")[2] not in _SIZES}


def efficiencies(cells: Sequence[Cell], trials: Sequence[Trial]) -> list[Scaling]:
    """For each variant, over the cells that differ only in GPUs or nodes."""
    sized = {cell.index: cell for cell in cells if _apart_from_size(cell.key) != cell.key}
    rates: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    keys = {}
    for trial in trials:
        cell = sized.get(trial.slot.cell)
        if cell and trial.outcome == "ok" and (own := figures.of(trial)).step_time:
            gpus = max(1, cell.spec.workload.gpus) * cell.spec.workload.nodes
            rest = _apart_from_size(cell.key)
            keys[units.cell(rest)] = rest
            rates[trial.slot.variant, units.cell(rest)][gpus].append((own.tokens or gpus) / own.step_time)
    return [
        Scaling(
            variant=variant,
            cell=keys[rest],
            gpus=gpus,
            throughput=geometric_mean(runs),
            efficiency=geometric_mean(runs) / gpus / (geometric_mean(counts[min(counts)]) / min(counts)),
        )
        for (variant, rest), counts in rates.items()
        if len(counts) > 1
        for gpus, runs in sorted(counts.items())
    ]


def findings(comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[tuple[int, Comparison]]] = defaultdict(list)
    for comparison in comparisons:
        rest = _apart_from_size(comparison.cell)
        sizes = {path.rpartition(".")[2]: int(size) for path, size in comparison.cell.items() if path not in rest}
        if "gpus" in sizes:
            groups[comparison.candidate, units.cell(rest)].append((sizes["gpus"] * sizes.get("nodes", 1), comparison))
    for (candidate, rest_label), group in groups.items():
        regressed = [gpus for gpus, comparison in group if comparison.verdict == "regression"]
        below = sorted((gpus, c.verdict) for gpus, c in group if regressed and gpus < min(regressed))
        if any(verdict != "inconclusive" for _, verdict in below):
            others = ", ".join(f"{verdict} at {gpus}" for gpus, verdict in below)
            yield Finding(
                kind="scaling",
                message=f"The regression of {candidate} appears at {units.count(min(regressed), 'GPU')}"
                f"{f' with {rest_label}' if rest_label else ''}: it is {others}.",
                next_step="Suspect communication: compare the NCCL versions, and bisect with that --gpus.",
            )
