"""Two runs of the same batches, measured over the same steps."""

import statistics
from dataclasses import dataclass, replace
from functools import cached_property

from fms_perf.judge.measuring import figures, growth, shapes, work
from fms_perf.judge.measuring.figures import Figures
from fms_perf.trial import Trial

WARM_UP = 5
"""The steps that a trial is given to warm up, until it is seen to need more."""
_ROUND_OF_TURNS = 4
"""In turns, one side's step with cold caches meets a warm one of the other. So many steps even that out."""


@dataclass(frozen=True, eq=False)
class Pair:
    baseline: Trial
    candidate: Trial
    skip: int = 0

    @property
    def trials(self) -> tuple[Trial, Trial]:
        return self.baseline, self.candidate

    @property
    def number(self) -> int:
        """From 1, as progress lines and reports count."""
        return self.baseline.slot.pair + 1

    @cached_property
    def steps(self) -> slice:
        return figures.window(self.baseline, self.candidate, skip=self.skip)

    @cached_property
    def before(self) -> Figures:
        return figures.of(self.baseline, self.steps)

    @cached_property
    def after(self) -> Figures:
        """The candidate's figures, its steps being for as much work as the baseline's."""
        own = figures.of(self.candidate, self.steps)
        if self.same_work or not own.step_time:
            return own
        scaled = replace(own, step_time=own.step_time * self._work_factor)
        if not (own.projection.timed and self.before.projection.timed and self.before.step_time):
            return scaled
        steps = self.before.projection.timed["steps"] * own.step_time * self._work_factor / self.before.step_time
        return scaled.projected_as(own.projection.with_timed(steps=steps))

    def values(self, metric: str) -> tuple[float, float] | None:
        """The baseline's and the candidate's, if both have it."""
        before, after = getattr(self.before, metric, None), getattr(self.after, metric, None)
        return None if before is None or after is None else (before, after)

    @property
    def same_work(self) -> bool:
        return self._work_factor == 1

    @cached_property
    def _work_factor(self) -> float:
        return work.factor(self.baseline, self.candidate, self.steps)

    @property
    def took_turns(self) -> bool:
        return bool(self.baseline.took_turns_from and self.candidate.took_turns_from)

    @cached_property
    def is_warming_up(self) -> bool:
        return any(map(figures.is_cut_short_of_steady, self.trials))

    @cached_property
    def is_whole(self) -> bool:
        return figures.ran_to_its_end(self.baseline) and figures.ran_to_its_end(self.candidate)

    @cached_property
    def is_covered(self) -> bool:
        """Both ran to the program's end, with or without skipping."""
        ends = [trial.coverage.end if trial.coverage else None for trial in self.trials]
        by_itself = [trial.steps != trial.step_limit or bool(trial.metrics) for trial in self.trials]
        if len({trial.coverage.stopped_early for trial in self.trials if trial.coverage}) > 1:
            return False
        return all(end == "ended" or (whole and not end) for end, whole in zip(ends, by_itself, strict=True))

    @cached_property
    def is_repeated(self) -> bool:
        return shapes.is_repeated(self.baseline) and shapes.is_repeated(self.candidate)

    @cached_property
    def first_sight_ratio(self) -> float | None:
        """That of the side where it is higher."""
        return max(filter(None, map(shapes.first_sight_ratio, self.trials)), default=None)

    @cached_property
    def growth(self) -> dict[tuple[str, str], growth.Growth]:
        return growth.between(self.baseline, self.candidate, WARM_UP if self.is_repeated else self.steps.start)

    @cached_property
    def step_ratios(self) -> list[float]:
        """The candidate's time over the baseline's at each measured step."""
        return [after / before for before, after in self._step_times if before > 0]

    @cached_property
    def step_to_step_variance(self) -> float:
        """What one step adds to the variance of the ratio."""
        together = _ROUND_OF_TURNS if self.took_turns else 1
        if len(self._step_times) < 2 * together:
            return 0
        usual_before, usual_after = (statistics.fmean(side) or 1 for side in zip(*self._step_times, strict=True))
        leads = [after / usual_after - before / usual_before for before, after in self._step_times]
        sums = [sum(leads[start : start + together]) for start in range(len(leads) - together + 1)]
        return statistics.fmean(lead**2 for lead in sums) / together / (1 - together / len(leads))

    @property
    def variance_from_steps(self) -> float:
        """What the noise of all its steps adds to the variance of the ratio."""
        return self.step_to_step_variance / max(1, self.steps.stop - self.steps.start)

    @cached_property
    def _step_times(self) -> list[tuple[float, float]]:
        before, after = (figures.step_seconds(run)[self.steps] for run in self.trials)
        return list(zip(before, after, strict=False))
