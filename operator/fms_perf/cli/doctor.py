"""`fms-perf doctor`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.errors import FmsPerfError, RunError

if TYPE_CHECKING:
    from fms_perf.backends.kube.checks import Check
    from fms_perf.spec.benchmark import Benchmark, Spec


def doctor(
    *variants: str,
    filename: options.File | None = None,
    reference: Path | None = None,
    flags: options.BenchmarkFlags = options.NO_FLAGS,
    cluster: options.ClusterFlags = options.CURRENT_CLUSTER,
    results: options.Results = options.DEFAULT_RESULTS,
    output: Annotated[options.Format, Parameter(name=["--output", "-o"])] = "table",
    dry_run: Annotated[Literal["none", "client"], Parameter(show=False)] = "none",
) -> int:
    """Check permissions, CRDs, GPUs, quota, claims, Secrets, the registry and Prometheus, and say how to mend each.

    It takes the arguments of compare-images or run, and creates nothing. The exit code is 3 if a check failed.

    Parameters
    ----------
    variants
        Tags or image references to look up. With none, the repository is checked.
    reference
        A table or stored run that must be readable.
    output
        json, or else a table.
    """
    import dataclasses
    import itertools
    import json

    from fms_perf.report.text import plain

    is_named = bool(variants or filename or flags.from_job)
    benchmark = flags.named(list(variants) if is_named else ["latest"], filename, cluster)
    is_local = benchmark.spec.backend_name == "local"
    where = _machine(benchmark.spec) if is_local else _cluster(benchmark, cluster, with_images=is_named)
    checks = []
    for check in itertools.chain(where, _files(results, reference)):
        checks.append(check)
        if output != "json":
            print(f"{check.status:<9}{check.name:<13}{plain(check.message)}", flush=True)
            if check.next_step:
                print(" " * 22 + plain(check.next_step))
    if output == "json":
        print(json.dumps({"checks": list(map(dataclasses.asdict, checks))}, indent=2))
    return RunError.exit_code if any(check.status == "failed" for check in checks) else 0


def _cells(spec: Spec) -> list[Spec]:
    """Those that would run, the one with the most GPUs first."""
    from fms_perf.clients import hub
    from fms_perf.spec import matrix

    cells = [cell.spec for cell in matrix.expand(spec, hub.folder_config) if cell.runs] or [spec]
    return sorted(cells, key=lambda cell: -cell.workload.gpus * cell.workload.nodes * cell.concurrency)


def _cluster(benchmark: Benchmark, flags: options.ClusterFlags, *, with_images: bool) -> Iterator[Check]:
    from fms_perf.backends.kube.checks import Checkup

    cells = _cells(benchmark.spec)
    images = [cell.image_of(variant) or "" for cell in cells for variant in cell.variants] if with_images else []
    return Checkup(flags.connect(benchmark), cells[0], list(dict.fromkeys(images)), flags.prometheus_url).run()


def _machine(spec: Spec) -> Iterator[Check]:
    from fms_perf.backends import environments, local
    from fms_perf.backends.kube.checks import Check

    largest, present = _cells(spec)[0], len(local.visible_gpus())
    wanted = largest.workload.gpus * sum(member.count for _, member in largest.members())
    if 0 < present < wanted:
        yield Check("machine", "failed", f"{wanted} GPUs are needed at once, and there are {present}.", "Lower --gpus.")
    else:
        yield Check("machine", "ok", f"Trials run here, on {'GPUs' if present and wanted else 'the CPU'}.")
    for variant in {(each.python, each.packages): each for each in spec.certain_variants}.values():
        try:
            environments.check(variant)
        except FmsPerfError as error:
            yield Check("environment", "failed", str(error))
        else:
            yield Check("environment", "ok", f"{variant.name} can be run.")


def _files(results: Path, reference: Path | None) -> Iterator[Check]:
    from fms_perf.backends.kube.checks import Check

    nearest = next(folder for folder in (results.absolute(), *results.absolute().parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield Check("results", "failed", f"Results cannot be stored in {results}.", "Choose another --results.")
    if reference:
        from fms_perf.engine import references

        try:
            references.read(reference)
        except FmsPerfError as error:
            yield Check("reference", "failed", str(error))
        else:
            yield Check("reference", "ok", f"{reference} can be compared with.")
