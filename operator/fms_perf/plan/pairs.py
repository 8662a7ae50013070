"""Paired runs of a baseline and its candidates, until each has a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fms_perf.judge.paired import comparison, pairing
from fms_perf.judge.paired.pairing import Pairing
from fms_perf.plan import length
from fms_perf.plan.launch import FIRST_SEED, Launch, Round
from fms_perf.result.model import Comparison
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import INTERRUPTED, Slot, Trial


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

    def next_round(self, trials: Sequence[Trial]) -> Round:
        """One launch for each open block. Empty once every comparison is final."""
        own = self.own(trials)
        last = max((trial.slot.pair for trial in own), default=0)
        # The first block runs alone, since it tells the length. Then they open `parallel` at a time.
        width = self.spec.decision.parallel
        first = last and last - (last - 1) % width
        return self._wave(own, first, width if first else 1) or self._wave(own, first + width if first else 1, width)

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
            results.append(self._compare(candidate, self._pairing(own, candidate)).model_copy(update=details))
        return results

    def own(self, trials: Sequence[Trial]) -> list[Trial]:
        return [trial for trial in trials if (trial.slot.cell, trial.slot.stage) == (self.cell, self.stage)]

    def _pairing(self, own: Sequence[Trial], candidate: Variant) -> Pairing:
        return pairing.match_up(_of(own, self.baseline), _of(own, candidate), adaptive=not self.spec.decision.steps)

    def _compare(self, candidate: Variant, pairs: Pairing) -> Comparison:
        return comparison.compare((self.baseline.name, candidate.name), pairs, self.spec.decision, self.tests)

    def _wave(self, own: Sequence[Trial], first: int, width: int) -> Round:
        earlier = [trial for trial in own if trial.slot.pair < first]
        pairings = [(candidate, self._pairing(earlier, candidate)) for candidate in self.candidates]
        undecided = [(candidate, pairs) for candidate, pairs in pairings if not self._compare(candidate, pairs).final]
        if not undecided:
            return ()
        variants = [self.baseline, *(candidate for candidate, _ in undecided)]
        lengths = [length.next_steps(self.spec.decision, pairs.scored, earlier) for _, pairs in undecided]
        scored = [len(pairs.scored) for _, pairs in undecided]
        launches = []
        for lane in range(min(width, self.spec.decision.max_runs - min(scored))):
            block = [trial for trial in own if trial.slot.pair == first + lane]
            turn = min(scored) + lane
            order = variants[turn % len(variants) :] + variants[: turn % len(variants)]
            due = [variant for variant in order if not _of(block, variant)]
            if due and not any(map(self._spoils_block, block)):
                launches.append(
                    Launch(
                        Slot(variant=due[0].name, cell=self.cell, stage=self.stage, pair=first + lane),
                        self.spec,
                        due[0],
                        steps=block[0].step_limit if block else max(lengths, key=lambda steps: steps or 0),
                        seed=FIRST_SEED + turn,
                        nodes=next((tuple(trial.placement.nodes) for trial in block if trial.placement.nodes), ()),
                        lane=lane,
                    )
                )
        return tuple(launches)

    def _spoils_block(self, trial: Trial) -> bool:
        baseline_failed = trial.slot.variant == self.baseline.name and trial.outcome != "ok"
        return trial.outcome in INTERRUPTED or (baseline_failed and not self.despite_baseline)


def _of(trials: Sequence[Trial], variant: Variant) -> list[Trial]:
    return [trial for trial in trials if trial.slot.variant == variant.name]
