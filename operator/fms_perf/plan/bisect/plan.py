"""From a good and a bad end to the first bad variant, the packages that make it bad, their release and its commit."""

from collections.abc import Callable, Sequence
from typing import Literal

from packaging.version import Version

from fms_perf.errors import RunError, UsageError
from fms_perf.judge.measuring import differences
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.plan.bisect import overlays
from fms_perf.plan.bisect.overlays import GitSource, Sources
from fms_perf.plan.bisect.summary import Range, SearchState
from fms_perf.plan.bisect.training import TRAINING, TrainingEnds, shows, symptom_of
from fms_perf.plan.causes.investigation import Investigation
from fms_perf.plan.experiments.ends import Ends
from fms_perf.plan.experiments.history import Finished, History, TrialsNeeded
from fms_perf.plan.experiments.search import Names, SetSearch, narrow
from fms_perf.plan.launch import Round
from fms_perf.plan.pairs import PairedRuns
from fms_perf.result.bisection import Answer, Step
from fms_perf.result.changes import SPEED_METRICS
from fms_perf.result.model import Comparison, Result
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.bisect import Bisect
from fms_perf.spec.variant import Variant
from fms_perf.trial import Trial

# A culprit that is not confirmed sends the search back over the answers that led to it, this many times in all.
_ATTEMPTS = 3
# The search gives up after this many steps with such an answer. An inconclusive one costs far more than a broken one.
_MOST: dict[Answer, int] = {"unclear": 3, "broken": 40}
# Memory is settled sooner than speed. Ends that look slower too get this many pairs to show it.
_PAIRS_FOR_SPEED = 10

GoodAndBad = tuple[Variant, Variant]


class BisectPlan:
    def __init__(self, spec: Spec, sources: Sources | None = None) -> None:
        if len(spec.variants) < 2:
            raise UsageError("A bisection needs two variants or more: the good one first and the bad one last.")
        if spec.matrix or spec.models or spec.concurrency > 1:
            raise UsageError("A bisection runs one workload alone. Keep one cell of the matrix, without concurrency.")
        self._spec, self._sources = spec, sources
        self._finished: Finished = {}

    def next_round(self, trials: Sequence[Trial]) -> Round:
        return _Search(self._spec, History(trials, self._finished), self._sources).replay()

    def result(self, trials: Sequence[Trial]) -> Result:
        search = _Search(self._spec, History(trials, self._finished), self._sources)
        search.replay()
        return search.state.result(trials)


class _GiveUp(Exception):
    """Too many steps had no answer."""


