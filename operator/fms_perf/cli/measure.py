"""`compare-images` and `run`, and the way from any Benchmark to its printed result."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from fms_perf import redaction
from fms_perf.cli import options
from fms_perf.errors import UsageError

if TYPE_CHECKING:
    from fms_perf.backends.base import Backend
    from fms_perf.result.model import Result
    from fms_perf.spec.benchmark import Benchmark
    from fms_perf.store import Run
    from fms_perf.tables import Table

DryRun = Annotated[Literal["none", "client"], Parameter(help="Show what would run, and run nothing.")]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with what the run had shown by then."""

    def __init__(self, result: Result, run: Run) -> None:
        self.result, self.run = result, run


def compare_images(
    baseline: str,
    /,
    *candidates: str,
    flags: options.BenchmarkFlags = options.NO_FLAGS,
    cluster: options.ClusterFlags = options.CURRENT_CLUSTER,
    results: options.Results = options.DEFAULT_RESULTS,
    output: options.Output = "table",
    dry_run: DryRun = "none",
) -> int:
    """Run images, packages or environments until there is a verdict.

    Each is a tag, an image reference, IMAGE+package==version, package==version, or the path of an environment.
    Exits with 0 for no regression, 1 for a regression, 2 for bad input, 3 if it could not run, 4 if inconclusive.

    Parameters
    ----------
    baseline
        What the others are compared with.
    candidates
        What to compare with it.
    """
    benchmark = flags.comparing([baseline, *candidates], cluster)
    if not (len(benchmark.spec.variants) > 1 or benchmark.spec.is_concurrent or benchmark.spec.matrix):
        raise UsageError(f"Name a candidate to compare with {baseline}, or --concurrency, or several --gpus.")
    return measure(benchmark, cluster, results, output, dry_run=dry_run)


def run(
    *variants: str,
    filename: options.File,
    reference: Path | None = None,
    flags: options.BenchmarkFlags = options.NO_FLAGS,
    cluster: options.ClusterFlags = options.CURRENT_CLUSTER,
    results: options.Results = options.DEFAULT_RESULTS,
    output: options.Output = "table",
    dry_run: DryRun = "none",
) -> int:
    """Run a Benchmark: variants, matrix, concurrency.

    Parameters
    ----------
    variants
        Images or packages to run instead of the file's own.
    reference
        A table or stored run to compare the cells with.
    """
    benchmark = flags.from_file(filename, list(variants))
    return measure(benchmark, cluster, results, output, dry_run=dry_run, reference=reference)


def measure(
    benchmark: Benchmark,
    cluster: options.ClusterFlags,
    results: Path,
    output: str,
    *,
    dry_run: str = "none",
    reference: Path | None = None,
    verbose: bool = False,
) -> int:
    """Measures, prints the result and returns the exit code."""
    from fms_perf.cli import preview
    from fms_perf.cli.output import show
    from fms_perf.clients import hub
    from fms_perf.engine import references

    redaction.remember(benchmark.document())
    table = references.read(reference) if reference else None
    if dry_run != "none":
        preview.show(benchmark, hub.folder_config, always=True, results=results)
        return 0
    preview.show(benchmark, hub.model_config, results=results)
    try:
        result, stored = measured(benchmark, cluster, results, reference=table, verbose=verbose)
    except Interrupted as interrupted:
        show(interrupted.result, output, interrupted.run.trials() if output == "html" else ())
        raise
    return show(result, output, stored.trials() if output == "html" else ())


def measured(
    benchmark: Benchmark,
    cluster: options.ClusterFlags,
    results: Path,
    *,
    reference: Table | None = None,
    verbose: bool = False,
) -> tuple[Result, Run]:
    """Measures with progress on standard error. An interrupted run of the same Benchmark is resumed."""
    from fms_perf import store
    from fms_perf.backends.choice import site_for
    from fms_perf.cli.progress import Display
    from fms_perf.clients import hub
    from fms_perf.engine import candidates, finishing, loop
    from fms_perf.report.command import reproducing

    redaction.remember(benchmark.document())
    site = site_for(benchmark, lambda: cluster.connect(benchmark), cluster.prometheus_url)
    with store.open_run(results, benchmark, setting=site.setting) as stored:
        if done := len(list(stored.trial_folder.glob("*.json"))):
            print(f"Resuming {stored.path}, which has {done} trials.", file=sys.stderr)
        command = reproducing(sys.argv[1:])
        try:
            with _closing(site.backend_for(stored.id)) as backend, Display(stored, verbose=verbose) as display:
                result = loop.measure(
                    benchmark,
                    stored,
                    backend,
                    progress=display,
                    gpu_source=site.gpu_source,
                    config_of=hub.model_config,
                    sources=candidates.Sources(benchmark.spec),
                    reference=reference,
                    command=command,
                )
        except KeyboardInterrupt:
            raise Interrupted(stored.result() or finishing.interrupt(stored, benchmark, command), stored) from None
        finally:
            if (page := stored.path / "report.html").exists():
                print(f"Report: {shlex.quote(str(page))}", file=sys.stderr)
    return result, stored


@contextmanager
def _closing(backend: Backend) -> Iterator[Backend]:
    """However the run ends, says what may still hold a GPU."""
    try:
        with closing(backend):
            yield backend
    finally:
        left = backend.left_behind()
        if isinstance(sys.exception(), KeyboardInterrupt):
            print(f"Interrupted. {left or 'No job is left running.'} The same command resumes.", file=sys.stderr)
        elif left:
            print(left, file=sys.stderr)
