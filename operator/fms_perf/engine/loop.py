"""Runs a plan to its end. All state is in the store, so a second call goes on where the first was stopped."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fms_perf.backends.base import Backend
from fms_perf.engine import finishing, limits, rounds
from fms_perf.engine.gpu import GpuFetcher, GpuSource
from fms_perf.engine.pins import Pins
from fms_perf.errors import UsageError
from fms_perf.judge.paired import outlook
from fms_perf.judge.paired.precedents import workload_of
from fms_perf.plan import for_spec
from fms_perf.plan.bisect.overlays import Sources
from fms_perf.plan.compare import ComparePlan
from fms_perf.plan.launch import Plan, Round
from fms_perf.redaction import given
from fms_perf.result.model import Result
from fms_perf.spec.benchmark import Benchmark
from fms_perf.spec.rules import ConfigOf
from fms_perf.store import Run
from fms_perf.tables import Table
from fms_perf.trial import Trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunState:
    """How far a run has come."""

    trials: Sequence[Trial]
    """Those that are stored."""
    message: str = ""
    """What is going on. It changes only with the state of a job."""
    step: int = 0
    """The step that the running trial has reached."""
    finished: Trial | None = None
    """A trial that has just been stored."""


def measure(
    benchmark: Benchmark,
    run: Run,
    backend: Backend,
    *,
    progress: Callable[[RunState], None] = lambda _: None,
    gpu_source: GpuSource | None = None,
    config_of: ConfigOf | None = None,
    sources: Sources | None = None,
    reference: Table | None = None,
    command: str = "",
) -> Result:
    """Measures, stores the result and its report, and returns it.

    `progress` is called many times a second. Whatever it raises, like Ctrl-C, removes the running jobs on its way out.
    """
    if lost := given.lost_settings(benchmark.document()):
        raise UsageError(f"{lost[0]} was blanked when this was stored. Put its value back, in the file or with --set.")
    benchmark = finishing.safely_named(benchmark)
    spec = benchmark.spec
    plan = for_spec(spec, config_of, sources)
    if isinstance(plan, ComparePlan):
        run.take_history({workload_of(cell.spec) for cell in plan.running})
        plan = for_spec(spec, config_of, sources, run.history())
    trials = run.trials()
    backend.prepare(spec)
    pins = Pins(backend, trials)
    for variant in spec.certain_variants:
        pins.resolve(spec, variant)
    for trial in trials:
        if (trial.slot.cell, trial.slot.pair) == (trials[-1].slot.cell, trials[-1].slot.pair):
            backend.remove(trial.name)

    with GpuFetcher(gpu_source, run) as fetcher:

        def next_round() -> Round:
            """GPU metrics can discard a pair, so a plan has ended only once it has seen them all."""
            nonlocal plan
            fetcher.merge_into(trials)
            if launches := plan.next_round(trials):
                return launches
            if fetcher.wait():
                fetcher.merge_into(trials)
                plan = for_spec(spec, config_of, sources, run.history())  # the old one may take a cell for finished
                return plan.next_round(trials)
            return ()

        has_warned = False
        while launches := next_round():
            has_warned = has_warned or _warn_of_shortfall(plan, spec.decision.budget, trials)
            allowed = limits.Limits.of(spec.decision, trials, launches)
            if allowed.device_seconds <= 0:
                break
            backend.check_fit(launches)
            named = {launch.job_name(benchmark.metadata.name, run.id): launch for launch in launches}
            for trial in rounds.run(named, backend, pins, run, allowed, partial(_report, progress, trials)):
                trials.append(trial)
                fetcher.fetch(trial)
                progress(RunState(trials, finished=trial))
        fetcher.wait()
        fetcher.merge_into(trials)

    findings = [*limits.findings(trials, refused=launches), *fetcher.findings()]
    judged = plan.result(trials)
    if isinstance(plan, ComparePlan):
        run.leave(plan.precedents(trials))
    return finishing.finish(run, benchmark, judged, trials, findings=findings, reference=reference, command=command)


def _warn_of_shortfall(plan: Plan, budget: float | None, trials: Sequence[Trial]) -> bool:
    for comparison in plan.result(trials).comparisons if budget and isinstance(plan, ComparePlan) else ():
        if warning := outlook.shortfall(comparison, budget, trials):
            log.warning("%s", warning)
            return True
    return False


def _report(progress: Callable[[RunState], None], trials: Sequence[Trial], message: str, step: int) -> None:
    progress(RunState(trials, message, step))
