"""What jobs that were applied by hand can show. Nothing paired them in time or by node, so they count as unpaired."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from fms_perf.judge import cells as accounts
from fms_perf.judge.recorded import unpaired
from fms_perf.judge.rules import findings
from fms_perf.result.changes import Finding
from fms_perf.result.model import Result
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.matrix import expand
from fms_perf.trial import INTERRUPTED, NOT_STARTED, Stage, Trial


def judge(spec: Spec, trials: Sequence[Trial]) -> Result:
    cells = expand(spec)
    groups: dict[tuple[int, str], dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in sorted(trials, key=lambda trial: (trial.slot.cell, trial.slot.job)):
        runs = groups[trial.slot.cell, trial.slot.stage][trial.slot.variant]
        # Copies that ran at once shared their luck, so one of them stands for the round.
        if trial.outcome not in INTERRUPTED | NOT_STARTED and all(run.slot.pair != trial.slot.pair for run in runs):
            runs.append(trial)

    baseline, *candidates = (variant.name for variant in spec.variants)
    comparisons = []
    for (index, model), sides in groups.items():
        # Only the spec's own rule knows that a threshold was set to its default value.
        rule = (
            spec.decision
            if cells[index].spec.decision.model_dump() == spec.decision.model_dump()
            else cells[index].spec.decision
        )
        for candidate in candidates:
            if sides[baseline] and sides[candidate]:
                names, tests = (baseline, candidate), len(groups) * len(candidates)
                comparison = unpaired.compare(names, sides[baseline], sides[candidate], rule, tests=tests)
                key = cells[index].key | ({"model": model} if model else {})
                comparisons.append(comparison.model_copy(update={"cell": key, "cell_index": index}))

    failures = {trial.name: findings.failure("failure", trial) for trial in trials if trial.outcome != "ok"}
    result = Result.of(comparisons) if candidates else Result()
    whole = len(comparisons) == len(groups) * len(candidates) and len(failures) < len(trials)
    error = None if whole else next((f"{each.message} {each.next_step}" for each in failures.values()), None)
    unjudged = [failures[trial.name] for trial in trials if trial.outcome in INTERRUPTED | NOT_STARTED]
    return result.model_copy(
        update={
            "verdict": result.verdict if whole or result.verdict in (None, "regression") else "inconclusive",
            "error": result.error or error,
            "findings": [*(unjudged if candidates else failures.values()), *_crowding(trials)],
            "cells": accounts.account(cells, list(map(_as_its_own_run, trials)))
            if spec.matrix or not candidates
            else [],
        }
    )


def _as_its_own_run(trial: Trial) -> Trial:
    """A job that was applied beside others has its model's name as its stage. No other run tells of that model."""
    if trial.slot.is_ordinary:
        return trial
    return trial.model_copy(update={"slot": trial.slot.model_copy(update={"stage": Stage.alone(trial.slot.stage)})})


def _crowding(trials: Sequence[Trial]) -> list[Finding]:
    places = [trial.placement for trial in trials if trial.outcome not in NOT_STARTED]
    for one, other in itertools.combinations(places, 2):
        shared = sorted(set(one.nodes) & set(other.nodes))
        if shared and max(one.started, other.started) < min(one.finished, other.finished):
            message = f"Some of these jobs ran at the same time on {shared[0]}, and may have slowed each other."
            advice = "`fms-perf compare-images` runs them in pairs, one after the other, on one node."
            return [Finding(kind="shared-node", message=message, next_step=advice)]
    return []
