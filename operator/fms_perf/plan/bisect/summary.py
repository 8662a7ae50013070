"""How far a bisection has come, and that in words."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fms_perf import units
from fms_perf.judge.measuring import differences
from fms_perf.plan.bisect import overlays
from fms_perf.plan.bisect.steps import Ends
from fms_perf.plan.pairs import PairedRuns
from fms_perf.result.bisection import Answer, Bisection, Step
from fms_perf.result.changes import Finding, MetricChange
from fms_perf.result.model import Comparison, Result
from fms_perf.result.profile import ProfileDiff
from fms_perf.spec.benchmark import Spec
from fms_perf.trial import Trial

# A culprit that clearly carries less than this share of the regression has company.
_MOST_OF_IT = 0.7


@dataclass
class SearchState:
    spec: Spec
    steps: list[Step] = field(default_factory=list)
    ends: PairedRuns = field(init=False)
    symptom: str | None = None
    """None unless the ends have shown a regression."""
    bounds: dict[str, int] = field(default_factory=dict)
    """The positions of the last variant known to be `good` and the first known to be `bad`."""
    culprit: Ends | None = None
    """The last good and the first bad variant, confirmed."""
    searching_packages: bool = False
    guilty: differences.Versions = field(default_factory=dict)
    guilty_confirmed: Ends | None = None
    set_aside: dict[str, str] = field(default_factory=dict)
    """Requirements that could not be tried, and over what."""
    pin_answer: Answer | None = None
    refuted: bool = False
    gave_up: bool = False
    profile: ProfileDiff | None = None
    """Of the last comparison."""

    def result(self, trials: Sequence[Trial], *, finished: bool) -> Result:
        (ends,) = self.ends.comparisons(trials)
        confirmed = [found.comparison for found in (self.culprit, self.guilty_confirmed) if found]
        by_sides = {(found.baseline, found.candidate): found for found in (ends, *confirmed)}
        *earlier, last = by_sides.values()
        names = [variant.name for variant in self.spec.variants]
        remaining = names[self.bounds["good"] + 1 : self.bounds["bad"] + 1] if self.bounds else []
        return Result(
            verdict=ends.verdict,
            error=Result.of([ends]).error,
            comparisons=[*earlier, last.model_copy(update={"profile": self.profile})],
            findings=list(self._findings(ends, last)),
            bisection=Bisection(
                last_good=self.culprit and self.culprit.good.name,
                first_bad=self.culprit and self.culprit.bad.name,
                packages=list(self.guilty),
                comparisons_run=len(self.steps),
                summary=" ".join(self._summary(ends, remaining, finished)),
                symptom=self.symptom,
                pin=[f"{name}=={was}" for name, (was, _) in self.guilty.items() if was],
                remaining=remaining if len(remaining) > 1 or not self.culprit else [],
                steps=self.steps,
            ),
        )

    def _summary(self, ends: Comparison, remaining: list[str], finished: bool) -> Iterator[str]:
        if not self.symptom:
            clear = ends.verdict in ("unchanged", "improvement")
            shown = "is no worse than" if clear else "has not been shown to be worse than"
            yield f"{ends.candidate} {shown} {ends.baseline}, so there is no culprit to name."
            return
        if not self.culprit:
            yield f"{ends.candidate} is worse than {ends.baseline} ({self._damage(ends)}), but no culprit is confirmed."
            yield self._why_not(finished) or ""
            if not self.refuted:
                yield f"The search has come down to {_some(remaining)}."
            return
        good, damage = self.culprit.good.name, self._damage(self.culprit.comparison)
        if len(remaining) > 1:
            yield f"The last good one is {good} and the first known to be bad is {remaining[-1]} ({damage})."
            yield f"It may have begun with {_some(remaining[:-1])}, which could not be judged."
        else:
            yield f"The first bad one is {remaining[-1]} ({damage}); the last good one is {good}."
        if self.guilty:
            yield from self._verdict_on_packages()
        elif self.searching_packages and not self.culprit.comparison.packages:
            yield "No package differs between the two, so look at the rest of the image."
        elif self.searching_packages:
            yield "No guilty package is confirmed."
            yield self._why_not(finished) or "Those that could be tried do not carry the regression."

    def _verdict_on_packages(self) -> Iterator[str]:
        changes = [f"{name} ({was or 'absent'} to {now or 'absent'})" for name, (was, now) in self.guilty.items()]
        if len(changes) == 1:
            yield f"The guilty package is {changes[0]}."
        elif self.culprit and self.guilty_confirmed and self.guilty_confirmed.good is not self.culprit.good:
            yield f"It takes all of these to cure it: {', '.join(changes)}."
        else:
            yield f"These packages are guilty only together: {', '.join(changes)}."
        if added := [name for name, (was, _) in self.guilty.items() if not was]:
            yield f"Remove {_some(added)}."
        if self.pin_answer == "good":
            yield "With the pin, the bad one is like the good one again."

    def _why_not(self, finished: bool) -> str | None:
        if not finished:
            return "The search is not finished."
        if self.gave_up:
            return "Too many steps were skipped or inconclusive; for the latter, raise --max-runs."
        if self.refuted:
            return "What the search arrived at did not show it again: it may have come gradually, or come and go."
        return None

    def _damage(self, comparison: Comparison) -> str:
        if metric := comparison.metrics.get(self.symptom or ""):
            return f"{units.label(self.symptom or '')} {units.percent(metric.change)}"
        return f"fails with {self.symptom}"

    def _findings(self, ends: Comparison, last: Comparison) -> Iterator[Finding]:
        given = {variant.name for variant in self.spec.variants}
        for step in self.steps:
            if step.purpose == "search" and step.answer == "broken" and step.candidate in given:
                yield Finding(kind="skipped", message=f"Skipped {step.candidate}, which ended with {step.note}")
        for requirement, base in self.set_aside.items():
            yield Finding(kind="skipped", message=f"Skipped {requirement}: it does not install or run over {base}.")
        whole, part = (found.metrics.get(self.symptom or "") for found in (ends, last))
        if whole and part and _is_only_part(part, whole):
            yield Finding(
                kind="partial-cause",
                message=f"The culprit explains {units.percent(part.change)} of {units.percent(whole.change)}.",
                next_step="There is another cause. Bisect again before it, after it, or with the pin applied.",
            )
        if self.pin_answer not in (None, "good"):
            seen = "is still bad, so there is another cause" if self.pin_answer == "bad" else "could not be judged"
            yield Finding(
                kind="pin-not-enough",
                message=f"With the pin laid over it, the bad one {seen}.",
                next_step=f"Bisect again, with {self.steps[-1].candidate} as the bad end.",
            )
        if self.culprit and self.guilty:
            yield from self._leads(self.culprit)

    def _leads(self, culprit: Ends) -> Iterator[Finding]:
        if not self.searching_packages:
            others = [n for n in culprit.comparison.packages if n not in self.guilty and differences.is_suspect(n)]
            if others:
                yield Finding(
                    kind="companions",
                    message=f"{_some(others)} changed along with it, and may have a part in it.",
                    next_step="To rule that out, name the same versions of them at both ends.",
                )
        elif len(self.guilty) == 1:
            ((name, versions),) = self.guilty.items()
            if all(overlays.can_pin(name, version) for version in versions):
                ends = [overlays.as_argument(overlays.laid_over(culprit.good, {name: str(v)})) for v in versions]
                yield Finding(
                    kind="next-search",
                    message=f"The releases of {name} between {versions[0]} and {versions[1]} can be searched too.",
                    next_step=f"With the same options, run: fms-perf bisect {shlex.join(ends)}",
                )


def _is_only_part(part: MetricChange, whole: MetricChange) -> bool:
    smaller = part.interval is not None and part.interval[1] < whole.change
    return smaller and math.log1p(part.change) < _MOST_OF_IT * math.log1p(whole.change)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{len(names)} from {names[0]} to {names[-1]}"
