"""A sweep: rounds in which every remaining variant runs once, on one node and with one seed."""

from collections.abc import Sequence

from fms_perf.errors import UsageError
from fms_perf.judge.sweep import ranking
from fms_perf.judge.sweep.race import Race
from fms_perf.plan.launch import FIRST_SEED, Launch, Round
from fms_perf.result.model import Result
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.sweep import Sweep
from fms_perf.trial import Trial


class SweepPlan:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.sweep = spec.sweep or Sweep()
        self.variants = {variant.name: variant for variant in spec.variants}
        if spec.matrix or spec.concurrency > 1 or spec.models:
            raise UsageError("A sweep ranks its variants on one workload: drop the matrix, GPU list or concurrency.")
        for name in (*self.sweep.words, self.sweep.base):
            if name is not None and name not in self.variants:
                raise UsageError(f"The sweep names {name!r}, which is none of the variants.")
        if self.sweep.words and not spec.workload.command:
            raise UsageError("sweep.words are appended to workload.command, but there is none. Use a variant's args.")

    def next_round(self, trials: Sequence[Trial]) -> Round:
        slot = Race(self.spec, trials).turn
        if slot is None:
            return ()
        command = (*self.spec.workload.command, *self.sweep.words.get(slot.variant, ()))
        spec = self.spec.model_copy(update={"workload": self.spec.workload.model_copy(update={"command": command})})
        # A retry is free to move: the node may be what went wrong.
        peers = [t for t in trials if t.slot.pair == slot.pair and t.outcome == "ok" and slot.is_ordinary]
        nodes = tuple(peers[-1].placement.nodes) if peers else ()
        steps = None if spec.decision.full else spec.decision.steps
        return (Launch(slot, spec, self.variants[slot.variant], steps, FIRST_SEED + slot.pair, nodes),)

    def result(self, trials: Sequence[Trial]) -> Result:
        race = Race(self.spec, trials)
        return Result(
            verdict="inconclusive" if race.turn else None,
            error=ranking.error(race),
            device_seconds=sum(trial.device_seconds for trial in trials),
            ranking=ranking.rank(race),
        )
