"""A search for what makes a variant train differently. That has next to no noise, so one short run settles a step."""

from dataclasses import replace

from fms_perf.judge.causes import symptoms
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.paired import failures
from fms_perf.judge.training import sameness
from fms_perf.plan.experiments.ends import Ends
from fms_perf.plan.experiments.history import TrialsNeeded
from fms_perf.result.bisection import Answer, Step
from fms_perf.result.changes import TrainingDifference
from fms_perf.result.model import Comparison
from fms_perf.spec.variant import Variant
from fms_perf.trial import Trial

TRAINING = "training"


def followed(comparison: Comparison) -> TrainingDifference | None:
    """A setting that is not in effect may be so at both ends."""
    return next((own for own in comparison.training if own.counts and own.topic != "setting"), None)


def symptom_of(comparison: Comparison) -> str | None:
    """A worse loss is followed through the difference in training, where there is one."""
    regressed = next(iter(symptoms.of(comparison)), None)
    return TRAINING if regressed in (None, "loss") and followed(comparison) else regressed


def shows(comparison: Comparison, symptom: str) -> bool:
    return bool(followed(comparison)) if symptom == TRAINING else symptoms.shows(comparison, symptom)


class TrainingEnds(Ends):
    def judge(self, variant: Variant, stage: str, *, careful: bool) -> tuple[Step, list[Trial]]:
        """The variant runs alone, with the seed and length of the good end's first run."""
        good = next(trial for trial in self.runs[0] if trial.outcome == "ok")
        runs, made = self.history.runs(stage, variant), len(self.history.stage(stage))
        answer: Answer = "broken" if failures.fails_for_certain(runs) else "unclear"
        note = ": ".join(filter(None, (runs[-1].outcome, runs[-1].evidence))) if runs else ""
        if runs and runs[-1].outcome == "ok":
            wanted, found = followed(self.comparison), sameness.between([Pair(good, runs[-1])])
            alike = [own.message for own in found if wanted and own.topic == wanted.topic]
            answer, note = "unclear" if not runs[-1].training else "bad" if alike else "good", "; ".join(alike)
        elif answer == "unclear" and made <= 2 * failures.REPEATS:
            (first,) = self._runs_of(variant, variant, stage, good, lambda _: False).next_round([])
            raise TrialsNeeded((replace(first, slot=first.slot.model_copy(update={"pair": made}), whole_run=None),))
        step = Step(
            purpose="search", candidate=variant.name, against=self.good.name, answer=answer, runs=made, note=note
        )
        return step, runs
