"""How far a bisection has come, and that in words."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fms_perf import units
from fms_perf.judge.measuring import differences
from fms_perf.plan.bisect import overlays
from fms_perf.plan.bisect.training import TRAINING, followed
from fms_perf.plan.causes.investigation import Investigation
from fms_perf.plan.experiments.ends import Ends
from fms_perf.plan.pairs import PairedRuns
from fms_perf.redaction import redacted
from fms_perf.result.bisection import Answer, Bisection, Boundary, Level, Step
from fms_perf.result.cause import Cause
from fms_perf.result.changes import Finding, MetricChange
from fms_perf.result.model import Comparison, Result
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import Trial

# If a culprit clearly carries less than this share of the regression, there is another cause too.
_MOST_OF_IT = 0.7


class Range:
    """Variants in order from good to bad, and how far the search among them has come."""

    def __init__(self, level: Level, variants: Sequence[Variant], names: Sequence[str] = ()) -> None:
        self.level, self.variants = level, variants
        self.names = names or [overlays.described(variant) for variant in variants]
        self.good, self.bad = 0, len(variants) - 1
        """The positions of the last that is known to be good, and of the first that is known to be bad."""
        self.culprit: Ends | None = None
        """Those two, once a full comparison has confirmed them."""

    @property
    def remaining(self) -> list[str]:
        return list(self.names[self.good + 1 : self.bad + 1])

    def boundary(self) -> Boundary:
        if not self.culprit:
            return Boundary(level=self.level, remaining=self.remaining)
        remaining = self.remaining if len(self.remaining) > 1 else []
        good, bad = self.names[self.good], self.names[self.bad]
        return Boundary(level=self.level, last_good=good, first_bad=bad, remaining=remaining)


@dataclass
class SearchState:
    spec: Spec
    steps: list[Step] = field(default_factory=list)
    ends: PairedRuns = field(init=False)
    symptom: str | None = None
    """None unless the ends have shown a regression."""
    confirmed: list[Ends] = field(default_factory=list)
    """The full comparisons that showed it, each of a closer pair than the one before."""
    ranges: list[Range] = field(default_factory=list)
    searching_packages: bool = False
    guilty: differences.Versions = field(default_factory=dict)
    from_git: bool = False
    """The guilty package's two versions are commits."""
    cured_by_pin: bool = False
    """The guilty packages were found by laying their good versions over the bad side."""
    not_cleared: list[str] = field(default_factory=list)
    """Likely suspects that changed along with the guilty package, and could not be tried without it."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """Requirements that could not be tried, and over what."""
    pinned: str | None = None
    """The name of the bad side with the pin laid over it."""
    pin_answer: Answer | None = None
    releases_listed: bool = False
    not_listed: str | None = None
    """Why the guilty package's releases or commits could not be listed."""
    refuted: bool = False
    gave_up: bool = False
    finished: bool = False
    investigation: Investigation | None = None
    """Of the last comparison."""

    def result(self, trials: Sequence[Trial]) -> Result:
        (ends,) = self.ends.comparisons(trials)
        *earlier, last = [ends, *(closer.comparison for closer in self.confirmed[1:])]
        boundaries = [searched.boundary() for searched in self.ranges]
        commits = (boundary for boundary in boundaries if boundary.level == "commit" and boundary.first_bad)
        answer = next(commits, boundaries[0] if boundaries else Boundary(level="variant"))
        return Result(
            kind="bisection",
            verdict=ends.verdict,
            error=Result.of([ends]).error,
            comparisons=[*earlier, self.investigation.comparison() if self.investigation else last],
            findings=list(self._findings(ends, last)),
            bisection=Bisection(
                last_good=answer.last_good,
                first_bad=answer.first_bad,
                remaining=answer.remaining,
                boundaries=boundaries,
                packages=list(self.guilty),
                comparisons_run=len(self.steps),
                summary=" ".join(filter(None, self._summary(ends))),
                symptom=self.symptom,
                pin=self._pin(),
                steps=self.steps,
            ),
        )

    def package_cause(self) -> Cause | None:
        if not self.guilty or not self.symptom:
            return None
        whole, part = (ends.comparison.metrics.get(self.symptom) for ends in (self.confirmed[0], self.confirmed[-1]))
        return Cause(
            metric=self.symptom,
            kind="package",
            share=min(1, _share(part, whole)) if part and whole else 1,
            confirmed=not self.not_cleared,
            summary=next(self._verdict_on_packages()),
            package=", ".join(self.guilty),
        )

    def _pin(self) -> list[str]:
        if self.from_git:
            return [redacted(overlays.requirements(self.confirmed[-1].good)[name]) for name in self.guilty]
        return [f"{name}=={was}" for name, (was, _) in self.guilty.items() if was]

    def _summary(self, ends: Comparison) -> Iterator[str | None]:
        if not self.symptom:
            clear = ends.verdict in ("unchanged", "improvement")
            shown = "is no worse than" if clear else "has not been shown to be worse than"
            yield f"{ends.candidate} {shown} {ends.baseline}, so there is no culprit to name."
            return
        given, *deeper = self.ranges
        if not given.culprit:
            yield f"{ends.candidate} is worse than {ends.baseline} ({self._damage(ends)}), but no culprit is confirmed."
        yield from self._of_range(given, "one")
        if self.guilty:
            yield from self._verdict_on_packages()
        elif self.searching_packages and not self.confirmed[-1].comparison.packages:
            yield "No package differs between the two, so look at the rest of the image."
        elif self.searching_packages:
            yield "No guilty package is confirmed."
            yield self._why_not() or "Those that could be tried do not carry the regression."
        for searched in deeper:
            yield None if searched.culprit else f"No {searched.level} is confirmed."
            yield from self._of_range(searched, searched.level)

    def _of_range(self, searched: Range, noun: str) -> Iterator[str | None]:
        good, remaining = searched.names[searched.good], searched.remaining
        if not searched.culprit:
            yield self._why_not()
            yield None if self.refuted else f"The search has come down to {_some(remaining)}."
            return
        damage = self._damage(searched.culprit.comparison)
        if len(remaining) > 1:
            yield f"The last good {noun} is {good} and the first known to be bad is {remaining[-1]} ({damage})."
            yield f"It may have begun with {_some(remaining[:-1])}, which could not be judged."
        else:
            yield f"The first bad {noun} is {remaining[-1]} ({damage}); the last good one is {good}."

    def _verdict_on_packages(self) -> Iterator[str]:
        changes = [f"{name} ({was or 'absent'} to {now or 'absent'})" for name, (was, now) in self.guilty.items()]
        if self.not_cleared:
            yield f"The guilty package is {changes[0]} or one that changed with it: {_some(self.not_cleared)}."
        elif len(changes) == 1:
            yield f"The guilty package is {changes[0]}."
        elif self.cured_by_pin:
            yield f"It takes all of these to cure it: {', '.join(changes)}."
        else:
            yield f"These packages are guilty only together: {', '.join(changes)}."
        if added := [name for name, (was, _) in self.guilty.items() if not was]:
            yield f"Remove {_some(added)}."
        if self.pin_answer == "good":
            yield "With the pin, the bad one is like the good one again."

    def _why_not(self) -> str | None:
        if not self.finished:
            return "The search is not finished."
        if self.gave_up:
            return "Too many steps were skipped or inconclusive; for the latter, raise --max-runs."
        if self.refuted:
            return "What the search arrived at did not show it again: it may have come gradually, or come and go."
        return None

    def _damage(self, comparison: Comparison) -> str:
        if metric := comparison.metrics.get(self.symptom or ""):
            return f"{units.label(self.symptom or '')} {units.percent(metric.change)}"
        if self.symptom == TRAINING and (difference := followed(comparison)):
            return difference.message
        return f"fails with {self.symptom}"

    def _findings(self, ends: Comparison, last: Comparison) -> Iterator[Finding]:
        listed = {variant.name for searched in self.ranges for variant in searched.variants}
        for step in self.steps:
            if step.purpose == "search" and step.answer == "broken" and step.candidate in listed:
                yield Finding(kind="skipped", message=f"Skipped {step.candidate}, which ended with {step.note}")
        for requirement, base in self.set_aside.items():
            yield Finding(kind="skipped", message=f"Skipped {requirement}: it does not install or run over {base}.")
        whole, part = (comparison.metrics.get(self.symptom or "") for comparison in (ends, last))
        if whole and part and part.interval and part.interval[1] < whole.change and _share(part, whole) < _MOST_OF_IT:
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
                next_step=f"Bisect again, with {self.pinned} as the bad end.",
            )
        if self.not_cleared:
            yield Finding(
                kind="companions",
                message=f"{_some(self.not_cleared)} changed along with it, and could not be tried alone.",
                next_step="To rule them out, name the same versions of them at both ends.",
            )
        if self.not_listed:
            yield Finding(kind="not-listed", message=f"The search could not go further. {self.not_listed}")
        if self.searching_packages and len(self.guilty) == 1 and not self.releases_listed:
            yield from self._next_search(self.confirmed[-1].good)

    def _next_search(self, good: Variant) -> Iterator[Finding]:
        ((name, versions),) = self.guilty.items()
        if all(overlays.can_pin(name, version) for version in versions):
            ends = [overlays.as_argument(overlays.laid_over(good, {name: str(version)})) for version in versions]
            yield Finding(
                kind="next-search",
                message=f"The releases of {name} between {versions[0]} and {versions[1]} can be searched too.",
                next_step=f"With the same options, run: fms-perf bisect {shlex.join(ends)}",
            )


def _share(part: MetricChange, whole: MetricChange) -> float:
    return math.log1p(part.change) / math.log1p(whole.change) if whole.change > 0 else 1


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{len(names)} from {names[0]} to {names[-1]}"
