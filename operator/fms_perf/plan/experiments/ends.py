"""Two variants that are known to differ, and the short comparisons that tell which of them a third is like."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from fms_perf.judge.causes import symptoms
from fms_perf.judge.causes.bisection import Yardstick
from fms_perf.judge.measuring import figures
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.paired import failures, precedents, screening
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.plan.experiments.history import History, TrialsNeeded
from fms_perf.plan.launch import FIRST_SEED
from fms_perf.plan.pairs import PairedRuns
from fms_perf.result.bisection import Answer, Step
from fms_perf.result.model import Comparison
from fms_perf.spec.variant import Variant
from fms_perf.trial import INTERRUPTED, Trial


class Ends:
    """A good and a bad variant, whose comparison has shown the symptom."""

    def __init__(self, history: History, paired: PairedRuns, comparison: Comparison, symptom: str) -> None:
        self.good = paired.baseline
        self.bad = next(variant for variant in paired.candidates if variant.name == comparison.candidate)
        self.history, self.paired, self.comparison, self.symptom = history, paired, comparison, symptom
        self.runs = failures.with_empty_ones_failed(*(history.runs(paired.stage, v) for v in (self.good, self.bad)))
        self._is_trend = symptoms.is_trend(comparison, symptom)
        metric = comparison.metrics.get(symptom)
        self._yardstick = Yardstick(_ratios(metric.baseline_runs, metric.candidate_runs)) if metric else None

    @cached_property
    def _pairs(self) -> list[Pair]:
        return screening.tabulate((self.good.name, self.bad.name), self.runs, self.paired.spec.decision).scored

    @property
    def seed(self) -> int:
        """That of the first pair, or of the pair in which the bad end failed."""
        return FIRST_SEED + (0 if self._yardstick else len(self._pairs))

    @property
    def one_run_tells(self) -> bool:
        """Whether a single run can show which end a variant is like."""
        return not self._yardstick or self._is_far_apart

    @property
    def _is_far_apart(self) -> bool:
        return bool(self._yardstick and self._yardstick.far_apart and not self._is_trend)

    def following(self, symptom: str) -> Ends:
        return Ends(self.history, self.paired, self.comparison, symptom)

    def is_like_the_bad_end(self, runs: Sequence[Trial]) -> bool:
        """Whether runs that were made for another question leave no hope for this one."""
        if not (runs and (metric := self.comparison.metrics.get(self.symptom))):
            return False
        halfway = math.sqrt(metric.baseline * metric.candidate)
        return all((getattr(figures.of(run), self.symptom) or 0) > halfway for run in runs if run.outcome == "ok")

    def judge(self, variant: Variant, stage: str, *, careful: bool) -> tuple[Step, list[Trial]]:
        """The step, and the variant's runs. A careful step relies on no run that was made earlier."""
        if self._yardstick:
            answer, ratios = self._measure(self._yardstick, variant, stage, careful)
        else:
            answer, ratios = self._try_out(variant, stage, careful), ()
        runs = self.history.runs(stage, variant)
        failed = [trial for trial in runs if trial.outcome != "ok"]
        step = Step(
            purpose="search",
            candidate=variant.name,
            against=self.good.name,
            answer=answer,
            runs=len(self.history.stage(stage)),
            change=math.expm1(sum(ratios) / len(ratios)) if ratios else None,
            note=": ".join(filter(None, (failed[-1].outcome, failed[-1].evidence))) if failed else "",
        )
        return step, runs

    def confirm_good(self, variant: Variant, stage: str) -> Comparison | None:
        """The variant against the good end, if fresh pairs show that the two are alike."""

        def answer(comparison: Comparison) -> Answer:
            if comparison.pairs < MIN_PAIRS - self._is_far_apart or comparison.outcomes != ("ok", "ok"):
                return "unclear"
            if not self._yardstick:
                return "good"
            metric = comparison.metrics.get(self.symptom)
            if not metric:
                return "broken"
            like = self._yardstick.paired(_ratios(metric.baseline_runs, metric.candidate_runs))
            # One between the ends has helped, and by how much is for the caller to weigh.
            helped = metric.interval and metric.interval[1] < self.comparison.metrics[self.symptom].change
            return "good" if like == "unclear" and helped and metric.verdict != "inconclusive" else like

        paired = self._runs_of(self.good, variant, stage, self.runs[1][-1], lambda c: answer(c) != "unclear")
        comparison = self.history.settle(paired)
        return comparison if answer(comparison) == "good" else None

    def _runs_of(
        self, first: Variant, second: Variant, stage: str, like: Trial, settled: Callable[[Comparison], bool]
    ) -> PairedRuns:
        spec = self.paired.spec
        rule = spec.decision.model_copy(update={"steps": like.step_limit, "parallel": 1})
        spec = spec.model_copy(update={"decision": rule})
        ran_on = any(trial.coverage for trial in self.runs[1] if self._yardstick or trial.outcome != "ok")
        whole_run = ran_on and self.symptom not in precedents.IN_THE_STEPS
        return PairedRuns(spec, first, [second], self.paired.cell, stage=stage, whole_run=whole_run, settled=settled)

    def _measure(
        self, yardstick: Yardstick, variant: Variant, stage: str, careful: bool
    ) -> tuple[Answer, tuple[float, ...]]:
        # The variant takes the baseline's place, so that it runs first: if it is broken, or one run tells, that is
        # all. But a trend is looked for only in a candidate, and over several pairs.
        side = int(self._is_trend)
        fewest_pairs = MIN_PAIRS if self._is_trend else 1 + careful
        by_verdict: dict[str, Answer] = {"improvement": "good", "regression": "bad"}
        if not side:
            by_verdict = {"improvement": "bad", "regression": "good"}

        def ratios(comparison: Comparison) -> tuple[float, ...]:
            metric = comparison.metrics.get(self.symptom)
            runs = (metric.baseline_runs, metric.candidate_runs) if metric else ([], [])
            return _ratios(runs[1 - side], runs[side])

        def answer(comparison: Comparison) -> Answer:
            if comparison.outcomes[side] not in ("ok", *INTERRUPTED):
                return "broken"
            if comparison.pairs < fewest_pairs or not ratios(comparison):
                return "unclear"
            like = yardstick.paired(ratios(comparison))
            # One that is halfway between the ends, or far outside them, is like neither.
            return by_verdict.get(comparison.metrics[self.symptom].verdict, like) if like == "unclear" else like

        one_run_may_do = self.one_run_tells and not careful
        earlier = self._pairs[0 if one_run_may_do else -1].baseline
        first, second = (self.good, variant) if side else (variant, self.good)
        paired = self._runs_of(first, second, stage, earlier, lambda comparison: answer(comparison) != "unclear")
        own = self.history.stage(stage)
        if one_run_may_do and not own:
            nodes = tuple(earlier.placement.nodes)
            raise TrialsNeeded(tuple(replace(launch, nodes=nodes) for launch in paired.next_round(own)))
        ratio = self._against(earlier, own[0]) if one_run_may_do and len(own) == 1 else None
        if ratio is not None and yardstick.alone(ratio) != "unclear":
            return yardstick.alone(ratio), (ratio,)
        comparison = self.history.settle(paired)
        if answer(comparison) != "unclear":  # an erratic variant says nothing about the others' noise
            self._yardstick = replace(yardstick, others=(*yardstick.others, ratios(comparison)))
        return answer(comparison), ratios(comparison)

    def _against(self, earlier: Trial, later: Trial) -> float | None:
        """The log ratio to a run of the good end with the same seed, length and nodes."""
        if later.placement.nodes != earlier.placement.nodes:
            return None
        later = later.model_copy(update={"slot": earlier.slot})
        rule = self.paired.spec.decision.model_copy(update={"steps": earlier.steps})
        scored = screening.tabulate((self.good.name, self.bad.name), ([earlier], [later]), rule).scored
        values = scored[0].values(self.symptom) if scored else None
        return math.log(values[1] / values[0]) if values else None

    def _try_out(self, variant: Variant, stage: str, careful: bool) -> Answer:
        """For a failure, the variant runs alone, with the seed and length with which the bad end failed."""
        failure = next(trial for trial in reversed(self.runs[1]) if trial.outcome != "ok")
        _, runs = failures.with_empty_ones_failed(self.runs[0], self.history.runs(stage, variant))
        alike = [trial for trial in runs if trial.outcome != "ok" and _kind_of(trial) == _kind_of(failure)]
        if len(alike) > careful:
            return "bad"
        if sum(trial.outcome == "ok" for trial in runs) > careful:
            return "good"
        if not alike and failures.fails_for_certain(runs):
            return "broken"
        if (made := len(self.history.stage(stage))) > 2 * failures.REPEATS:
            return "unclear"
        (first,) = self._runs_of(variant, variant, stage, failure, lambda _: False).next_round([])
        raise TrialsNeeded((replace(first, slot=first.slot.model_copy(update={"pair": made}), seed=self.seed),))


def _ratios(before: Sequence[float], after: Sequence[float]) -> tuple[float, ...]:
    return tuple(math.log(now / was) for was, now in zip(before, after, strict=True))


def _kind_of(failed: Trial) -> tuple[str, list[str]]:
    """`error` covers every unknown failure, so there the exception's class tells two apart."""
    classes = re.findall(r"\w+(?:Error|Exception)\b", failed.evidence or "") if failed.outcome == "error" else []
    return failed.outcome, classes[:1]
