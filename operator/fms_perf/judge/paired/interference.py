"""What running together costs each model. A round is one sample, however many jobs it has."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fms_perf.judge.measuring import figures
from fms_perf.judge.measuring.pair import Pair
from fms_perf.trial import Trial

LEAST_OVERLAP = 0.8
"""With less, a round would miss over a fifth of what the jobs cost each other."""


def gate(steps: int) -> int:
    """The steps that a job of a round makes before it waits for the others."""
    return max(1, steps // 5)


@dataclass(frozen=True)
class Sample:
    """One model in one round."""

    alone: float
    together: float
    overlap: float


def sample(alone: Trial, jobs: Sequence[Trial], whole_round: Sequence[Trial]) -> Sample:
    """`jobs` are the model's own, out of the whole round."""
    pairs = [Pair(alone, job, skip=_gate_of(job)) for job in jobs]
    name = "step_time" if all(pair.values("step_time") for pair in pairs) else "run_time"
    times = [both for pair in pairs if (both := pair.values(name))]
    # Every job trains from its release until it is stopped, which is after the last has been measured.
    begin = max(_period(job, slice(_gate_of(job), None))[0] for job in whole_round)
    end = min(job.placement.finished for job in whole_round)
    periods = [_period(pair.candidate, pair.steps) for pair in pairs]
    return Sample(
        alone=statistics.geometric_mean(alone for alone, _ in times),
        together=statistics.geometric_mean(together for _, together in times),
        overlap=min(max(0.0, min(last, end) - max(first, begin)) / max(last - first, 1e-9) for first, last in periods),
    )


def _gate_of(job: Trial) -> int:
    return gate(job.step_limit) if job.probed and job.step_limit else 0


def _period(job: Trial, steps: slice) -> tuple[float, float]:
    return figures.measured_period(job, steps) or (job.placement.started, job.placement.finished)
