"""The comparisons of a bisection: full ones for its ends and its culprit, and short ones for the steps between."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from fms_perf.judge.causes.bisection import Yardstick
from fms_perf.judge.measuring.figures import Pair
from fms_perf.judge.paired import pairing
from fms_perf.judge.paired.pairing import Pairing
from fms_perf.plan.launch import FIRST_SEED, Round
from fms_perf.plan.pairs import PairedRuns
from fms_perf.result.bisection import Answer, Step
from fms_perf.result.model import Comparison
from fms_perf.spec.variant import Variant
from fms_perf.trial import INTERRUPTED, Trial

SPEED = ("step_time", "run_time")
# Halfway between the ends, or far outside them, there are no odds either way. The ordinary verdict settles it then,
# which in a step is the good end's against the variant.
_UNLIKE_EITHER: dict[str, Answer] = {"improvement": "bad", "regression": "good"}


class TrialsNeeded(Exception):
    """The search has come to trials that have not been run."""

    def __init__(self, launches: Round) -> None:
        self.launches = launches


@dataclass(frozen=True)
class RunsUntilAnswered(PairedRuns):
    """A pairs_plan of one candidate that ends when its own question is settled, whatever the other metrics do."""

    settled: Callable[[Comparison], bool] = field(kw_only=True)

    def _compare(self, candidate: Variant, pairs: Pairing) -> Comparison:
        found = super()._compare(candidate, pairs)
        spent = pairs.closed or found.pairs >= self.spec.decision.max_runs
        return found.model_copy(update={"final": spent or self.settled(found)})


Finished = dict[str, tuple[list[Trial], Comparison]]
"""By stage, so that replaying a search does not judge its finished comparisons again."""


class History:
    """The trials so far, by stage and side."""

    def __init__(self, trials: Sequence[Trial], finished: Finished) -> None:
        self._stages: dict[str, list[Trial]] = defaultdict(list)
        for trial in trials:
            self._stages[trial.slot.stage].append(trial)
        self._finished = finished

    def stage(self, name: str) -> list[Trial]:
        return self._stages[name]

    def runs(self, pairs_plan: PairedRuns, variant: Variant) -> list[Trial]:
        own = (
            t for t in self.stage(pairs_plan.stage) if t.slot.variant == variant.name and t.outcome not in INTERRUPTED
        )
        return sorted(own, key=lambda trial: trial.slot.pair)

    def settle(self, pairs_plan: PairedRuns) -> Comparison:
        """Raises TrialsNeeded until the pairs_plan is over."""
        own = self.stage(pairs_plan.stage)
        if pairs_plan.stage not in self._finished or self._finished[pairs_plan.stage][0] != own:
            if launches := pairs_plan.next_round(own):
                raise TrialsNeeded(launches)
            self._finished[pairs_plan.stage] = own, pairs_plan.comparisons(own)[0]
        return self._finished[pairs_plan.stage][1]


def symptom_of(comparison: Comparison) -> str:
    """What regressed: how the candidate fails, or else the first such metric, which is speed if that did."""
    if comparison.outcomes[1] != "ok":
        return comparison.outcomes[1]
    return next(name for name, metric in comparison.metrics.items() if metric.verdict == "regression")


def shows(comparison: Comparison, symptom: str) -> bool:
    if comparison.outcomes != ("ok", "ok"):
        return comparison.outcomes == ("ok", symptom)
    return symptom in comparison.metrics and comparison.metrics[symptom].verdict == "regression"


class Ends:
    """Two variants between which a regression has been shown. Says which of them another variant is like."""

    def __init__(self, history: History, pairs_plan: PairedRuns, comparison: Comparison, symptom: str) -> None:
        self.good, self.bad = pairs_plan.baseline, pairs_plan.candidates[0]
        self.comparison, self.symptom = comparison, symptom
        self._history, self._spec = history, pairs_plan.spec
        self.runs = history.runs(pairs_plan, self.good), history.runs(pairs_plan, self.bad)
        self._pairs = pairing.match_up(*self.runs, adaptive=not self._spec.decision.steps).scored
        metric = comparison.metrics.get(symptom)
        self._yardstick = Yardstick(_ratios(metric.baseline_runs, metric.candidate_runs)) if metric else None

    def judge(self, variant: Variant, stage: str, *, careful: bool) -> tuple[Step, list[Trial]]:
        """The step, and the variant's runs. A careful step relies on no run that was made earlier."""
        if self._yardstick:
            answer, ratios, pairs_plan = self._measure(self._yardstick, variant, stage, careful)
        else:
            ratios, (answer, pairs_plan) = (), self._try_out(variant, stage, careful)
        runs = self._history.runs(pairs_plan, variant)
        failed = [trial for trial in runs if trial.outcome != "ok"]
        step = Step(
            purpose="search",
            candidate=variant.name,
            against=self.good.name,
            answer=answer,
            runs=len(self._history.stage(stage)),
            change=math.expm1(sum(ratios) / len(ratios)) if ratios else None,
            note=": ".join(filter(None, (failed[-1].outcome, failed[-1].evidence))) if failed else "",
        )
        return step, runs

    def _paired_runs(
        self, variant: Variant, stage: str, like: Trial, settled: Callable[[Comparison], bool]
    ) -> PairedRuns:
        # The sides are swapped, so the variant runs first: one that is broken, or plain at a glance, costs no more.
        rule = self._spec.decision.model_copy(update={"steps": like.step_limit, "parallel": 1})
        spec = self._spec.model_copy(update={"decision": rule})
        return RunsUntilAnswered(spec, variant, [self.good], stage=stage, settled=settled)

    def _measure(
        self, yardstick: Yardstick, variant: Variant, stage: str, careful: bool
    ) -> tuple[Answer, tuple[float, ...], PairedRuns]:
        def ratios(found: Comparison) -> tuple[float, ...]:
            metric = found.metrics.get(self.symptom)
            return _ratios(metric.candidate_runs, metric.baseline_runs) if metric else ()

        def answer(found: Comparison) -> Answer:
            if found.outcomes[0] not in ("ok", *INTERRUPTED):
                return "broken"
            if found.pairs < 1 + careful or not ratios(found):
                return "unclear"
            like = yardstick.paired(ratios(found))
            return _UNLIKE_EITHER.get(found.metrics[self.symptom].verdict, like) if like == "unclear" else like

        glance = yardstick.far_apart and not careful
        earlier = self._pairs[0 if glance else -1].baseline
        pairs_plan = self._paired_runs(variant, stage, earlier, lambda found: answer(found) != "unclear")
        own = self._history.stage(stage)
        if glance and not own:
            raise TrialsNeeded(
                tuple(replace(launch, nodes=tuple(earlier.placement.nodes)) for launch in pairs_plan.next_round(own))
            )
        ratio = self._against(earlier, own[0]) if glance and len(own) == 1 else None
        if ratio is not None and yardstick.alone(ratio) != "unclear":
            return yardstick.alone(ratio), (ratio,), pairs_plan
        found = self._history.settle(pairs_plan)
        if answer(found) != "unclear":  # an erratic variant says nothing about the others' noise
            self._yardstick = replace(yardstick, others=(*yardstick.others, ratios(found)))
        return answer(found), ratios(found), pairs_plan

    def _against(self, earlier: Trial, later: Trial) -> float | None:
        """The log ratio to a run of the good end with the same seed, length and nodes."""
        if later.placement.nodes != earlier.placement.nodes:
            return None
        later = later.model_copy(update={"slot": earlier.slot})
        scored: list[Pair] = pairing.match_up([earlier], [later], adaptive=False).scored
        values = scored[0].values(self.symptom) if scored else None
        return math.log(values[1] / values[0]) if values else None

    def _try_out(self, variant: Variant, stage: str, careful: bool) -> tuple[Answer, PairedRuns]:
        """For a failure, the variant runs alone, with the seed and length with which the bad end failed."""
        failure = self.runs[1][-1]
        pairs_plan = replace(self._paired_runs(variant, stage, failure, lambda found: False), candidates=[variant])
        runs = self._history.runs(pairs_plan, variant)
        alike = [trial for trial in runs if trial.outcome != "ok" and _cause(trial) == _cause(failure)]
        if len(alike) > careful:
            return "bad", pairs_plan
        if sum(trial.outcome == "ok" for trial in runs) > careful:
            return "good", pairs_plan
        if not alike and pairing.fails_for_certain(runs):
            return "broken", pairs_plan
        if (made := len(self._history.stage(stage))) > 2 * pairing.REPEATS:
            return "unclear", pairs_plan
        (first,) = pairs_plan.next_round([])
        slot = first.slot.model_copy(update={"pair": made})
        raise TrialsNeeded((replace(first, slot=slot, seed=FIRST_SEED + len(self._pairs)),))


def _ratios(before: Sequence[float], after: Sequence[float]) -> tuple[float, ...]:
    return tuple(math.log(now / was) for was, now in zip(before, after, strict=True))


def _cause(trial: Trial) -> tuple[str, list[str]]:
    """`error` covers every unknown failure, so there the exception's class tells two apart."""
    classes = re.findall(r"\w+(?:Error|Exception)\b", trial.evidence or "") if trial.outcome == "error" else []
    return trial.outcome, classes[:1]
