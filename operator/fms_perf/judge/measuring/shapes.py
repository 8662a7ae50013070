"""Warm-up that comes with each new shape of a batch, as told by training on the same batches twice."""

import math
import statistics
from collections.abc import Sequence

from fms_perf.protocol import CHECKED_STEPS
from fms_perf.trial import Measurement, Rank


def is_repeated(run: Measurement) -> bool:
    """Whether its measured steps had a second pass."""
    return bool(run.ranks) and len(run.ranks[0].repeated) > CHECKED_STEPS


def first_sight_ratio(run: Measurement) -> float | None:
    """How many times as long a step with a new shape takes as its second pass. None if too few were repeated."""
    if not run.ranks:
        return None
    rank = run.ranks[0]
    ratios = [first / second for first, second in _both_passes(rank) if second > 0]
    return statistics.median_low(ratios) if len(ratios) > 1 else None


def first_sight_seconds(run: Measurement, planned_steps: int) -> float:
    """What new shapes cost a full run, from the first repeated step on."""
    rank = run.ranks[0]
    new = _new_shapes(rank)
    seen = max(0.0, sum(first - second for first, second in _both_passes(rank)))
    if not new:
        return 0
    shapes = [shape for step in rank.shapes for shape in step if shape]
    worst = rank.parts.get("worst_batch")
    batches = len(shapes) * planned_steps / len(rank.shapes)
    to_come = expected_shapes(shapes, batches, worst.shape if worst else None) - len(set(shapes))
    return seen + max(0.0, to_come) * seen / sum(new.values())


def _both_passes(rank: Rank) -> list[tuple[float, float]]:
    """Of the repeated steps that met a new shape. The two are seconds apart, so the machine's load is left out."""
    return [(rank.seconds_on_core(step), rank.repeated[step][1]) for step in _new_shapes(rank)]


def _new_shapes(rank: Rank) -> dict[int, int]:
    """For each repeated step that met any, how many."""
    known, new = {0}, {}
    for step, shapes in enumerate(rank.shapes if rank.repeated else (), 1):
        if step in rank.repeated and (fresh := set(shapes) - known):
            new[step] = len(fresh)
        known.update(shapes)
    return new


def expected_shapes(seen: Sequence[int], batches: float, largest: int | None = None) -> float:
    """The distinct shapes among so many batches, if their sizes are log-normal like these, on the same grid."""
    if len(set(seen)) < 2:
        return len(set(seen))
    grid, sizes = math.gcd(*seen), statistics.NormalDist.from_samples([math.log(shape) for shape in seen])
    is_cut = seen.count(max(seen)) > max(2, len(seen) // 8)  # at the longest allowed row
    top = max(*seen, largest or 0) if largest or is_cut else math.exp(sizes.mean + 5 * sizes.stdev)
    places = int(top // grid)
    stride = 1 + places // 2000
    chances = (
        sizes.cdf(math.log((place + 0.5) * grid)) - sizes.cdf(math.log((place - 0.5) * grid))
        for place in range(1, places + 1, stride)
    )
    return stride * sum(1 - (1 - chance) ** batches for chance in chances)
