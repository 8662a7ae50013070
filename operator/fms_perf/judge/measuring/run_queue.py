"""Step times without the wait in the run queue, which other programs on the machine caused.

A thread that trains on the CPU, with no helper, can have waited for a core only because of other programs. With
helpers it may have waited for those, which is the variant's own cost. And a GPU works on while the thread waits.
"""

from collections.abc import Sequence

from fms_perf.trial import Trial

_NO_HELP = 0.01
"""Helpers with this share of the CPU time can have slowed the steps by no more than that."""


def without_wait(baseline: Trial, candidate: Trial) -> tuple[Trial, Trial]:
    """Of both runs, or of neither."""
    if worked_alone(baseline) and worked_alone(candidate):
        return _undisturbed(baseline), _undisturbed(candidate)
    return baseline, candidate


def share_of_wait(clocked: Sequence[Trial], scored: Sequence[Trial]) -> float:
    """What the wait added to these runs' steps."""
    whole, own = (sum(sum(rank.seconds) for run in runs for rank in run.ranks) for runs in (clocked, scored))
    return whole / own - 1 if own else 0


def worked_alone(run: Trial) -> bool:
    if len(run.ranks) != 1:
        return False
    [rank] = run.ranks
    return (
        rank.device == "cpu" and bool(rank.sections) and rank.helper_share is not None and rank.helper_share < _NO_HELP
    )


def _undisturbed(run: Trial) -> Trial:
    [rank] = run.ranks
    seconds = [rank.seconds_on_core(step) for step in range(1, len(rank.seconds) + 1)]
    repeated = {step: (own, own) for step, (_, own) in rank.repeated.items()}
    return run.model_copy(update={"ranks": [rank.model_copy(update={"seconds": seconds, "repeated": repeated})]})
