"""Equal work: how the step time of a run with other batches is set against another's."""

from fms_perf.judge.measuring import figures, steady
from fms_perf.trial import Measurement

SAME_BATCHES = 0.02
"""Runs with one seed draw the same batches, so their tokens agree to within this."""
SAME_SIZE = 0.15
"""Tokens a step vary by up to this with the rows that a seed picks."""


def is_same(baseline: float | None, candidate: float | None, tolerance: float = SAME_BATCHES) -> bool:
    """Whether two amounts of work are the same. What is not known is taken to be."""
    return not (baseline and candidate) or abs(candidate / baseline - 1) <= tolerance


def factor(baseline: Measurement, candidate: Measurement, steps: slice, tolerance: float = SAME_BATCHES) -> float:
    """Times this, the candidate's step time is for as much work as a step of the baseline. 1 for the same work."""
    before, after = (figures.step_tokens(run)[steps] for run in (baseline, candidate))
    usual, tokens = (sum(counts) / max(1, len(counts)) for counts in (before, after))
    if is_same(usual, tokens, tolerance):
        return 1
    planned = baseline.planned_steps, candidate.planned_steps
    if planned[0] and planned[1] and abs(planned[1] - planned[0]) > 1 and not is_same(*planned):
        return planned[1] / planned[0]  # the same run, cut into other steps
    expected = steady.expected_time(before, figures.step_seconds(baseline)[steps])
    # Other batches of the same data cost what the baseline's own would; a larger batch is judged per token.
    return expected(usual) / expected(tokens) if expected and 0.75 < tokens / usual < 1.33 else usual / tokens
