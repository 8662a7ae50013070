"""Equal work: how the step time of a run with other batches is set against another's."""

from fms_perf.judge.measuring import figures
from fms_perf.spec.rules import BATCH_ARGUMENTS
from fms_perf.trial import Measurement

SAME_BATCHES = 0.02
"""Runs with one seed draw the same batches, so their tokens agree to within this."""
SAME_SIZE = 0.15
"""Tokens a step vary by up to this with the rows that a seed picks."""


def is_same(baseline: float | None, candidate: float | None, tolerance: float = SAME_BATCHES) -> bool:
    """Whether two amounts of work are the same. What is not known is taken to be."""
    return not (baseline and candidate) or abs(candidate / baseline - 1) <= tolerance


def factor(baseline: Measurement, candidate: Measurement, steps: slice) -> float:
    """Times this, the candidate's step time is for as much work as a step of the baseline.

    1 unless the sides are known to plan other steps or other rows. Tokens alone do not show that: padding and
    templates add to them, and people pay for the run.
    """
    if is_same(*(sum(figures.step_tokens(run)[steps]) for run in (baseline, candidate))):
        return 1
    planned = baseline.planned_steps, candidate.planned_steps
    if planned[0] and planned[1] and abs(planned[1] - planned[0]) > 1 and not is_same(*planned):
        return planned[1] / planned[0]  # the same run, cut into other steps
    before, after = _rows_a_step(baseline), _rows_a_step(candidate)
    return before / after if before and after else 1


def _rows_a_step(run: Measurement) -> int | None:
    size, accumulation = map(run.arguments.get, BATCH_ARGUMENTS)
    return size * accumulation * len(run.ranks) if isinstance(size, int) and isinstance(accumulation, int) else None
