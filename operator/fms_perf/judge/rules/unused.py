"""A package that no trial loaded was not measured, however alike the two sides are."""

from collections.abc import Sequence

from fms_perf.judge.measuring import differences
from fms_perf.result.changes import Finding
from fms_perf.trial import Measurement


def unused_packages(baseline: Sequence[Measurement], candidate: Sequence[Measurement]) -> Finding | None:
    """Names the compared packages that differ between the sides, and that the job replaced or never imported."""
    if not (baseline and candidate):
        return None
    old, new = baseline[0], candidate[0]
    if replaced := [
        name
        for name in differences.packages(old.packages | old.replaced, new.packages | new.replaced)
        if name in old.replaced | new.replaced and (differences.is_suspect(name) or name in new.imported)
    ]:
        return Finding(
            kind="replaced",
            message=f"The job installs its own {' and '.join(replaced)}, so the versions to compare did not both run.",
            next_step="Take that out of the job's `pip install`, or out of its packages_to_install.",
        )
    reports = [report for run in (*baseline, *candidate) for report in run.imported.items()]
    unused = {name for name, _ in reports} - {name for name, imported in reports if imported}
    names = sorted(name for name in unused if old.packages.get(name) != new.packages.get(name))
    if not names:
        return None
    return Finding(
        kind="not-imported",
        message=f"No trial imported {' or '.join(names)}, so this says nothing about {'them' if names[1:] else 'it'}.",
        next_step="Run a program that does, with --command or --from.",
    )
