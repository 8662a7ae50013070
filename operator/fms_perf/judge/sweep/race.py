"""The course of a sweep, replayed from its trials: who is still in, and whose turn it is.

Every round runs each remaining variant once. A variant leaves once it is shown that it does not beat the leader by
the threshold. That takes two rounds for one that is far behind, because the spread is pooled over all variants;
a pair that is noisier than the pool is held to its own spread.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from fms_perf.judge.measuring import figures
from fms_perf.judge.paired import failures
from fms_perf.judge.rules import sequential
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.sweep import Sweep
from fms_perf.trial import NOT_STARTED, Slot, Stage, Trial

_TRIES_IF_INTERRUPTED, _TRIES_IF_IT_RAN_BEFORE = 3, 2


def metrics(trial: Trial) -> dict[str, float]:
    return {key: value for key, value in (figures.of(trial).known() | trial.metrics).items() if math.isfinite(value)}


@dataclass
class Runner:
    name: str
    trials: list[Trial] = field(default_factory=list)
    """The one that counted, in each round."""
    values: list[float] = field(default_factory=list)
    failure: Trial | None = None
    """The trial that ended its race."""
    left: Literal["behind", "level"] | None = None
    """Why more runs of it are of no use."""

    @property
    def racing(self) -> bool:
        return self.failure is None and self.left is None


class Race:
    def __init__(self, spec: Spec, trials: Sequence[Trial]) -> None:
        self.spec = spec
        self.sweep = spec.sweep or Sweep()
        self.runners = [Runner(variant.name) for variant in spec.variants]
        self.turn: Slot | None = None
        """The trial to run next."""
        self.hopeless: Trial | None = None
        """A failure that every variant would share."""
        self._squares, self._freedom = 0.0, 0
        self._tries: dict[tuple[str, int], list[Trial]] = defaultdict(list)
        for trial in sorted(trials, key=lambda trial: trial.slot.stage):
            self._tries[trial.slot.variant, trial.slot.pair].append(trial)
        for number in range(self.sweep.repeats or spec.decision.max_runs):
            if not self._round(number):
                break

    @property
    def racing(self) -> list[Runner]:
        return [runner for runner in self.runners if runner.racing]

    def _round(self, number: int) -> bool:
        """Replays one round, and says whether another follows."""
        # Odd rounds run backwards, so that a drift favours nobody.
        for runner in self.racing[:: -1 if number % 2 else 1]:
            self._run(runner, number)
            if self.turn or self.hopeless:
                return False
        racing = self.racing
        if number and self._comparable(racing):
            self._pool(racing, number)
            if not self.sweep.repeats:
                self._thin(racing, number + 1)
        if self.sweep.repeats:
            return bool(racing)
        return len(self.racing) > 1 and (self._comparable(racing) or number + 1 < sequential.MIN_PAIRS)

    def _run(self, runner: Runner, number: int) -> None:
        tries = self._tries.get((runner.name, number), [])
        for trial in tries:
            if not failures.why_lost(trial) and (value := self._target(trial)) is not None:
                runner.trials.append(trial)
                runner.values.append(value)
                return
        own = [trial for trial in tries if failures.speaks_for_its_variant(trial)]
        if len(own) < (_TRIES_IF_IT_RAN_BEFORE if number else 1) and len(tries) - len(own) < _TRIES_IF_INTERRUPTED:
            self.turn = Slot(variant=runner.name, pair=number, stage=Stage.retry(len(tries)))
            return
        runner.failure = (own or tries)[-1]
        if self._shared(runner.failure):
            self.hopeless = runner.failure

    def _target(self, trial: Trial) -> float | None:
        value = trial.metrics.get(self.sweep.target)
        return value if value is not None and math.isfinite(value) else metrics(trial).get(self.sweep.target)

    def _shared(self, failure: Trial) -> bool:
        if any(runner.values for runner in self.runners):
            return False
        if failure.outcome in NOT_STARTED:
            return len({(variant.image, variant.packages) for variant in self.spec.variants}) == 1
        # Two runs that ended well without the target: it is mistyped, or the script does not save it.
        return sum(r.failure is not None and r.failure.outcome == "ok" for r in self.runners) > 1

    @staticmethod
    def _comparable(runners: Sequence[Runner]) -> bool:
        return len(runners) > 1 and all(value > 0 for runner in runners for value in runner.values)

    def _pool(self, runners: Sequence[Runner], number: int) -> None:
        """Adds what a round tells of the noise, apart from what all of its runs had in common."""
        surprises = [math.log(r.values[-1]) - statistics.fmean(map(math.log, r.values[:-1])) for r in runners]
        shared = statistics.fmean(surprises)
        self._squares += sum((surprise - shared) ** 2 for surprise in surprises) * number / (number + 1)
        self._freedom += len(runners) - 1

    def leader(self) -> Runner | None:
        """The best of those still in. If all of them failed late, the best of the rest."""
        ran = [runner for runner in self.runners if runner.values and not runner.failure]
        choice = [runner for runner in ran if runner.racing] or ran
        rounds = min((len(runner.values) for runner in choice), default=0)
        pick = min if self.sweep.lower_is_better else max
        return pick(choice, key=lambda runner: statistics.fmean(runner.values[:rounds]), default=None)

    def noise(self, ratios: Sequence[float]) -> tuple[float, int]:
        """The standard deviation of one pair's log ratios, and its degrees of freedom."""
        pooled = math.sqrt(2 * self._squares / self._freedom) if self._freedom else 0
        return max(statistics.stdev(ratios), pooled), max(self._freedom, len(ratios) - 1)

    def advantage(self, runner: Runner, leader: Runner) -> tuple[float, float] | None:
        """Bounds on how much better than the leader it is, as a log ratio. They allow for the looks and the rivals."""
        ratios = log_ratios(runner.values, leader.values)
        if len(ratios) < 2:
            return None
        mean = statistics.fmean(ratios) * (-1 if self.sweep.lower_is_better else 1)
        spread, freedom = self.noise(ratios)
        # The comparisons of one variant with its rivals share its own luck, so they count as fewer tests than they are.
        margin = sequential.margin(spread, len(ratios), tests=math.sqrt(len(self.runners) - 1), freedom=freedom)
        return mean - margin, mean + margin

    def _thin(self, runners: Sequence[Runner], rounds: int) -> None:
        leader = self.leader()
        tolerance = math.log1p(self.spec.decision.threshold)
        for runner in runners:
            if leader and runner is not leader and (bounds := self.advantage(runner, leader)):
                if bounds[1] < 0:
                    runner.left = "behind"
                elif bounds[1] < tolerance and rounds >= sequential.MIN_PAIRS:
                    runner.left = "level"


def log_ratios(values: Sequence[float], others: Sequence[float]) -> list[float]:
    """Of the rounds that both ran in. Empty unless all of these values are positive."""
    pairs = list(zip(values, others, strict=False))
    return [math.log(value / other) for value, other in pairs] if all(min(pair) > 0 for pair in pairs) else []