class _Search:
    def __init__(self, spec: Spec, history: History, sources: Sources | None) -> None:
        self._spec, self._history, self._sources = spec, history, sources
        self._bisect = spec.bisect or Bisect()
        self.state = SearchState(spec)
        self._answers: dict[str, Answer] = {}
        self._runs: dict[str, list[Trial]] = {}
        self._careful = False

    def replay(self) -> Round:
        state = self.state
        try:
            if ends := self._ends():
                self._narrow_down(ends)
        except TrialsNeeded as needed:
            return needed.launches
        except _GiveUp:
            state.gave_up = True
        state.finished = True
        if not state.confirmed or state.symptom == TRAINING:
            return ()
        state.investigation = Investigation(state.confirmed[-1], known=state.package_cause())
        return state.investigation.next_round

    def _narrow_down(self, ends: Ends) -> None:
        state, until = self.state, self._bisect.until
        culprit = self._first_bad(ends, Range("variant", self._spec.variants))
        if not culprit or until == "variant":
            return
        self._guilty_packages(culprit)
        if until == "package" or len(state.guilty) != 1 or not self._sources or state.from_git:
            return
        ((package, versions),) = state.guilty.items()
        if all(overlays.can_pin(package, version) for version in versions):
            try:
                self._within_package(self._sources, package, *(Version(str(version)) for version in versions))
            except (RunError, UsageError) as error:
                state.not_listed = str(error)

    def _within_package(self, sources: Sources, package: str, good: Version, bad: Version) -> None:
        ends = self.state.confirmed[-1]
        versions = [good, *sources.releases(package, good, bad), bad]
        base = ends.bad if self.state.cured_by_pin else ends.good
        between = [overlays.laid_over(base, {package: str(version)}) for version in versions[1:-1]]
        releases = Range("release", [ends.good, *between, ends.bad], [f"{package}=={version}" for version in versions])
        self.state.releases_listed = True
        if between and not self._first_bad(ends, releases):
            return
        if self._bisect.git and self._bisect.until == "commit":
            ends, source = self.state.confirmed[-1], GitSource.parse(self._bisect.git)
            commits = sources.commits(source.url, versions[releases.good], versions[releases.bad])
            built = [overlays.at_commit(base, package, source, commit) for commit in commits]
            names = [releases.names[releases.good], *map(overlays.described, built), releases.names[releases.bad]]
            self._first_bad(ends, Range("commit", [ends.good, *built, ends.bad], names))

    def _ends(self) -> Ends | None:
        def settled(comparison: Comparison) -> bool:
            speed = [metric for name, metric in comparison.metrics.items() if name in SPEED_METRICS]
            looks_slower = any(m.verdict == "inconclusive" and m.change > self._spec.decision.threshold for m in speed)
            return comparison.final and not (looks_slower and comparison.pairs < _PAIRS_FOR_SPEED)

        good, *_, bad = self._spec.variants
        self.state.ends = paired = PairedRuns(self._spec, good, [bad], stage="ends", settled=settled)
        comparison = self._history.settle(paired)
        self.state.symptom = symptom = symptom_of(comparison)
        self._record("ends", paired.stage, comparison)
        if not symptom:
            return None
        return self._confirm(paired, comparison, symptom)

    def _confirm(self, paired: PairedRuns, comparison: Comparison, symptom: str) -> Ends:
        kind = TrainingEnds if symptom == TRAINING else Ends
        self.state.confirmed.append(kind(self._history, paired, comparison, symptom))
        return self.state.confirmed[-1]

    def _first_bad(self, ends: Ends, searched: Range) -> Ends | None:
        self.state.ranges.append(searched)
        self._answers, self._careful = {}, False

        def ask(position: int) -> Answer:
            answer = self._ask(ends, searched.variants[position])
            searched.good = position if answer == "good" else searched.good
            searched.bad = position if answer == "bad" else searched.bad
            return answer

        def search() -> GoodAndBad:
            searched.good, searched.bad = 0, len(searched.variants) - 1
            good, bad = narrow(searched.bad, ask)
            return searched.variants[good], searched.variants[bad]

        searched.culprit = self._confirmed(ends, search, doubted=lambda pair: [variant.name for variant in pair])
        return searched.culprit

    def _guilty_packages(self, ends: Ends) -> None:
        state, changed = self.state, ends.comparison.packages
        known: dict[str, Answer] = {ends.good.name: "good", ends.bad.name: "bad"}
        self._answers, self._careful = dict(known), False
        if named := overlays.changed_pin(ends.good, ends.bad) or overlays.changed_revision(ends.good, ends.bad):
            package, was, now = named
            changed = {name: versions for name, versions in changed.items() if name != package}
            if not self._companions_are_bad(ends, changed):
                state.from_git = isinstance(was, GitSource)
                state.guilty = {package: (overlays.version_of(was), overlays.version_of(now))}
                return
        state.searching_packages = True
        guilty: list[str] = []

        def search() -> GoodAndBad | None:
            # What the bad side lacks cannot be taken from the good one, and not every version can be installed.
            # So if laying the bad versions over the good side shows nothing, the other way round is tried.
            for side, base in ((1, ends.good), (0, ends.bad)):
                versions = {name: str(v[side]) for name, v in changed.items() if overlays.can_pin(name, v[side])}
                if names := self._smallest_set(ends, base, versions):
                    guilty[:] = names
                    laid = overlays.laid_over(base, {name: versions[name] for name in names})
                    return (base, laid) if side else (laid, base)
            return None

        def doubted(pair: GoodAndBad) -> list[str]:
            wrong = "bad" if pair[0] is ends.good else "good"
            return [name for name, answer in self._answers.items() if answer == wrong and name not in known]

        if not (confirmed := self._confirmed(ends, search, doubted)):
            return
        state.guilty = {name: changed[name] for name in guilty}
        state.cured_by_pin = confirmed.good is not ends.good
        pin = {name: str(changed[name][0]) for name in guilty if overlays.can_pin(name, changed[name][0])}
        if pin and not state.cured_by_pin:
            self._ask(ends, overlays.laid_over(ends.bad, pin), "pin")
            state.pinned = overlays.laid_over(ends.bad, pin).name
            state.pin_answer = self._answers[state.pinned]

    def _companions_are_bad(self, ends: Ends, changed: differences.Versions) -> bool:
        """Whether the likely suspects that changed along with the one named package carry the regression alone."""
        suspects = {name: now for name, (_, now) in changed.items() if differences.is_suspect(name)}
        versions = {name: str(now) for name, now in suspects.items() if overlays.can_pin(name, now)}
        answer = self._ask(ends, overlays.laid_over(ends.good, versions)) if versions else "good"
        if answer != "bad":
            self.state.not_cleared = [name for name in suspects if answer != "good" or name not in versions]
        return answer == "bad"

    def _smallest_set(self, ends: Ends, base: Variant, versions: dict[str, str]) -> list[str] | None:
        """Of the other end's versions, the fewest that make the base like that end."""

        def laid(names: Names) -> Variant:
            return overlays.laid_over(base, {name: versions[name] for name in names})

        def ask(names: Names) -> Answer:
            answer = self._ask(ends, laid(names))
            opposite: dict[Answer, Answer] = {"good": "bad", "bad": "good"} if base is ends.bad else {}
            return opposite.get(answer, answer)

        def refused(names: Names) -> Names:
            last = self._runs[laid(names).name][-1]
            message = last.evidence if last.outcome == "not-installed" else None
            return overlays.blamed_by(message or "", {name: versions[name] for name in names})

        search = SetSearch(ask, refused)
        likely = [name for name in versions if differences.is_suspect(name)]
        guilty = search.within(likely) or search.within(list(versions))
        self.state.set_aside |= {f"{name}=={versions[name]}": base.name for name in search.set_aside}
        # An installer brings along what a package requires, and one of those may be the real culprit.
        examined: set[str] = set()
        while guilty and (runs := self._runs.get(laid(guilty).name)):
            examined.update(guilty)
            moved = differences.packages(ends.runs[base is ends.bad][-1].packages, runs[-1].packages)
            brought = [name for name in moved if name in versions and name not in examined]
            if not (among_brought := SetSearch(ask, refused).within(brought)):
                break
            guilty = among_brought
        return guilty

    def _confirmed(
        self, ends: Ends, search: Callable[[], GoodAndBad | None], doubted: Callable[[GoodAndBad], list[str]]
    ) -> Ends | None:
        """What the search finds, once a full comparison with fresh runs has shown the same regression.

        If it has not, the search is repeated with more care, and measures the `doubted` variants again.
        """
        symptom = ends.symptom

        def settled(comparison: Comparison) -> bool:
            metric = comparison.metrics.get(symptom)
            return metric.verdict != "inconclusive" if metric else comparison.pairs >= MIN_PAIRS

        refuted: list[GoodAndBad] = []
        while len(refuted) < _ATTEMPTS and (pair := search()) and pair not in refuted:
            if pair == (ends.good, ends.bad):
                return ends
            stage = self._stage("confirmation")
            paired = PairedRuns(self._spec, pair[0], pair[1:], stage=stage, settled=settled)
            comparison = self._history.settle(paired)
            self._record("confirmation", stage, comparison)
            if shows(comparison, symptom):
                return self._confirm(paired, comparison, symptom)
            refuted.append(pair)
            self._careful = True
            single_runs = [step.candidate for step in self.state.steps if step.runs == 1 and step.answer != "broken"]
            for name in doubted(pair) + single_runs * (len(refuted) == 1):
                if name not in (ends.good.name, ends.bad.name):
                    self._answers.pop(name, None)
        self.state.refuted = bool(refuted)
        return None

    def _ask(self, ends: Ends, variant: Variant, purpose: Literal["search", "pin"] = "search") -> Answer:
        if variant.name not in self._answers:
            given = [step.answer for step in self.state.steps]
            if purpose == "search" and any(given.count(answer) >= most for answer, most in _MOST.items()):
                raise _GiveUp
            step, self._runs[variant.name] = ends.judge(variant, self._stage(purpose), careful=self._careful)
            self.state.steps.append(step.model_copy(update={"purpose": purpose}))
            self._answers[variant.name] = step.answer
        return self._answers[variant.name]

    def _stage(self, purpose: str) -> str:
        return f"{purpose} {len(self.state.steps)}"

    def _record(self, purpose: Literal["ends", "confirmation"], stage: str, comparison: Comparison) -> None:
        symptom = self.state.symptom
        metric = comparison.metrics.get(symptom or next(iter(comparison.metrics), ""))
        verdict = metric.verdict if symptom and metric else comparison.verdict
        answer: Answer = "unclear" if verdict == "inconclusive" else "good"
        if symptom and shows(comparison, symptom):
            answer = "bad"
        elif comparison.outcomes != ("ok", "ok"):
            answer = "broken"
        step = Step(
            purpose=purpose,
            candidate=comparison.candidate,
            against=comparison.baseline,
            answer=answer,
            runs=len(self._history.stage(stage)),
            change=metric.change if metric else None,
        )
        self.state.steps.append(step)
