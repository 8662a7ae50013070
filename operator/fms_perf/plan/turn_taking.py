"""Whether the sides of a pair can share one job, and where each then pauses for the others.

Sides that share a job start up at the same time. If it is safe, they then take turns in bursts of a few steps, so that
both meet the same machine. If not, each waits before it loads its model, and they train one after the other. In the
first pair nothing is known yet, so each side warms up alone and then sees for itself whether it may pause.
"""

import re
import statistics
from collections.abc import Sequence

from fms_perf.judge.measuring import figures, run_queue
from fms_perf.judge.measuring.pair import WARM_UP, Pair
from fms_perf.plan.launch import Side
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import INTERRUPTED, Trial

_BEFORE_THE_MODEL = 0
_MOST_SIDES = 4  # all of them start up at once, in one pod's memory
_NAMES_A_PORT = re.compile(r"[-_]port\b|rdzv", re.IGNORECASE)
# A burst is long enough for the cold caches of its first step not to count, and a trial has only so many. It needs
# more steps where a GPU or loader workers run ahead of the training thread.
_BURST_STEPS, _BURST_STEPS_ALONE, _BURST_SECONDS, _MOST_BURSTS = 4, 2, 0.04, 100
# Peaks vary with the batches, the more so if none was measured yet. And torch does not count its CUDA context.
_ROOM_TO_SPARE, _ROOM_FOR_AN_UNKNOWN, _GPU_CONTEXT = 1.25, 1.5, 2**30
# A loader that sleeps or waits for a disk goes on doing so while it is frozen. In shares of a step: the wait for it at
# which it sets the pace. And in thresholds: the difference, in that or in start-up, that bursts must not blur.
_LOADER_SETS_THE_PACE, _COULD_MATTER = 0.25, 0.6


def sides(
    spec: Spec, order: Sequence[Variant], trials: Sequence[Trial], pairs: Sequence[Pair], measured: range
) -> tuple[Side, ...]:
    """Empty if each needs a job of its own. `trials` are all so far, and `pairs` the scored ones of every candidate.

    `measured` counts every step that a trial makes, the second passes too.
    """
    workload = spec.workload
    if not 2 <= len({variant.name for variant in order}) <= _MOST_SIDES or len(set(map(spec.image_of, order))) > 1:
        return ()
    if workload.nodes > 1 or spec.decision.parallel > 1 or spec.cluster.hold:
        return ()
    # Sharing may be what made a trial fail. And a program without steps, or one that ends first, would never pause.
    own = [trial for trial in trials if trial.outcome not in INTERRUPTED]
    if not all(trial.outcome == "ok" and trial.probed and not figures.ran_to_its_end(trial) for trial in own):
        return ()
    if spec.trainer == "command":
        all_have_run = {variant.name for variant in order} <= {trial.slot.variant for trial in own}
        # A real job's command, like one that names a port, counts on having the pod to itself.
        if not all_have_run or workload.origin or _NAMES_A_PORT.search(str((workload.command, workload.args))):
            return ()
    step = max((pair.before.step_time or 1 for pair in pairs), default=1)
    runs = [run for pair in pairs for run in pair.trials]
    alone = all(run_queue.worked_alone(run) and not run.ranks[0].children_memory for run in runs)
    burst = max(_BURST_STEPS_ALONE if alone else _BURST_STEPS, _BURST_SECONDS / step)
    bursts = [_bursts(measured, burst, place, len(order)) for place in range(len(order))]
    first = min((trial.slot.pair for trial in trials), default=None)
    if _may_take_bursts(spec, order, [p for p in pairs if not p.took_turns or p.baseline.slot.pair == first]):
        return tuple(map(Side, order, bursts, strict=True))
    if workload.gpus > 1:
        return ()
    if trials:
        return tuple(Side(variant, (_BEFORE_THE_MODEL,)) for variant in order)
    return tuple(
        Side(variant, (_BEFORE_THE_MODEL, *bursts[place]), _ROOM_FOR_AN_UNKNOWN * (len(order) - place))
        for place, variant in enumerate(order)
    )


def measured_steps(steps: int, repeat: range, pairs: Sequence[Pair], *, by_shape: bool) -> range:
    if by_shape and repeat:
        return range(steps, steps + len(repeat))
    return range(max(1, min(steps // 2, statistics.median_low([p.steps.start for p in pairs] or [WARM_UP]))), steps)


def _bursts(measured: range, steps: float, place: int, sides: int) -> tuple[int, ...]:
    """The first side's first burst is the shortest, so that a steady drift of the machine favours nobody.

    All have made their last step before any runs on.
    """
    count = int(max(1, min(len(measured) / steps, _MOST_BURSTS)))
    shares = ((burst + (place + 1) / sides) / count for burst in range(count))
    return tuple(sorted({measured.start, measured.stop, *(measured.start + round(len(measured) * s) for s in shares)}))


def _may_take_bursts(spec: Spec, order: Sequence[Variant], undisturbed: Sequence[Pair]) -> bool:
    """As told by pairs in which no loader could get ahead during a pause."""
    by_coverage = sorted(undisturbed, key=lambda pair: pair.is_covered)
    last = {trial.slot.variant: trial for pair in by_coverage for trial in pair.trials}
    if not all(variant.name in last for variant in order) or not _fit([last[variant.name] for variant in order]):
        return False
    matters = _COULD_MATTER * spec.decision.threshold
    for name in {pair.candidate.slot.variant for pair in undisturbed} & {variant.name for variant in order}:
        own = [pair for pair in undisturbed if pair.candidate.slot.variant == name]
        before, after = (statistics.median(side) for side in zip(*map(_waits_for_data, own), strict=True))
        if max(before, after) > _LOADER_SETS_THE_PACE or abs(after - before) > matters:
            return False
        if statistics.median(map(_startup_lead, own)) > matters:
            return False
    return True


def _waits_for_data(pair: Pair) -> tuple[float, float]:
    """For each side, the share of its steps in which it was loading and idle."""

    def share(trial: Trial) -> float:
        steps = [sections for rank in trial.ranks for sections in rank.sections[pair.steps]]
        return sum(min(sections[0], sections[-1]) for sections in steps) / (sum(sum(s[:-1]) for s in steps) or 1)

    return share(pair.baseline), share(pair.candidate)


def _startup_lead(pair: Pair) -> float:
    return abs((pair.after.startup_time or 0) - (pair.before.startup_time or 0)) / (pair.before.projected_time or 1)


def _fit(trials: Sequence[Trial]) -> bool:
    """Whether all of them fit into the host's and the GPUs' memory at once."""
    host = [(figures.of(trial).host_memory or 0) * len(trial.ranks) for trial in trials]
    spare = [min(rank.spare_host_memory or 0 for rank in trial.ranks) for trial in trials]
    if not all(spare) or any(_ROOM_TO_SPARE * (sum(host) - own) > left for own, left in zip(host, spare, strict=True)):
        return False
    if not any(rank.device not in (None, "cpu") or rank.gpu_memory for trial in trials for rank in trial.ranks):
        return True
    return _ROOM_TO_SPARE * sum(map(_held_of_a_gpu, trials)) <= (trials[0].environment.gpu_memory or 0)


def _held_of_a_gpu(trial: Trial) -> float:
    """An allocator keeps what its worst batch needed, and gives none of it to another process."""
    reserved = (holder.peak_gpu_reserved or 0 for holder in (*trial.ranks, trial.coverage) if holder)
    return max(figures.of(trial).gpu_memory or 0, max(reserved) + _GPU_CONTEXT)
