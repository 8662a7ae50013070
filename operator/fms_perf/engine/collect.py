"""Jobs that were applied by hand, as stored runs."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fms_perf import redaction, store
from fms_perf.backends.kube import collecting
from fms_perf.backends.kube.client import Cluster
from fms_perf.engine import finishing
from fms_perf.engine.gpu import GpuFetcher, GpuSource
from fms_perf.judge.recorded import collected
from fms_perf.result.model import Result, worst


def record(
    cluster: Cluster, batch: collecting.Batch, results: Path, gpu_source: GpuSource | None, command: str
) -> tuple[Result, store.Run]:
    """Waits for the batch's jobs to end, then stores and judges them."""
    benchmark = finishing.safely_named(batch.benchmark)
    # The run is made only at the end: an unfinished one would be resumed as if its trials had been paired.
    with tempfile.TemporaryDirectory() as folder:
        ended = collecting.read(cluster, batch, Path(folder))
        with store.open_run(results, benchmark, batch.run_id) as run, GpuFetcher(gpu_source, run) as fetcher:
            stored = {trial.name for trial in run.trials()}  # their pods and logs may have gone since
            for trial in (trial for trial in ended if trial.name not in stored):
                for log in Path(folder).glob(f"{trial.name}.*.log"):
                    shutil.move(log, run.trial_folder / log.name)
                slot = trial.slot.model_copy(update={"variant": redaction.masked(trial.slot.variant)})
                run.add(trial.model_copy(update={"slot": slot}))
                fetcher.fetch(trial)
            fetcher.wait()
            trials = run.trials()
            judged = collected.judge(benchmark.spec, trials)
            return finishing.finish(run, benchmark, judged, trials, findings=fetcher.findings(), command=command), run


def combined(parts: Sequence[Result]) -> Result:
    """The results of several batches as one, under the name of the last."""
    verdicts = [part.verdict for part in parts if part.verdict]
    lists = "comparisons", "findings", "cells"
    whole = {field: [entry for part in parts for entry in getattr(part, field)] for field in lists} | {
        "verdict": worst(verdicts) if verdicts else None,
        "error": next((part.error for part in parts if part.error), None),
        "device_seconds": sum(part.device_seconds for part in parts),
    }
    return parts[-1].model_copy(update=whole)
