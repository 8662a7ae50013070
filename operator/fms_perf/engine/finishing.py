"""The one way in which a run ends: judged, set against its reference, stamped and stored without secrets."""

import time
from collections.abc import Sequence

from fms_perf import redaction, report, units
from fms_perf.judge.measuring.ran import what_ran
from fms_perf.judge.recorded import reference as against_reference
from fms_perf.plan import for_spec
from fms_perf.redaction.records import masked_record
from fms_perf.result.changes import Finding
from fms_perf.result.model import Kind, Result
from fms_perf.spec.benchmark import Benchmark, Spec
from fms_perf.store import Run, write
from fms_perf.tables import Table
from fms_perf.trial import Trial


def finish(
    run: Run,
    benchmark: Benchmark,
    judged: Result,
    trials: Sequence[Trial],
    *,
    findings: Sequence[Finding] = (),
    reference: Table | None = None,
    command: str = "",
) -> Result:
    """Returns what it stored, so that `run`, `report` and `history` cannot disagree."""
    result = described(benchmark, judged.model_copy(update={"findings": [*findings, *judged.findings]}), trials)
    if reference is not None:
        result = against_reference.against(reference, result, benchmark.spec.decision)
    result = result.model_copy(update={"run": run.id, "command": command, "finished": time.time()})
    run.finish(result, report.render(result, "html", trials, run.earlier_results()))
    return result


INTERRUPTED = "interrupted.json"
"""In a run's folder. It is not `result.json`, since a run with that is never resumed."""


def interrupt(run: Run, benchmark: Benchmark, command: str) -> Result:
    """Stores what a run has shown so far, with its report."""
    trials = run.trials()
    result = so_far(run, benchmark, trials).model_copy(update={"command": command, "finished": time.time()})
    write(run.path / "report.html", report.render(result, "html", trials))
    write(run.path / INTERRUPTED, result.model_dump_json())
    return result


def so_far(run: Run, benchmark: Benchmark, trials: Sequence[Trial]) -> Result:
    """Of a run that has not reached its end. A regression that was shown stands, and nothing passes."""
    benchmark = safely_named(benchmark)
    judged = for_spec(benchmark.spec, history=run.history()).result(trials) if trials else Result()
    unsettled = {"verdict": "inconclusive", "reason": "the run did not reach its end"}
    message = f"The run did not reach its end. This is what its {units.count(len(trials), 'trial')} can show."
    changes = {
        "run": run.id,
        "verdict": "regression" if judged.verdict == "regression" else "inconclusive",
        "comparisons": [
            each if each.verdict in ("regression", "inconclusive") else each.model_copy(update=unsettled)
            for each in judged.comparisons
        ],
        "findings": [
            Finding(kind="interrupted", message=message, next_step="The same command resumes it."),
            *judged.findings,
        ],
    }
    return described(benchmark, judged.model_copy(update=changes), trials)


def described(benchmark: Benchmark, judged: Result, trials: Sequence[Trial]) -> Result:
    """With what it is a result of, and what it cost."""
    about = {
        "name": benchmark.metadata.name,
        "kind": _kind(benchmark.spec),
        "device_seconds": sum(trial.device_seconds for trial in trials),
        "ran": what_ran(trials),
    }
    return masked_record(judged).model_copy(update=about)


def safely_named(benchmark: Benchmark) -> Benchmark:
    """With no secret in the names of its variants, by which stored trials are matched with it. A sweep's
    variations are named after their arguments."""
    redaction.remember(benchmark.document())
    spec, masked = benchmark.spec, redaction.masked
    changes: dict[str, object] = {
        "variants": tuple(variant.model_copy(update={"name": masked(variant.name)}) for variant in spec.variants)
    }
    if spec.sweep:
        words = {masked(name): words for name, words in spec.sweep.words.items()}
        base = spec.sweep.base and masked(spec.sweep.base)
        changes["sweep"] = spec.sweep.model_copy(update={"words": words, "base": base})
    return benchmark.model_copy(update={"spec": spec.model_copy(update=changes)})


def _kind(spec: Spec) -> Kind:
    if spec.sweep or spec.bisect:
        return "sweep" if spec.sweep else "bisection"
    return "concurrency" if spec.is_concurrent else "comparison" if len(spec.variants) > 1 else "measurement"
