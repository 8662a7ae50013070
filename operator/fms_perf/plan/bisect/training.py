"""A search for what makes a variant train differently. That has next to no noise, so one short run settles a step."""

from dataclasses import replace

from fms_perf.judge.causes import symptoms
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.paired import failures
from fms_perf.judge.training import sameness
from fms_perf.plan.experiments.ends import Ends
from fms_perf.plan.experiments.history import TrialsNeeded
from fms_perf.result.bisection import Answer, Step
from fms_perf.result.model import Comparison
from fms_perf.spec.variant import Variant
from fms_perf.trial import Trial

TRAINING = "training"


def symptom_of(comparison: Comparison) -> str | None:
    """A worse loss is followed through the difference in training, where there is one."""
    regressed = next(iter(symptoms.of(comparison)), None)
    return TRAINING if regressed in (None, "loss") and comparison.trains_differently else regressed


def shows(comparison: Comparison, symptom: str) -> bool:
    return comparison.trains_differently if symptom == TRAINING else symptoms.shows(comparison, symptom)


class TrainingEnds(Ends):
    def judge(self, variant: Variant, stage: str, *, careful: bool) -> tuple[Step, list[Trial]]:
        """The variant runs alone, with the seed and length of the good end's first run."""
        good = next(trial for trial in self.runs[0] if trial.outcome == "ok")
        runs, made = self.history.runs(stage, variant), len(self.history.stage(stage))
        answer: Answer = "broken" if failures.fails_for_certain(runs) else "unclear"
        note = ": ".join(filter(None, (runs[-1].outcome, runs[-1].evidence))) if runs else ""
        if runs and runs[-1].outcome == "ok":
            topic = next(own.topic for own in self.comparison.training if own.counts)
            alike = [own.message for own in sameness.between([Pair(good, runs[-1])]) if own.topic == topic]
            answer, note = "unclear" if not runs[-1].training else "bad" if alike else "good", "; ".join(alike)
        elif answer == "unclear" and made <= 2 * failures.REPEATS:
            (first,) = self._runs_of(variant, variant, stage, good, lambda _: False).next_round([])
            raise TrialsNeeded((replace(first, slot=first.slot.model_copy(update={"pair": made}), whole_run=None),))
        step = Step(
            purpose="search", candidate=variant.name, against=self.good.name, answer=answer, runs=made, note=note
        )
        return step, runs
