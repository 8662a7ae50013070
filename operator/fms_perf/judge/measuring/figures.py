"""The figures of one run, and of two runs over the same steps."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fms_perf.judge.measuring import steady
from fms_perf.trial import Measurement, Trial

# A window of whole tens holds a fair share of whatever happens on every second, fifth or tenth step.
CYCLE = 10
_OUR_PHASES = ("overlay", "dataset")
_SAME_WORK = 0.02


def step_seconds(run: Measurement) -> list[float]:
    """The time of each step. Ranks wait for each other, so their mean is the job's."""
    return [sum(step) / len(step) for step in zip(*(rank.seconds for rank in run.ranks if rank.seconds), strict=False)]


def step_tokens(run: Measurement, *, padded: bool = False) -> list[int]:
    """The tokens of each step, over all ranks."""
    columns = (rank.padded_tokens if padded else rank.tokens for rank in run.ranks)
    return [sum(step) for step in zip(*columns, strict=False)]


def step_costs(run: Measurement) -> list[float]:
    seconds = step_seconds(run)
    return steady.costs(seconds, step_tokens(run, padded=True)[: len(seconds)])


def window(*runs: Measurement, skip: int = 0) -> slice:
    """The steps that all these runs made after all had warmed up."""
    timed = [costs for run in runs if (costs := step_costs(run))]
    end = min(map(len, timed), default=0)
    start = max([skip, *(steady.warm_up(costs[:end]) for costs in timed)])
    return slice(start + ((end - start) % CYCLE if end - start >= 2 * CYCLE else 0), end)


def measured_period(run: Measurement, steps: slice | None = None) -> tuple[float, float] | None:
    """When the measured steps began and ended, in seconds since the epoch."""
    steps = steps or window(run)
    rank = run.ranks[0] if run.ranks else None
    if not rank or not rank.ended[steps]:
        return None
    return rank.ended[steps][0] - rank.seconds[steps][0], rank.ended[steps][-1]


@dataclass(frozen=True)
class Figures:
    """Of one run. None is a figure that it does not have."""

    step_time: float | None = None
    run_time: float | None = None
    gpu_memory: float | None = None
    host_memory: float | None = None
    loss: float | None = None
    tokens: float | None = None
    """In a mean step, over all ranks."""
    padded_tokens: float | None = None
    startup_time: float | None = None
    projected_time: float | None = None

    def known(self) -> dict[str, float]:
        """Those that it has, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}


def of(run: Measurement, steps: slice | None = None) -> Figures:
    steps = steps or window(run)
    seconds = step_seconds(run)
    rate = run.metrics.get("train_steps_per_second")
    step_time = _mean(seconds[steps]) or (1 / rate if rate else None)
    losses = [loss for rank in run.ranks for loss in rank.loss[steps] if loss is not None]
    found = {
        "step_time": step_time,
        "run_time": None if run.probed and not run.metrics else run.metrics.get("train_runtime"),
        "gpu_memory": max((rank.peak_gpu_memory or 0 for rank in run.ranks), default=0),
        "host_memory": max((rank.peak_host_memory or 0 for rank in run.ranks), default=0),
        "loss": _mean(losses) or run.metrics.get("train_loss"),
        "tokens": _mean(step_tokens(run)[steps]),
        "padded_tokens": _mean(step_tokens(run, padded=True)[steps]),
    }
    if run.probed and step_time and seconds:
        warming = max(0.0, sum(seconds[: steps.start]) - steps.start * step_time)
        startup = sum(time for phase, time in run.phases.items() if phase not in _OUR_PHASES) + warming
        found |= {"startup_time": startup, "projected_time": startup + step_time * (run.planned_steps or len(seconds))}
    if not step_time and not found["run_time"] and isinstance(run, Trial):
        ours = sum(run.phases.get(phase, 0) for phase in _OUR_PHASES)
        found["run_time"] = run.placement.finished - run.placement.started - ours
    return Figures(**{name: value for name, value in found.items() if value and value > 0})


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


@dataclass(frozen=True)
class Pair:
    """Two runs of the same batches, measured over the same steps."""

    baseline: Trial
    candidate: Trial
    skip: int = 0

    @cached_property
    def steps(self) -> slice:
        return window(self.baseline, self.candidate, skip=self.skip)

    @cached_property
    def before(self) -> dict[str, float]:
        return of(self.baseline, self.steps).known()

    @cached_property
    def after(self) -> dict[str, float]:
        """The candidate's figures, its step time being for as much work as a step of the baseline."""
        found = of(self.candidate, self.steps).known()
        if not self.same_work:
            found["step_time"] *= self._work_ratio(found["tokens"])
        return found

    def values(self, metric: str) -> tuple[float, float] | None:
        """The baseline's and the candidate's, if both have it."""
        before, after = self.before.get(metric), self.after.get(metric)
        return None if before is None or after is None else (before, after)

    @cached_property
    def same_work(self) -> bool:
        before, after = (sum(step_tokens(run)[self.steps]) for run in (self.baseline, self.candidate))
        return not (before and after) or abs(after / before - 1) <= _SAME_WORK

    def _work_ratio(self, tokens: float) -> float:
        before, after = self.baseline.planned_steps, self.candidate.planned_steps
        if before and after and abs(after - before) > max(1, _SAME_WORK * before):
            return after / before  # the same run, cut into other steps
        usual, run = self.before["tokens"], self.baseline
        expected = steady.expected_time(step_tokens(run)[self.steps], step_seconds(run)[self.steps])
        # Other batches of the same data cost what the baseline's own would; a larger batch is judged per token.
        return expected(usual) / expected(tokens) if expected and 0.75 < tokens / usual < 1.33 else usual / tokens
