"""The plan of an ordinary Benchmark: in each cell, every candidate against the baseline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fms_perf.errors import UsageError
from fms_perf.judge import cells as accounts
from fms_perf.judge.causes import symptoms
from fms_perf.judge.measuring import differences, figures
from fms_perf.judge.paired import failures, outlook, precedents, scaling
from fms_perf.judge.rules import findings
from fms_perf.judge.rules.noise import Precedent
from fms_perf.plan import length
from fms_perf.plan.causes.investigation import Investigation
from fms_perf.plan.concurrency import ConcurrentRuns
from fms_perf.plan.experiments.ends import Ends
from fms_perf.plan.experiments.history import Finished, History
from fms_perf.plan.launch import Launch, Round
from fms_perf.plan.pairs import PairedRuns
from fms_perf.result.changes import Finding
from fms_perf.result.model import Comparison, Result, worst
from fms_perf.result.order import worst_first
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.matrix import Cell, expand
from fms_perf.spec.rules import ConfigOf
from fms_perf.trial import NOT_STARTED, Slot, Trial

_ROOM_FOR_A_PROFILE = 2.5
"""In pairs: one more, and then a profiled one, which is slower."""


class ComparePlan:
    def __init__(self, spec: Spec, config_of: ConfigOf | None = None, history: Sequence[Precedent] = ()) -> None:
        self.spec, self._history = spec, history
        self.cells = expand(spec, config_of)
        self.running = [cell for cell in self.cells if cell.runs]
        if not self.running:
            raise UsageError(f"Nothing can run: {self.cells[0].reason}")
        self.tests = max(1, sum(len(cell.spec.variants) - 1 for cell in self.running))
        self._finished: dict[int, int] = {}  # a cache: the trials with which a cell was seen to be finished
        self._paired = {cell.index: self._paired_runs(cell) for cell in self.running if not cell.spec.is_concurrent}
        self._experiments: Finished = {}

    def next_round(self, trials: Sequence[Trial]) -> Round:
        by_cell = _by_cell(trials)
        for cell in self.running:
            own = [trial for trial in by_cell[cell.index] if cell.spec.is_concurrent or trial.slot.is_ordinary]
            if self._finished.get(cell.index) != len(own):
                if launches := self._next_in(cell, own):
                    return self._last_chance_of_a_profile(launches[0].slot, trials) or launches
                self._finished[cell.index] = len(own)
        return next((launches for each in self._investigations(by_cell) if (launches := each.next_round)), ())

    def result(self, trials: Sequence[Trial]) -> Result:
        by_cell = _by_cell(trials)
        parts = [self._result_of(cell, by_cell[cell.index]) for cell in self.running]
        explained = {_identity(c): c for c in map(Investigation.comparison, self._investigations(by_cell))}
        comparisons = [explained.get(_identity(c), c) for part in parts for c in part.comparisons]
        comparisons = [
            each.model_copy(update={"findings": [*each.findings, *self._companions(each), *outlook.ruled_out(each)]})
            for each in comparisons
        ]
        verdicts = [
            part.verdict for part in parts if part.verdict and not (part.error and part.verdict != "regression")
        ]
        errors = [part.error for part in parts if part.error]
        # In a matrix, a cell that the baseline cannot run is a result. Trouble with the cluster is not.
        troubles = (*NOT_STARTED, "evicted")
        blocked = [
            part.error
            for cell, part in zip(self.running, parts, strict=True)
            if part.error and any(trial.outcome in troubles or trial.probe_error for trial in by_cell[cell.index][-2:])
        ]
        ordinary = [trial for trial in trials if trial.slot.is_ordinary]
        return Result(
            verdict=worst(verdicts) if any(part.verdict for part in parts) else None,
            error=blocked[0] if blocked else errors[0] if len(errors) == len(parts) else None,
            comparisons=comparisons,
            findings=[*scaling.findings(comparisons), *(finding for part in parts for finding in part.findings)],
            cells=accounts.account(self.cells, trials) if self.spec.matrix or not any(p.verdict for p in parts) else [],
            interference=[entry for part in parts for entry in part.interference],
            scaling=scaling.efficiencies(self.running, ordinary),
        )

    def precedents(self, trials: Sequence[Trial]) -> list[Precedent]:
        """What this run leaves to later ones."""
        by_cell = _by_cell(trials)
        return [each for cell, paired in self._paired.items() for each in paired.precedents(by_cell[cell])]

    def _companions(self, comparison: Comparison) -> list[Finding]:
        """Where only packages were to differ: the likely suspects that had to change with them."""
        spec = self.cells[comparison.cell_index].spec
        sides = [each for each in spec.variants if each.name in (comparison.baseline, comparison.candidate)]
        moved = [
            f"{name} ({was or 'none'} to {now or 'none'})"
            for name, (was, now) in comparison.packages.items()
            if differences.is_suspect(name) and name not in spec.named_packages
        ]
        if not moved or len({(side.image, side.python) for side in sides}) > 1 or not spec.named_packages:
            return []
        step = "Name a version of each on both sides, or let `bisect` tell them apart."
        return [Finding(kind="companions", message=f"{', '.join(moved)} had to change too.", next_step=step)]

    def _paired_runs(self, cell: Cell) -> PairedRuns:
        baseline, *candidates = cell.spec.variants
        workload = precedents.workload_of(cell.spec) if self._history else None
        return PairedRuns(
            cell.spec,
            baseline,
            candidates,
            cell.index,
            cell.key,
            tests=self.tests,
            despite_baseline=bool(self.spec.matrix),
            history=[each for each in self._history if each.workload == workload],
        )

    def _next_in(self, cell: Cell, trials: Sequence[Trial]) -> Round:
        if cell.spec.is_concurrent:
            return ConcurrentRuns(cell, self.tests).next_round(trials)
        if len(cell.spec.variants) > 1:
            return self._paired[cell.index].next_round(trials)
        # With nothing to compare, one good run is the result.
        last = trials[-1] if trials else None
        good = (
            last
            and not failures.why_lost(last)
            and (cell.spec.decision.steps or not figures.is_cut_short_of_steady(last))
        )
        hopeless = failures.account(trials, trials).is_final or (last and last.outcome == "gpu-oom")
        if good or hopeless or len(trials) > failures.REPEATS:
            return ()
        [variant] = cell.spec.variants
        slot = Slot(variant=variant.name, cell=cell.index, pair=len(trials))
        return (Launch(slot, cell.spec, variant, length.next_steps(cell.spec.decision, trials)),)

    def _result_of(self, cell: Cell, trials: Sequence[Trial]) -> Result:
        if cell.spec.is_concurrent:
            return ConcurrentRuns(cell, self.tests).result(trials)
        if len(cell.spec.variants) == 1:
            good = [trial for trial in trials if not failures.why_lost(trial)]
            if trials and not good:
                failure = findings.failure("failure", trials[-1])
                return Result(
                    error=failures.account(trials, trials).our_error or f"{failure.message} {failure.next_step}"
                )
            name = cell.spec.variants[0].name
            idle = [finding for trial in good[-1:] if (finding := findings.nothing_trained(name, trial))]
            return Result(findings=[*idle, *findings.about(name, good)], verdict=None if good else "inconclusive")
        return Result.of(self._paired[cell.index].comparisons(trials))

    def _last_chance_of_a_profile(self, due: Slot, trials: Sequence[Trial]) -> Round:
        """Where the budget will buy no verdict, its last pair is better spent on where the time goes."""
        budget, paired = self.spec.decision.budget, self._paired.get(due.cell)
        own = _by_cell(trials)[due.cell]
        if not (budget and paired) or any(trial.slot.pair == due.pair for trial in paired.own(own)):
            return ()
        for comparison in paired.comparisons(own):
            is_last = outlook.pairs_left(comparison, budget, trials) < _ROOM_FOR_A_PROFILE
            if is_last and outlook.shortfall(comparison, budget, trials):
                investigation = self._investigation(comparison, own)
                if investigation and investigation.next_round:
                    return investigation.next_round
        return ()

    def _investigations(self, by_cell: dict[int, list[Trial]]) -> Iterator[Investigation]:
        """One for each candidate that regressed or may have, in the cell where it is worst."""
        comparisons = [each for cell, paired in self._paired.items() for each in paired.comparisons(by_cell[cell])]
        investigated: set[str] = set()
        for each in worst_first(comparisons):
            if each.candidate not in investigated and (found := self._investigation(each, by_cell[each.cell_index])):
                investigated.add(each.candidate)
                yield found

    def _investigation(self, comparison: Comparison, trials: Sequence[Trial]) -> Investigation | None:
        if not (worse := symptoms.of(comparison) or symptoms.suspected(comparison)):
            return None
        paired = self._paired[comparison.cell_index]
        ends = Ends(History(trials, self._experiments), paired, comparison, worse[0])
        return Investigation(ends, paired.candidates.index(ends.bad))


def _identity(comparison: Comparison) -> tuple[int, str]:
    return comparison.cell_index, comparison.candidate


def _by_cell(trials: Sequence[Trial]) -> dict[int, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.slot.cell].append(trial)
    return groups
