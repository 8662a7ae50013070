"""`fms-perf collect`."""

from fms_perf.cli.options import CURRENT_CLUSTER, DEFAULT_RESULTS, ClusterFlags, Output, Results
from fms_perf.errors import UsageError


def collect(
    *,
    name: str | None = None,
    delete: bool = False,
    results: Results = DEFAULT_RESULTS,
    output: Output = "table",
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Record the jobs that were rendered and applied by hand, once they have ended, and compare them.

    Parameters
    ----------
    name
        Only the jobs of this Benchmark.
    delete
        Delete the jobs once they are stored.
    """
    import shlex
    import shutil
    import sys
    import tempfile
    import time
    from pathlib import Path

    from fms_perf import report, store
    from fms_perf.backends.kube import client, collecting, monitoring
    from fms_perf.cli.output import show
    from fms_perf.engine.gpu import GpuFetcher
    from fms_perf.judge.recorded import collected
    from fms_perf.report.command import reproducing
    from fms_perf.result.model import Result, worst

    connected = client.connect(cluster.kubeconfig, cluster.context, cluster.namespace)
    batches = collecting.find(connected, name)
    if not batches:
        raise UsageError(
            f"The namespace {connected.namespace} has no rendered jobs{f' of {name}' if name else ''}. "
            "Apply some with `fms-perf render IMAGE | oc apply -f -`, or choose the namespace with -n."
        )
    source = monitoring.source(connected, cluster.prometheus_url)
    parts: list[Result] = []
    for batch in batches:
        # The run is made only at the end: an unfinished one would be resumed as if its trials had been paired.
        with tempfile.TemporaryDirectory() as folder:
            trials = collecting.read(connected, batch, Path(folder))
            with store.open_run(results, batch.benchmark, batch.run_id) as run, GpuFetcher(source, run) as fetcher:
                stored = {trial.name for trial in run.trials()}  # their pods and logs may have gone since
                for trial in (trial for trial in trials if trial.name not in stored):
                    for log in Path(folder).glob(f"{trial.name}.*.log"):
                        shutil.move(log, run.trial_folder / log.name)
                    run.add(trial)
                    fetcher.fetch(trial)
                trials = fetcher.merged(run.trials(), wait=True)
                result = collected.judge(batch.benchmark.spec, trials)
                about = {"name": batch.benchmark.metadata.name, "run": run.id, "finished": time.time()}
                about |= {"command": reproducing(sys.argv[1:]), "findings": [*result.findings, *fetcher.findings()]}
                parts.append(result.model_copy(update=about))
                run.finish(parts[-1], report.render(parts[-1], "html", trials, run.earlier_results()))
        print(f"Report: {shlex.quote(str(run.path / 'report.html'))}", file=sys.stderr)
        if delete:
            collecting.delete(connected, batch)

    verdicts = [part.verdict for part in parts if part.verdict]
    lists = "comparisons", "findings", "cells"
    whole = {field: [entry for part in parts for entry in getattr(part, field)] for field in lists} | {
        "verdict": worst(verdicts) if verdicts else None,
        "error": next((part.error for part in parts if part.error), None),
        "device_seconds": sum(part.device_seconds for part in parts),
    }
    return show(parts[-1].model_copy(update=whole), output, trials)
