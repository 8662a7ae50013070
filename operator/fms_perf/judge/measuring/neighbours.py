"""Step times without what other programs on the machine added to them.

A thread that trains on the CPU, with no helper, can have waited for a core only because of strangers. With helpers it
may have waited for those, which is the variant's own cost. And a GPU works on while the thread waits.
"""

from fms_perf.trial import Trial

_NO_HELP = 0.01
"""Helpers with this share of the CPU time can have slowed the steps by no more than that."""


def left_out(baseline: Trial, candidate: Trial) -> tuple[Trial, Trial]:
    """Of both runs, or of neither."""
    if worked_alone(baseline) and worked_alone(candidate):
        return _undisturbed(baseline), _undisturbed(candidate)
    return baseline, candidate


def worked_alone(run: Trial) -> bool:
    if len(run.ranks) != 1:
        return False
    [rank] = run.ranks
    return (
        rank.device == "cpu" and bool(rank.sections) and rank.helper_share is not None and rank.helper_share < _NO_HELP
    )


def _undisturbed(run: Trial) -> Trial:
    [rank] = run.ranks
    seconds = [rank.own_seconds(step) for step in range(1, len(rank.seconds) + 1)]
    repeated = {step: (own, own) for step, (_, own) in rank.repeated.items()}
    return run.model_copy(update={"ranks": [rank.model_copy(update={"seconds": seconds, "repeated": repeated})]})
