"""`bisect`: lists the candidates between two ends into a Benchmark, which then runs like any other."""

from typing import Annotated, Literal

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.cli.measure import DryRun, measure
from fms_perf.errors import UsageError

Over = Literal["auto", "tags", "releases", "packages"]


def bisect(
    good: str,
    bad: str,
    /,
    *,
    over: Over = "auto",
    candidates: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    git: str | None = None,
    until: Literal["variant", "package", "release", "commit"] = "commit",
    flags: options.BenchmarkFlags = options.NO_FLAGS,
    cluster: options.ClusterFlags = options.CURRENT_CLUSTER,
    results: options.Results = options.DEFAULT_RESULTS,
    output: options.Output = "table",
    dry_run: DryRun = "none",
) -> int:
    """Find the first bad image, the guilty package, its release and its commit.

    Parameters
    ----------
    good
        The tag, image, package==version, 'package @ git+URL@REVISION' or environment that is fine.
    bad
        The one that is slower, needs more memory or fails.
    over
        What to search. By default the tags between two images of one repository, the releases or commits
        between two versions of one package, and otherwise the packages that differ.
    candidates
        Search these instead, in order from good to bad.
    git
        The guilty package's git repository, to go on from its first bad release to a commit.
    until
        Stop at the first bad variant, the guilty package or its release.
    """
    from fms_perf.engine.candidates import with_candidates
    from fms_perf.report.text import plain

    if candidates and over in ("releases", "packages"):
        raise UsageError(f"--candidates names what to search, so it cannot go with --over {over}.")
    listed = list(dict.fromkeys(candidates or ()))
    # A whole list of tags may be given, ends and all.
    listed = listed[listed.index(good) + 1 :] if good in listed else listed
    if bad in (candidates or ()) and bad not in listed and bad != good:
        raise UsageError(f"--candidates has {bad} before {good}. List them from good to bad.")
    listed = listed[: listed.index(bad)] if bad in listed else listed
    benchmark = flags.comparing([good, *listed, bad], cluster, bisect={"until": until, "git": git})
    benchmark = benchmark if candidates else with_candidates(benchmark, over)
    if dry_run != "none":
        print(*(plain(variant.name) for variant in benchmark.spec.variants), sep="\n")
        return 0
    return measure(benchmark, cluster, results, output)
