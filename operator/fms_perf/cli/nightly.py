"""`nightly` and `accept`: a moving tag against a baseline that only a person moves."""

import secrets
import sys
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.errors import UsageError

if TYPE_CHECKING:
    from fms_perf.result.model import Result
    from fms_perf.spec.benchmark import Benchmark

DEFAULT_NAME = "nightly"


def nightly(
    candidate: str,
    /,
    *,
    baseline: str | None = None,
    filename: options.File | None = None,
    bisect: bool = False,
    webhook_url: Annotated[str | None, Parameter(env_var="FMS_PERF_WEBHOOK_URL")] = None,
    keep_logs: str | None = None,
    flags: options.BenchmarkFlags = options.NO_FLAGS,
    cluster: options.ClusterFlags = options.CURRENT_CLUSTER,
    results: options.Results = options.DEFAULT_RESULTS,
    output: options.Output = "table",
) -> int:
    """Compare a moving tag with the accepted baseline, unless nothing has changed.

    Exits like compare-images. A night that is skipped exits with the verdict that stands.

    Parameters
    ----------
    candidate
        A tag or an image. With wildcards in the tag, as in 'v2.*', the newest match.
    baseline
        The image to compare with, pinned when first seen. By default the first night's candidate.
    bisect
        After a regression, find the first bad image and the guilty package.
    webhook_url
        A Slack-compatible webhook, to which each regression is posted once.
    keep_logs
        Delete raw logs this long after their run, such as 90d.
    """
    from fms_perf import store
    from fms_perf.cli.output import show
    from fms_perf.nightly import retention
    from fms_perf.nightly.night import Nightly

    seconds = options.seconds("--keep-logs", keep_logs)
    job = Nightly(
        template=_template(replace(flags, name=flags.name or DEFAULT_NAME), filename),
        results=results,
        measure=partial(_in_turn, cluster, results),
        webhook_url=webhook_url,
        bisect=bisect,
    )
    if seconds:
        for folder in job.folder, results / job.bisection_name:
            retention.prune_logs(folder, seconds)
    result = job.run(candidate, baseline)
    if result is None:
        return 0
    return show(result, output, store.Run(job.folder / result.run).trials() if output == "html" else ())


def accept(
    image: str | None = None, /, *, name: str = DEFAULT_NAME, results: options.Results = options.DEFAULT_RESULTS
) -> None:
    """Accept a known change: make an image the nightly baseline.

    Parameters
    ----------
    image
        An image, or a tag of the baseline's repository. By default the candidate that was last measured.
    name
        The name of the nightly comparison.
    """
    from fms_perf.nightly import night

    accepted = night.accept(results / name, image)
    print(f"The baseline of {name} is now {accepted.name} ({accepted.reference}).")


def _template(flags: options.BenchmarkFlags, filename: str | None) -> Benchmark:
    sides = ["baseline", "candidate"]
    template = flags.from_file(filename, sides) if filename else flags.comparing(sides)
    if template.spec.sweep or template.spec.bisect:
        raise UsageError("A nightly run is a comparison: take `sweep` and `bisect` out of its spec.")
    return template


def _in_turn(cluster: options.ClusterFlags, results: Path, benchmark: Benchmark) -> Result:
    from fms_perf.cli.measure import measured
    from fms_perf.engine import waiting_line

    place = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"
    waiting = cache(lambda ahead: print(f"Waiting for {ahead} to finish.", file=sys.stderr))
    with waiting_line.wait_for_turn(results, place, benchmark.metadata.name, benchmark.spec, waiting):
        return measured(benchmark, cluster, results)[0]
