"""From a good and a bad end to the first bad variant, and on to the packages that make it bad.

The search is written as if it could wait for each measurement. It is replayed from the start over the trials so far,
and stops at the first that is missing.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from fms_perf.errors import UsageError
from fms_perf.judge.causes import profiles
from fms_perf.judge.measuring import differences
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.plan import length
from fms_perf.plan.bisect import overlays, steps
from fms_perf.plan.bisect.search import Names, SetSearch, narrow
from fms_perf.plan.bisect.steps import SPEED, Ends, History, RunsUntilAnswered, TrialsNeeded
from fms_perf.plan.bisect.summary import SearchState
from fms_perf.plan.launch import Launch, Round
from fms_perf.result.bisection import Answer, Step
from fms_perf.result.model import Comparison, Result
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import Slot, Trial

# A culprit that is not confirmed sends the search back over the answers that led to it, this many times in all.
_ATTEMPTS = 3
# An inconclusive step has cost the most runs allowed, and a broken one little.
_MOST: dict[Answer, int] = {"unclear": 3, "broken": 40}
# Memory is settled sooner than speed. Ends that look slower too get this many pairs to show it.
_PAIRS_FOR_SPEED = 10

Suspects = tuple[Variant, Variant]


class BisectPlan:
    def __init__(self, spec: Spec) -> None:
        if len(spec.variants) < 2:
            raise UsageError("A bisection needs two variants or more: the good one first and the bad one last.")
        if spec.matrix or spec.models or spec.concurrency > 1:
            raise UsageError("A bisection runs one workload alone. Keep one cell of the matrix, without concurrency.")
        self._spec = spec
        self._finished: steps.Finished = {}

    def next_round(self, trials: Sequence[Trial]) -> Round:
        return _Search(self._spec, History(trials, self._finished)).replay()

    def result(self, trials: Sequence[Trial]) -> Result:
        search = _Search(self._spec, History(trials, self._finished))
        return search.progress.result(trials, finished=not search.replay())


class _GiveUp(Exception):
    """Too many steps had no answer."""


class _Search:
    def __init__(self, spec: Spec, history: History) -> None:
        self._spec, self._history = spec, history
        self.progress = SearchState(spec)
        self._answers: dict[str, Answer] = {}
        self._runs: dict[str, list[Trial]] = {}
        self._careful = False

    def replay(self) -> Round:
        try:
            if found := self._ends():
                try:
                    found = self._first_bad(found)
                    if self.progress.culprit and self._spec.bisect and self._spec.bisect.until == "package":
                        found = self._guilty_packages(found)
                except _GiveUp:
                    self.progress.gave_up = True
                self._profile(found)
        except TrialsNeeded as due:
            return due.launches
        return ()

    def _ends(self) -> Ends | None:
        def settled(found: Comparison) -> bool:
            speed = [metric for name, metric in found.metrics.items() if name in SPEED]
            open_ = any(m.verdict == "inconclusive" and m.change > self._spec.decision.threshold for m in speed)
            return found.final and not (open_ and found.pairs < _PAIRS_FOR_SPEED)

        good, *_, bad = self._spec.variants
        self.progress.ends = pairs_plan = RunsUntilAnswered(self._spec, good, [bad], stage="ends", settled=settled)
        comparison = self._history.settle(pairs_plan)
        self.progress.symptom = symptom = steps.symptom_of(comparison) if comparison.verdict == "regression" else None
        self._log("ends", pairs_plan, comparison)
        return Ends(self._history, pairs_plan, comparison, symptom) if symptom else None

    def _first_bad(self, ends: Ends) -> Ends:
        variants = self._spec.variants

        def ask(position: int) -> Answer:
            answer = self._ask(ends, variants[position])
            if answer in ("good", "bad"):
                self.progress.bounds[answer] = position
            return answer

        def search() -> Suspects:
            self.progress.bounds = {"good": 0, "bad": len(variants) - 1}
            good, bad = narrow(len(variants) - 1, ask)
            return variants[good], variants[bad]

        self.progress.culprit = self._confirmed(ends, search, doubted=lambda pair: [v.name for v in pair])
        return self.progress.culprit or ends

    def _guilty_packages(self, ends: Ends) -> Ends:
        changed = ends.comparison.packages
        if pinned := overlays.changed_pin(ends.good, ends.bad):
            self.progress.guilty = {pinned[0]: (str(pinned[1]), str(pinned[2]))}
            return ends
        self._careful = False
        self.progress.searching_packages = True
        known: dict[str, Answer] = {ends.good.name: "good", ends.bad.name: "bad"}
        guilty: list[str] = []

        def search() -> Suspects | None:
            # What the bad side lacks cannot be taken from the good one, and not every version can be installed.
            # So if laying the bad versions over the good side shows nothing, the other way round is tried.
            for side, base in ((1, ends.good), (0, ends.bad)):
                versions = {name: str(v[side]) for name, v in changed.items() if overlays.can_pin(name, v[side])}
                if names := self._smallest_set(ends, base, versions):
                    guilty[:] = names
                    laid = overlays.laid_over(base, {name: versions[name] for name in names})
                    return (base, laid) if side else (laid, base)
            return None

        def doubted(pair: Suspects) -> list[str]:
            wrong = "bad" if pair[0] is ends.good else "good"
            return [name for name, answer in self._answers.items() if answer == wrong and name not in known]

        self._answers = dict(known)
        if not (found := self._confirmed(ends, search, doubted)):
            return ends
        self.progress.guilty = {name: changed[name] for name in guilty}
        self.progress.guilty_confirmed = found
        pin = {name: str(changed[name][0]) for name in guilty if overlays.can_pin(name, changed[name][0])}
        if pin and found.good is ends.good:
            self.progress.pin_answer = self._ask(ends, overlays.laid_over(ends.bad, pin), "pin")
        return found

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
        found = search.within(likely) or search.within(list(versions))
        self.progress.set_aside |= {f"{name}=={versions[name]}": base.name for name in search.set_aside}
        # An installer brings along what a package requires, and one of those may be the real culprit.
        cleared: set[str] = set()
        while found and (runs := self._runs.get(laid(found).name)):
            cleared.update(found)
            moved = differences.packages(ends.runs[base is ends.bad][-1].packages, runs[-1].packages)
            brought = [name for name in moved if name in versions and name not in cleared]
            if not (behind := SetSearch(ask, refused).within(brought)):
                break
            found = behind
        return found

    def _confirmed(
        self, ends: Ends, search: Callable[[], Suspects | None], doubted: Callable[[Suspects], list[str]]
    ) -> Ends | None:
        """What the search finds, once a full comparison with fresh runs has shown the same regression."""
        symptom = ends.symptom

        def settled(found: Comparison) -> bool:
            metric = found.metrics.get(symptom)
            return metric.verdict != "inconclusive" if metric else found.pairs >= MIN_PAIRS

        refuted: list[Suspects] = []
        while len(refuted) < _ATTEMPTS and (pair := search()) and pair not in refuted:
            if pair == (ends.good, ends.bad):
                return ends
            pairs_plan = RunsUntilAnswered(
                self._spec, pair[0], pair[1:], stage=self._stage("confirmation"), settled=settled
            )
            comparison = self._history.settle(pairs_plan)
            self._log("confirmation", pairs_plan, comparison)
            if steps.shows(comparison, symptom):
                return Ends(self._history, pairs_plan, comparison, symptom)
            refuted.append(pair)
            self._careful = True
            glanced = [step.candidate for step in self.progress.steps if step.runs == 1 and step.answer != "broken"]
            for name in doubted(pair) + glanced * (len(refuted) == 1):
                self._answers.pop(name, None)
        self.progress.refuted = bool(refuted)
        return None

    def _ask(self, ends: Ends, variant: Variant, purpose: Literal["search", "pin"] = "search") -> Answer:
        if variant.name not in self._answers:
            given = [step.answer for step in self.progress.steps]
            if purpose == "search" and any(given.count(answer) >= most for answer, most in _MOST.items()):
                raise _GiveUp
            step, self._runs[variant.name] = ends.judge(variant, self._stage(purpose), careful=self._careful)
            self.progress.steps.append(step.model_copy(update={"purpose": purpose}))
            self._answers[variant.name] = step.answer
        return self._answers[variant.name]

    def _stage(self, purpose: str) -> str:
        return f"{purpose} {len(self.progress.steps)}"

    def _log(self, purpose: Literal["ends", "confirmation"], pairs_plan: RunsUntilAnswered, found: Comparison) -> None:
        symptom = self.progress.symptom
        metric = found.metrics.get(symptom or next(iter(found.metrics), ""))
        verdict = metric.verdict if symptom and metric else found.verdict
        answer: Answer = "unclear" if verdict == "inconclusive" else "good"
        if symptom and steps.shows(found, symptom):
            answer = "bad"
        elif found.outcomes != ("ok", "ok"):
            answer = "broken"
        runs, change = len(self._history.stage(pairs_plan.stage)), metric.change if metric else None
        self.progress.steps.append(
            Step(
                purpose=purpose,
                candidate=found.candidate,
                against=found.baseline,
                answer=answer,
                runs=runs,
                change=change,
            )
        )

    def _profile(self, found: Ends) -> None:
        """One unscored pair of the closest two that are known to differ."""
        scored = [trial for side in found.runs for trial in side if trial.outcome == "ok"]
        if self._spec.decision.profile == "never" or found.symptom != "step_time" or not all(t.probed for t in scored):
            return
        done = self._history.stage("profile")
        if len(done) == 2:
            self.progress.profile = profiles.compare(*sorted(done, key=lambda t: t.slot.variant != found.good.name))
        elif all(trial.outcome == "ok" for trial in done):
            variant, nodes = (found.bad, tuple(done[0].placement.nodes)) if done else (found.good, ())
            slot, count = Slot(variant=variant.name, stage="profile"), length.to_profile(scored)
            raise TrialsNeeded((Launch(slot, self._spec, variant, count, nodes=nodes, profile=True),))
