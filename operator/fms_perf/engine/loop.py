"""Runs a plan to its end. All state is in the store, so a second call goes on where the first was stopped."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fms_perf import report, units
from fms_perf.backends.base import Backend
from fms_perf.engine import rounds
from fms_perf.engine.gpu import GpuFetcher, GpuSource
from fms_perf.engine.limits import Limits
from fms_perf.engine.pins import Pins
from fms_perf.plan import for_spec
from fms_perf.result.changes import Finding
from fms_perf.result.model import Result
from fms_perf.spec.benchmark import Benchmark
from fms_perf.spec.rules import ConfigOf
from fms_perf.store import Run
from fms_perf.trial import Trial


@dataclass(frozen=True)
class Progress:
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
    progress: Callable[[Progress], None] = lambda _: None,
    gpu_source: GpuSource | None = None,
    config_of: ConfigOf | None = None,
    command: str = "",
) -> Result:
    """Measures, stores the result and its report, and returns it.

    `progress` is called many times a second. Whatever it raises, like Ctrl-C, removes the running jobs on its way out.
    """
    spec = benchmark.spec
    plan = for_spec(spec, config_of)
    trials = run.trials()
    backend.prepare(spec)
    pins = Pins(backend, trials)
    for variant in spec.certain_variants:
        pins.resolve(spec, variant)
    for trial in trials:
        if (trial.slot.cell, trial.slot.pair) == (trials[-1].slot.cell, trials[-1].slot.pair):
            backend.remove(trial.name)

    notes: list[Finding] = []
    with GpuFetcher(gpu_source, run) as fetcher:
        while launches := plan.next_round(trials := fetcher.merged(trials)):
            limits = Limits.of(spec.decision, trials, launches)
            if limits.device_seconds <= 0:
                notes.append(_out_of_budget(trials))
                break
            backend.check_fit(launches)
            named = {launch.job_name(benchmark.metadata.name, run.id): launch for launch in launches}
            for trial in rounds.run(named, backend, pins, run, limits, partial(_report, progress, trials)):
                trials.append(trial)
                fetcher.fetch(trial)
                progress(Progress(trials, finished=trial))
        trials = fetcher.merged(trials, wait=True)

    result = plan.result(trials)
    result = result.model_copy(
        update={
            "name": benchmark.metadata.name,
            "run": run.id,
            "command": command,
            "finished": time.time(),
            "device_seconds": sum(trial.device_seconds for trial in trials),
            "findings": [*notes, *result.findings, *fetcher.findings()],
        }
    )
    run.finish(result, report.render(result, "html", trials, run.earlier_results()))
    return result


def _report(progress: Callable[[Progress], None], trials: Sequence[Trial], message: str, step: int) -> None:
    progress(Progress(trials, message, step))


def _out_of_budget(trials: Sequence[Trial]) -> Finding:
    spent = units.duration(sum(trial.device_seconds for trial in trials))
    return Finding(
        kind="budget",
        message=f"The budget allows no more runs: {spent} of device time is spent.",
        next_step="Raise --budget to go further.",
    )
