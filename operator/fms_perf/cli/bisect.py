"""`bisect`: lists the candidates between two ends into a Benchmark, which then runs like any other."""

import os
import re
import sys
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.cli.measure import DryRun, measure
from fms_perf.errors import RunError, UsageError

if TYPE_CHECKING:
    from fms_perf.spec.benchmark import Benchmark, Spec
    from fms_perf.spec.variant import Variant

Over = Literal["auto", "tags", "releases", "packages"]


def bisect(
    good: str,
    bad: str,
    /,
    *,
    over: Over = "auto",
    candidates: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    until: Literal["package", "variant"] = "package",
    flags: options.BenchmarkFlags = options.NO_FLAGS,
    cluster: options.ClusterFlags = options.CURRENT_CLUSTER,
    results: options.Results = options.DEFAULT_RESULTS,
    output: options.Output = "table",
    dry_run: DryRun = "none",
) -> int:
    """Find the first bad image or release, and the guilty package.

    Parameters
    ----------
    good
        The tag, image, package==version or environment that is fine.
    bad
        The one that is slower, needs more memory or fails.
    over
        What to search. By default the tags between two images of one repository, or the releases between two
        versions of one package, and otherwise the packages that differ.
    candidates
        Search these instead, in order from good to bad.
    until
        Stop at the first bad variant, or go on to the packages that make it bad.
    """
    from fms_perf.report.text import plain

    if candidates and over in ("releases", "packages"):
        raise UsageError(f"--candidates names what to search, so it cannot go with --over {over}.")
    listed = list(dict.fromkeys(candidates or ()))
    # A whole list of tags may be given, ends and all.
    listed = listed[listed.index(good) + 1 :] if good in listed else listed
    if bad in (candidates or ()) and bad not in listed and bad != good:
        raise UsageError(f"--candidates has {bad} before {good}. List them from good to bad.")
    listed = listed[: listed.index(bad)] if bad in listed else listed
    benchmark = flags.comparing([good, *listed, bad], bisect={"until": until})
    benchmark = benchmark if candidates else with_candidates(benchmark, over)
    if dry_run != "none":
        print(*(plain(variant.name) for variant in benchmark.spec.variants), sep="\n")
        return 0
    return measure(benchmark, cluster, results, output)


def with_candidates(benchmark: "Benchmark", over: Over = "auto") -> "Benchmark":
    """The bisection between the two variants of a Benchmark, with the tags or releases that lie between them."""
    from fms_perf.spec import files

    spec = benchmark.spec
    good, bad = spec.variants
    between = None
    if over in ("auto", "releases"):
        between = _releases(spec, good, bad)
    if over in ("auto", "tags") and between is None:
        between = _tags(spec, good, bad)
    if between is None and over in ("tags", "releases"):
        needs = "two images of one repository" if over == "tags" else "ends that differ in one package==version"
        raise UsageError(f"--over {over} needs {needs}, not {good.name} and {bad.name}.")
    document = benchmark.document()
    variants = [variant.model_dump(mode="json", exclude_defaults=True) for variant in (good, *(between or ()), bad)]
    document["spec"] = {"bisect": {}} | document["spec"] | {"variants": variants}
    return files.validate(document, "")


def _releases(spec: "Spec", good: "Variant", bad: "Variant") -> "list[Variant] | None":
    from fms_perf.clients import releases
    from fms_perf.plan.bisect.overlays import changed_pin, laid_over

    if not (change := changed_pin(good, bad)):
        return None
    name, first, last = change
    found = releases.between(name, first, last, {**os.environ, **spec.workload.env})
    return [laid_over(good, {name: str(release)}) for release in found]


def _tags(spec: "Spec", good: "Variant", bad: "Variant") -> "list[Variant] | None":
    from fms_perf.clients import registry

    if not good.image or not bad.image or good.packages != bad.packages:
        return None
    first, last = (registry.parse(str(spec.image_of(end))) for end in (good, bad))
    if first == last or (first.host, first.path) != (last.host, last.path):
        return None
    try:
        tags = sorted(registry.tags(first.repository), key=lambda tag: (tag.time, _natural(tag.name)))
        ends = [registry.pin(str(spec.image_of(end))).rpartition("@")[2] for end in (good, bad)]
    except registry.Unreachable as error:
        raise RunError(f"{error} Name the tags with --candidates, or search --over packages.") from None
    # An image with several tags is one candidate, in the place of its earliest.
    images = {tag.digest: tag for tag in reversed(tags)}
    order = list(dict.fromkeys(tag.digest for tag in tags))
    if not all(end in images for end in ends):
        return None  # an image without a tag has no place in their order
    start, stop = map(order.index, ends)
    span = [images[digest] for digest in order[min(start, stop) : max(start, stop) + 1]][:: 1 if start < stop else -1]
    if len(order) > 2 and len({tag.time for tag in span}) < len(span):
        print("Tags of the same date are taken in the order of their names; --candidates gives yours.", file=sys.stderr)
    prefix = "" if good.image == first.tag else f"{first.repository}:"
    overlay = f"+{','.join(good.packages)}" if good.packages else ""
    return [good.model_copy(update={"name": prefix + t.name + overlay, "image": prefix + t.name}) for t in span[1:-1]]


def _natural(name: str) -> str:
    """A sort key by which v9 comes before v10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
