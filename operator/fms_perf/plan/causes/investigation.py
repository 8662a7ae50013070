"""From a regression to its causes: a profile first, then experiments on the settings that it points to."""

from fms_perf.judge.causes import leads, lines, profiles, settings, setup, symptoms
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
    """What the trials so far say about one regression. `number` tells those of several candidates apart.

    One that is only suspected gets a profile, and no experiments.
    """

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
                profiled = self._take_profile()
                if ends.comparison.verdict != "inconclusive":
                    self._try_settings(profiled)
        except TrialsNeeded as needed:
            self.next_round = needed.launches

    def comparison(self) -> Comparison:
        comparison = self._ends.comparison
        if comparison.verdict == "inconclusive":
            main = [each for each in cause.ranked(self._causes, self._symptoms) if cause.is_main(each, self._causes)]
            hints = [Finding(kind="suspect", message=f"If the change is real: {each.summary}") for each in main[:1]]
            return comparison.model_copy(update={"profile": self._profile, "findings": [*comparison.findings, *hints]})
        return comparison.model_copy(
            update={
                "causes": cause.ranked(self._causes, self._symptoms),
                "causes_sought": self._profiled or bool(self._causes),
                "profile": self._profile,
                "setup": setup.of(self._ends.paired.spec.workload, *self._ends.runs),
                "findings": [*comparison.findings, *self._findings],
            }
        )

    def _take_profile(self) -> tuple[Trial, Trial] | None:
        if not (runs := profile.pair(self._ends, self._symptoms, self._number)):
            return None
        before, after = runs
        if not (after and before.profile and after.profile):
            lacking = after if after and before.profile else before
            if lacking.outcome != "over-budget":  # of which the engine speaks
                self._findings.append(_no_profile(lacking))
            return None
        self._profiled, self._profile = True, profiles.compare(before, after)
        for symptom in self._symptoms:
            self._causes += lines.causes(self._ends.comparison, symptom, before, after)
        return before, after

    def _try_settings(self, profiled: tuple[Trial, Trial] | None) -> None:
        """A cure is proof, so it takes the place of the lines that the profile named."""
        ends, left = self._ends, list(self._symptoms)
        values = settings.to_restore(
            *(next((r.arguments for r in runs[::-1] if r.arguments), {}) for runs in ends.runs)
        )
        tried: list[tuple[list[str], list[Trial]]] = []
        for index, symptom in enumerate(self._symptoms):
            following, stage = ends.following(symptom), f"settings {self._number + 1}.{index + 1}"
            futile = {name for names, runs in tried if following.is_like_the_bad_end(runs) for name in names}
            names = [n for n in leads.settings_to_try(values, ends.comparison, symptom, profiled) if n not in futile]
            if symptom not in left or not names:
                continue
            if cured := cure(following, {name: values[name] for name in names}, stage):
                causes = settings.causes(cured[0], left, ends.comparison, cured[1])
                left = [name for name in left if not any(cause.metric == name for cause in causes)]
                self._causes = [*(c for c in self._causes if c.kind != "line" or c.metric in left), *causes]
            tried.append((names, [t for t in ends.history.stage(f"{stage}.1") if t.slot.variant != ends.good.name]))


def _no_profile(trial: Trial) -> Finding:
    errors = (note.message for note in trial.notes if note.kind == "probe-error")
    why = next(errors, "It left no record.") if trial.outcome == "ok" else f"It ended with {trial.outcome}."
    return Finding(kind="no-profile", message=f"The run of {trial.slot.variant} under the profiler gave nothing. {why}")
