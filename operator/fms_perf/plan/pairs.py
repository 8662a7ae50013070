"""Paired runs of a baseline and its candidates, until each has a verdict."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fms_perf.judge.paired import comparison, coverage, precedents, screening
from fms_perf.judge.paired.evidence import Evidence
from fms_perf.judge.rules.noise import Precedent
from fms_perf.plan import length, turn_taking
from fms_perf.plan.launch import FIRST_SEED, Launch, Round, WholeRun
from fms_perf.result.model import Comparison
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import INTERRUPTED, Slot, Trial


@dataclass(frozen=True)
class _Needs:
    """What an undecided candidate asks of the next block."""

    candidate: Variant
    table: Evidence
    steps: int | None
    whole_run: coverage.Need | None


@dataclass(frozen=True)
class PairedRuns:
    """The trials with one pair number form a block: the baseline and each undecided candidate, back to back on the
    same nodes, with one seed and one length. The order turns from block to block. A block that went wrong is
    followed by one with the same seed and order.

    Both methods take all the trials of a run, and pick those of this cell and stage.
    """

    spec: Spec
    baseline: Variant
    candidates: Sequence[Variant]
    cell: int = 0
    key: Mapping[str, Any] = field(default_factory=dict)
    stage: str = ""
    tests: float = 1
    """The comparisons, these among them, that share one allowance for false alarms."""
    despite_baseline: bool = False
    """Run the candidates even where the baseline fails, to learn whether they do."""
    whole_run: bool | None = None
    """Whether every pair runs on to the program's end. By default the second does, when caches are warm and sides may
    take turns, and later ones only while that could change the verdict."""
    settled: Callable[[Comparison], bool] | None = field(default=None, kw_only=True)
    """For a narrower question than the verdict: whether that is answered."""
    history: Sequence[Precedent] | None = field(default=None, kw_only=True)
    """Earlier comparisons of this workload, the latest first. With None, the noise has no prior at all."""
    _matches: screening.Matches = field(default_factory=dict, kw_only=True, compare=False, repr=False)
    _tables: dict[tuple[str, str], tuple[object, Evidence]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )
    """The latest of each candidate, with its trials."""

    def next_round(self, trials: Sequence[Trial]) -> Round:
        """One launch for each open block. Empty once every comparison is final."""
        own = self.own(trials)
        last = max((trial.slot.pair for trial in own), default=0)
        # The first block runs alone, since it tells the length. Then they open `parallel` at a time.
        width = self.spec.decision.parallel
        first = last and last - (last - 1) % width
        left = (self.spec.decision.budget or math.inf) - sum(trial.device_seconds for trial in trials)
        is_full = sum(trial.slot.pair >= first for trial in own) == (width if first else 1) * (1 + len(self.candidates))
        current = () if is_full else self._wave(own, first, width if first else 1, left)
        return current or self._wave(own, first + width if first else 1, width, left)

    def comparisons(self, trials: Sequence[Trial]) -> list[Comparison]:
        """One for each candidate."""
        own = self.own(trials)
        results = []
        for candidate in self.candidates:
            details: dict[str, Any] = {"cell": dict(self.key), "cell_index": self.cell}
            sides = [_of(own, variant) for variant in (self.baseline, candidate)]
            if all(sides):
                before, after = (max(side, key=lambda t: (t.outcome == "ok", len(t.packages))) for side in sides)
                details |= comparison.what_differs(before, after)
                details["images"] = (before.placement.image, after.placement.image)
            results.append(self._compare(self._table(own, candidate)).model_copy(update=details))
        return results

    def precedents(self, trials: Sequence[Trial]) -> list[Precedent]:
        """What these comparisons leave to later ones."""
        tables = (self._table(self.own(trials), candidate) for candidate in self.candidates)
        workload = precedents.workload_of(self.spec)
        return [precedents.left_by(each, workload, comparison.decide(each).verdict) for each in tables if each.scored]

    def to_cover(self, trials: Sequence[Trial]) -> WholeRun | None:
        """For a plan that starts these pairs itself: how the next runs on to the program's end."""
        return _whole_run([coverage.need(self._table(self.own(trials), candidate)) for candidate in self.candidates])

    def own(self, trials: Sequence[Trial]) -> list[Trial]:
        return [trial for trial in trials if (trial.slot.cell, trial.slot.stage) == (self.cell, self.stage)]

    def _table(self, own: Sequence[Trial], candidate: Variant) -> Evidence:
        names, sides = (self.baseline.name, candidate.name), (_of(own, self.baseline), _of(own, candidate))
        if self._tables.get(names, [None])[0] != sides:
            table = screening.tabulate(names, sides, self.spec.decision, self.tests, self._matches, self.history)
            self._tables[names] = sides, table
        return self._tables[names][1]

    def _compare(self, table: Evidence) -> Comparison:
        result = comparison.compare(table)
        if not self.settled:
            return result
        return result.model_copy(update={"final": table.is_exhausted or self.settled(result)})

    def _needs(self, earlier: Sequence[Trial], candidate: Variant, seconds_left: float) -> _Needs | None:
        """None once its comparison is final."""
        table = self._table(earlier, candidate)
        if (self._compare(table) if self.settled else comparison.decide(table)).final:
            return None
        # A search needs the whole run in any case, to learn what else has changed.
        is_wanted = self.whole_run is not False and (self.settled or coverage.is_due(table))
        need = coverage.need(table) if is_wanted else None
        need = need if need and need.is_possible else coverage.Need() if self.whole_run else None
        return _Needs(candidate, table, None if need and need.in_full else length.for_pair(table, seconds_left), need)

    def _wave(self, own: Sequence[Trial], first: int, width: int, seconds_left: float) -> Round:
        earlier = [trial for trial in own if trial.slot.pair < first]
        undecided = [needs for each in self.candidates if (needs := self._needs(earlier, each, seconds_left))]
        if not undecided:
            return ()
        variants = [self.baseline, *(needs.candidate for needs in undecided)]
        scored = [len(needs.table.scored) for needs in undecided]
        whole_run = _whole_run([needs.whole_run for needs in undecided])
        launches: list[Launch] = []
        for lane in range(min(width, self.spec.decision.max_runs - min(scored))):
            block = [trial for trial in own if trial.slot.pair == first + lane]
            turn = min(scored) + lane
            order = variants[turn % len(variants) :] + variants[: turn % len(variants)]
            due = [variant for variant in order if not _of(block, variant)]
            if not due or any(map(self._spoils_block, block)):
                continue
            steps = (
                block[0].step_limit if block else max((each.steps for each in undecided), key=lambda n: n or math.inf)
            )
            launch = Launch(
                Slot(variant=due[0].name, cell=self.cell, stage=self.stage, pair=first + lane),
                self.spec,
                due[0],
                steps=steps,
                seed=FIRST_SEED + turn,
                nodes=next((tuple(trial.placement.nodes) for trial in block if trial.placement.nodes), ()),
                lane=lane,
                whole_run=whole_run if steps else None,
                repeat=max((length.to_repeat(each.table, steps) for each in undecided), key=len),
            )
            # A search may need only the first run of its first block.
            may_share = not block and (earlier or not self.settled)
            launches += (may_share and _in_one_job(launch, order, earlier, undecided)) or [launch]
        return tuple(launches)

    def _spoils_block(self, trial: Trial) -> bool:
        baseline_failed = trial.slot.variant == self.baseline.name and trial.outcome != "ok" and not trial.coverage
        return trial.outcome in INTERRUPTED or (baseline_failed and not self.despite_baseline)


