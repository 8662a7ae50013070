"""A package that no trial loaded was not measured, however alike the two sides are."""

from collections.abc import Sequence

from fms_perf.result.changes import Finding
from fms_perf.trial import Measurement


def unused_packages(baseline: Sequence[Measurement], candidate: Sequence[Measurement]) -> Finding | None:
    """Names the compared packages that differ between the sides, and that neither side imported."""
    if not (baseline and candidate):
        return None
    reports = [report for run in (*baseline, *candidate) for report in run.imported.items()]
    unused = {name for name, _ in reports} - {name for name, imported in reports if imported}
    names = sorted(name for name in unused if baseline[0].packages.get(name) != candidate[0].packages.get(name))
    if not names:
        return None
    return Finding(
        kind="not-imported",
        message=f"No trial imported {' or '.join(names)}, so this says nothing about {'them' if names[1:] else 'it'}.",
        next_step="Run a program that does, with --command or --from.",
    )
