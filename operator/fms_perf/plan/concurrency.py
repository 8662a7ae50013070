"""Each model alone, then all together, for each variant, until it is known what that costs."""

from collections.abc import Sequence
from dataclasses import dataclass

from fms_perf import units
from fms_perf.errors import UsageError
from fms_perf.judge.measuring import figures
from fms_perf.judge.paired import failures, interference
from fms_perf.judge.paired.interference import Sample
from fms_perf.judge.rules import findings, metrics
from fms_perf.plan import length
from fms_perf.plan.launch import FIRST_SEED, Launch, Round
from fms_perf.plan.pairs import PairedRuns
from fms_perf.result.changes import Finding, Verdict
from fms_perf.result.model import Comparison, Interference, Result, worst
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.matrix import Cell
from fms_perf.spec.variant import Variant
from fms_perf.trial import INTERRUPTED, Slot, Stage, Trial

MAX_JOBS = 256
# Jobs are released within a fraction of a second of each other; their measured steps must last well beyond that.
_LEAST_SECONDS = 2


@dataclass(frozen=True)
class _Member:
    name: str
    spec: Spec
    jobs: range

    @property
    def stage(self) -> str:
        return Stage.alone(self.name)


class ConcurrentRuns:
    """The trials of one cell. A block, with one pair number, has for each variant a round together and a run of each
    model alone. With one variant the verdict is whether jobs disturb each other; with more, whether that, or the
    speed alone, got worse."""

    def __init__(self, cell: Cell, tests: float) -> None:
        self.cell, self.spec, self.rule = cell, cell.spec, cell.spec.decision
        self.members: list[_Member] = []
        self.jobs = 0
        for name, member in self.spec.members():
            workload = self.spec.workload
            changes = {"model": member.model or workload.model, "args": workload.args | member.args}
            spec = self.spec.model_copy(update={"workload": workload.model_copy(update=changes)})
            self.members.append(_Member(name, spec, range(self.jobs, self.jobs + member.count)))
            self.jobs += member.count
        if self.jobs > MAX_JOBS:
            raise UsageError(f"A round of {self.jobs} jobs is over the limit of {MAX_JOBS}.")
        self.tests = tests * len(self.members) * min(2, len(self.spec.variants))

    def next_round(self, trials: Sequence[Trial]) -> Round:
        last = max((trial.slot.pair for trial in trials), default=0)
        return self._next_in(last, trials) or self._next_in(last + 1, trials)

    def result(self, trials: Sequence[Trial]) -> Result:
        return self._judge(trials)[0]

    def _next_in(self, number: int, trials: Sequence[Trial]) -> Round:
        earlier = [trial for trial in trials if trial.slot.pair < number]
        block = [trial for trial in trials if trial.slot.pair == number]
        result, final = self._judge(earlier)
        if final or any(trial.outcome in INTERRUPTED for trial in block):
            return ()
        turn = min((entry.rounds for entry in result.interference), default=0)
        steps = block[0].step_limit or length.FIRST if block else self._steps(earlier)
        parts: list[tuple[Variant, _Member | None]] = [
            (v, m) for v in self.spec.variants for m in (None, *self.members)
        ]
        for variant, member in parts[:: -1 if turn % 2 else 1]:
            if _of(block, variant, member.stage if member else Stage.TOGETHER):
                continue
            slot = Slot(variant=variant.name, cell=self.cell.index, pair=number, stage=Stage.TOGETHER)
            if member is None:
                gate = interference.gate(steps)
                return tuple(
                    Launch(slot.model_copy(update={"job": job}), m.spec, variant, steps, FIRST_SEED + turn, gate=gate)
                    for m in self.members
                    for job in m.jobs
                )
            # Alone, it runs where the model last ran, in this block if it has.
            peers = [t for t in trials if t.slot.is_together and t.slot.job == member.jobs[0]]
            peers += [t for t in block if t.slot.stage == member.stage]
            nodes = tuple(peers[-1].placement.nodes) if peers and peers[-1].outcome == "ok" else ()
            slot = slot.model_copy(update={"stage": member.stage})
            whole_run = self._alone(member).to_cover(earlier)
            return (Launch(slot, member.spec, variant, steps, FIRST_SEED + turn, nodes, whole_run=whole_run),)
        return ()

    def _alone(self, member: _Member) -> PairedRuns:
        baseline, *candidates = self.spec.variants
        key = self.cell.key | ({"model": member.name} if len(self.members) > 1 else {})
        return PairedRuns(member.spec, baseline, candidates, self.cell.index, key, member.stage, self.tests)

    def _steps(self, trials: Sequence[Trial]) -> int:
        if self.rule.steps:
            return self.rule.steps
        alone = [trial for trial in trials if not trial.slot.is_together and trial.outcome == "ok" and trial.probed]
        fastest = min((figures.of(trial).step_time or 1 for trial in alone), default=1)
        enough = min(int(1.25 * _LEAST_SECONDS / fastest), *(trial.planned_steps or 1000 for trial in alone), 1000)
        return max(enough, length.next_steps(self.rule, alone) or length.FIRST)

    def _samples(self, trials: Sequence[Trial], variant: Variant, member: _Member) -> dict[int, Sample]:
        """By block, for those in which every job ran."""
        samples = {}
        for alone in _of(trials, variant, member.stage):
            together = [trial for trial in _of(trials, variant, Stage.TOGETHER) if trial.slot.pair == alone.slot.pair]
            if len(together) == self.jobs and not any(map(failures.why_lost, (alone, *together))):
                own = [trial for trial in together if trial.slot.job in member.jobs]
                samples[alone.slot.pair] = interference.sample(alone, own, together)
        return samples

    def _judge(self, trials: Sequence[Trial]) -> tuple[Result, bool]:
        """The result so far, and whether it is final."""
        entries: list[Interference] = []
        apart: set[int] = set()
        comparisons: list[Comparison] = []
        baseline, *candidates = self.spec.variants
        for member in self.members:
            comparisons += self._alone(member).comparisons(trials)
            samples = {}
            for variant in self.spec.variants:
                found = self._samples(trials, variant, member)
                apart |= {number for number, sample in found.items() if sample.overlap < interference.LEAST_OVERLAP}
                samples[variant.name] = {number: sample for number, sample in found.items() if number not in apart}
                if samples[variant.name]:
                    reference = samples[baseline.name] if variant is not baseline else {}
                    entries.append(self._entry(variant, member, samples[variant.name], reference))

        changes = [entry.against_baseline if candidates else entry.slowdown for entry in entries]
        verdicts: list[Verdict] = [change.verdict for change in changes if change]
        verdicts += ["inconclusive"] * (len(verdicts) < len(self.members) * max(1, len(candidates)))
        speed = Result.of(comparisons) if candidates else Result()
        verdict = worst([*verdicts, *filter(None, [speed.verdict])])
        rounds = min((entry.rounds for entry in entries), default=0)
        blocks = len({trial.slot.pair for trial in trials})
        failed = [trial for trial in trials if trial.outcome not in ("ok", "over-budget")]
        notes = [findings.failure("failure", failed[-1], f" in {failed[-1].slot.stage}")] if failed else []
        notes += [_apart(len(apart))] if apart else []
        broken = len({t.slot.pair for t in failed if t.outcome not in INTERRUPTED}) >= 2 and not rounds
        gave_up = broken or blocks - rounds > failures.REPEATS + rounds // 2
        error = speed.error or (notes[0].message if gave_up and notes and verdict == "inconclusive" else None)
        decided = "inconclusive" not in verdicts and all(comparison.final for comparison in comparisons)
        failing = any(comparison.outcomes != ("ok", "ok") for comparison in comparisons)
        worse = bool(candidates) and verdict == "regression" and rounds > 0
        final = decided or worse or failing or gave_up or rounds >= self.rule.max_runs
        return Result(
            verdict=verdict, error=error, comparisons=comparisons, interference=entries, findings=notes
        ), final

    def _entry(
        self, variant: Variant, member: _Member, samples: dict[int, Sample], reference: dict[int, Sample]
    ) -> Interference:
        def judged(pairs: list[tuple[float, float]]) -> metrics.Judged:
            before, after = zip(*pairs, strict=True)
            return metrics.paired(before, after, self.rule.threshold, self.rule.max_runs, self.tests)

        shared = [(reference[number], sample) for number, sample in samples.items() if number in reference]
        ratios = [(before.together / before.alone, after.together / after.alone) for before, after in shared]
        return Interference(
            variant=variant.name,
            model=member.name,
            cell=self.cell.key,
            jobs=len(member.jobs),
            rounds=len(samples),
            slowdown=judged([(sample.alone, sample.together) for sample in samples.values()])[0],
            overlap=min(sample.overlap for sample in samples.values()),
            against_baseline=judged(ratios)[0] if ratios else None,
        )


def _apart(rounds: int) -> Finding:
    return Finding(
        kind="no-overlap",
        message=f"In {units.count(rounds, 'round')}, not scored, the jobs were not all training at the same time.",
        next_step="Give the workload enough steps that no job ends before the others, and the cluster room for all.",
    )


def _of(trials: Sequence[Trial], variant: Variant, stage: str) -> list[Trial]:
    return [trial for trial in trials if (trial.slot.variant, trial.slot.stage) == (variant.name, stage)]