def _whole_run(needs: Sequence[coverage.Need | None]) -> WholeRun | None:
    asked = [need for need in needs if need and need.is_possible]
    real_steps = tuple(sorted({step for need in asked for step in need.real_steps}))
    return WholeRun(real_steps, max(need.seconds_allowed for need in asked)) if asked else None


def _in_one_job(
    first: Launch, order: Sequence[Variant], earlier: Sequence[Trial], needs: Sequence[_Needs]
) -> list[Launch]:
    """A launch for each side, or none if they cannot share a job."""
    if first.steps is None:
        return []
    # In a pod, both sides of a command would write their checkpoints to the same folder.
    has_own_output = first.spec.trainer != "command" or re.search(
        "{output_dir}|FMS_PERF_OUTPUT_DIR", str(first.workload)
    )
    if first.whole_run and first.image and not has_own_output:
        return []
    # Without pairs to show that bursts are safe, the sides train one after the other.
    pairs = [pair for each in needs if not each.table.turns_mislead for pair in each.table.scored]
    by_shape = any(each.table.warms_up_by_shape for each in needs)
    measured = turn_taking.measured_steps(first.steps, first.repeat, pairs, by_shape=by_shape)
    sides = turn_taking.sides(first.spec, order, earlier, pairs, measured)
    slots = [first.slot.model_copy(update={"variant": side.variant.name}) for side in sides]
    return [
        replace(first, slot=slot, variant=side.variant, sides=sides) for slot, side in zip(slots, sides, strict=True)
    ]


def _of(trials: Sequence[Trial], variant: Variant) -> list[Trial]:
    return [trial for trial in trials if trial.slot.variant == variant.name]
