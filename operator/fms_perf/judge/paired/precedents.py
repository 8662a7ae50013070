"""Which earlier comparisons bear on a table of evidence, and what it leaves to later ones."""

import hashlib
import json
import statistics
from collections.abc import Sequence

from fms_perf import redaction
from fms_perf.judge.paired import coverage
from fms_perf.judge.paired.evidence import Evidence
from fms_perf.judge.rules import metrics, modes, noise
from fms_perf.judge.rules.noise import Precedent, Scatter
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.result.changes import PASSES, SPEED_METRICS, Verdict
from fms_perf.spec.benchmark import Spec

IN_THE_STEPS = ("step_time", "startup_time", "loss")
"""The metrics that running on to the program's end adds nothing to."""


def workload_of(spec: Spec) -> str:
    """A digest of all that sets a trial's length and noise, apart from its software and hardware."""
    # Stored workloads are masked, so this one is too.
    workload = redaction.masked_value(spec.workload.model_dump(mode="json", exclude_defaults=True))
    facts = [workload, spec.backend_name == "local", spec.decision.full, spec.decision.steps]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def apply(table: Evidence, history: Sequence[Precedent]) -> None:
    """`history` is that of the table's workload, the latest first."""
    hardware = _hardware(table)
    history = [each for each in history if each.hardware == hardware]
    table.pairs_to_clear = min(noise.pairs_to_clear(history), table.rule.max_runs)
    is_open = len(table.scored) < MIN_PAIRS and coverage.need(table)
    has_run_on = any(row.pair.candidate.coverage for row in table.rows)
    for name, own in _scatter(table).items():
        if name in IN_THE_STEPS or not is_open:
            table.priors[name] = noise.prior(name, own, history)
        elif not has_run_on:  # or else what one pair measured is lent to the other, and their agreement says nothing
            table.priors[name] = noise.prior(name, own, ())


def left_by(table: Evidence, workload: str, verdict: Verdict) -> Precedent:
    times = [time for row in table.column(table.speed) if (time := getattr(row.after, table.speed))]
    is_erratic = table.failures.in_doubt or modes.find(times)
    return Precedent(
        workload=workload,
        hardware=_hardware(table),
        end="passed" if verdict in PASSES else "erratic" if is_erratic else "other",
        scatter=_scatter(table),
    )


def _hardware(table: Evidence) -> str:
    """With the way of measuring. Sides that share a job are more alike than two jobs."""
    runs = [pair.baseline for pair in table.scored]
    kinds = {str((run.environment.gpu, run.environment.cpu, run.placement.gpus, run.method)) for run in runs}
    return f"{sorted(kinds)}, {max((run.placement.sides for run in runs), default=1)} to a job"


def _scatter(table: Evidence) -> dict[str, Scatter]:
    """Over all scored pairs, the first with its cold caches too: the next comparison will begin in the same way."""
    scatter = {}
    for name in table.expected:
        rows = [row for row in table.rows if row.is_scored and row.change(name) is not None]
        if len(rows) > 1:
            steps = statistics.fmean(row.pair.variance_from_steps for row in rows) if name in SPEED_METRICS else 0
            scatter[name] = Scatter.of(*metrics.as_judged(name, [(row.before, row.after) for row in rows]), steps)
    return scatter
