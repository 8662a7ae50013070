"""From a regression to its causes: settings first, since a cure is proof, then a profile of what they leave."""

from fms_perf.judge.causes import lines, profiles, settings, setup, symptoms
from fms_perf.plan.causes import profile
from fms_perf.plan.causes.settings import cure
from fms_perf.plan.experiments.ends import Ends
from fms_perf.plan.experiments.history import TrialsNeeded
from fms_perf.plan.launch import Round
from fms_perf.result import cause
from fms_perf.result.cause import Cause
from fms_perf.result.changes import Finding
from fms_perf.result.model import Comparison
from fms_perf.result.profile import ProfileDiff
from fms_perf.trial import Trial


class Investigation:
    """What the trials so far say about one regression. `number` tells those of several candidates apart."""

    def __init__(self, ends: Ends, number: int = 0, known: Cause | None = None) -> None:
        self._ends, self._number = ends, number
        self._symptoms = list(dict.fromkeys([ends.symptom, *symptoms.of(ends.comparison)]))
        self._causes = [known] if known else []
        self._profile: ProfileDiff | None = None
        self._profiled = False
        self._findings: list[Finding] = []
        self.next_round: Round = ()
        try:
            if ends.paired.spec.decision.profile != "never":
                self._take_profile(self._try_settings())
        except TrialsNeeded as needed:
            self.next_round = needed.launches

    def comparison(self) -> Comparison:
        comparison = self._ends.comparison
        return comparison.model_copy(
            update={
                "causes": cause.ranked(self._causes, self._symptoms),
                "causes_sought": self._profiled or bool(self._causes),
                "profile": self._profile,
                "setup": setup.of(self._ends.paired.spec.workload, *self._ends.runs),
                "findings": [*comparison.findings, *self._findings],
            }
        )

    def _try_settings(self) -> list[str]:
        """Returns the symptoms that no setting cures."""
        left = list(self._symptoms)
        for index, symptom in enumerate(self._symptoms):
            stage = f"settings {self._number + 1}.{index + 1}"
            if symptom in left and (cured := cure(self._ends.following(symptom), stage)):
                causes = settings.causes(cured[0], left, self._ends.comparison, cured[1])
                self._causes += causes
                left = [name for name in left if not any(cause.metric == name for cause in causes)]
        return left

    def _take_profile(self, explained: list[str]) -> None:
        if not (runs := profile.pair(self._ends, explained, self._number)):
            return
        before, after = runs
        if not (after and before.profile and after.profile):
            lacking = after if after and before.profile else before
            if lacking.outcome != "over-budget":  # of which the engine speaks
                self._findings.append(_no_profile(lacking))
            return
        self._profiled, self._profile = True, profiles.compare(before, after)
        for symptom in explained:
            self._causes += lines.causes(self._ends.comparison, symptom, before, after)


def _no_profile(trial: Trial) -> Finding:
    errors = (note.message for note in trial.notes if note.kind == "probe-error")
    why = next(errors, "It left no record.") if trial.outcome == "ok" else f"It ended with {trial.outcome}."
    return Finding(kind="no-profile", message=f"The run of {trial.slot.variant} under the profiler gave nothing. {why}")
