"""`fms-perf sweep`, which takes the command line of transformers' trainer-benchmark.py."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.cli.measure import DryRun, measure
from fms_perf.errors import UsageError

if TYPE_CHECKING:
    from fms_perf.spec.benchmark import Benchmark

Words = Annotated[str, Parameter(allow_leading_hyphen=True)]
_MOST_REPEATS = 10
_FLAG = re.compile(r"--?\w[\w-]*(=[^|]*)?|--(base-cmd|variations|set)=.*", re.DOTALL)


def as_argparse_reads(arguments: Sequence[str]) -> list[str]:
    """Ties each dimension to --variations. One such as `--tf32 0|--tf32 1` is no flag, although it starts like one."""
    tied: list[str] = []
    listing = False
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous in ("--variations", "--base-variation") and tied[-1] == previous:
            tied[-1] += f"={argument or ' '}"
        elif listing and not _FLAG.fullmatch(argument):
            tied.append(f"--variations={argument or ' '}")
        else:
            tied.append(argument)
            listing = argument == "--variations"
    return tied


def sweep(
    *,
    base_cmd: Words,
    variations: Annotated[list[str], Parameter(allow_leading_hyphen=True)],
    target_metric_key: str = "train_samples_per_second",
    report_metric_keys: str = "",
    base_variation: Words | None = None,
    repeat_times: int | None = None,
    output_dir: Annotated[Path, Parameter(name=["--output_dir", "--output-dir"])] = Path("output_benchmark"),
    verbose: bool = False,
    better: Literal["higher", "lower"] | None = None,
    image: str | None = None,
    flags: options.BenchmarkFlags = options.NO_FLAGS,
    cluster: options.ClusterFlags = options.CURRENT_CLUSTER,
    results: Annotated[Path | None, Parameter(env_var="FMS_PERF_RESULTS")] = None,
    output: options.Output = "markdown",
    dry_run: DryRun = "none",
) -> int:
    """Find the fastest Trainer settings. Takes the command line of trainer-benchmark.py.

    Parameters
    ----------
    base_cmd
        The script and the arguments that do not change. Its --output_dir is replaced.
    variations
        One or more dimensions, each with its alternatives between bars, as in '--tf32 0|--tf32 1' '|--fp16|--bf16'.
    target_metric_key
        The key of the script's all_results.json to rank by.
    report_metric_keys
        Other keys to show, in one string with spaces between them.
    base_variation
        The row that the others are compared with. By default the one with the lowest target value.
    repeat_times
        Runs of every variation. By default each is repeated until it is clear that it does not win, at most 10 times.
    output_dir
        The folder of stored runs, with the log of each.
    verbose
        Show the output of each run.
    better
        Which end of the target wins. By default lower for times, losses and memory.
    image
        Run in this image on the cluster, or with these packages or this environment here. By default this Python.
    results
        Another name for --output_dir, which it overrides.
    """
    from fms_perf.spec import sweep

    if flags.command or flags.trainer:
        raise UsageError("A sweep runs --base-cmd, so --command and --trainer do not apply.")
    parts = sweep.from_command_line(base_cmd, variations, base_variation)
    rule = {"target": target_metric_key, "report": report_metric_keys.split(), "repeats": repeat_times}
    benchmark = _benchmark(parts.pop("command"), parts | rule | {"better": better}, image, flags)
    return measure(benchmark, cluster, results or output_dir, output, dry_run=dry_run, verbose=verbose)


def _benchmark(command: list[str], rule: dict[str, Any], image: str | None, flags: options.BenchmarkFlags) -> Benchmark:
    from fms_perf.spec import variant

    where = variant.from_arguments([image])[0] if image else {"python": sys.executable}
    spec = {
        "variants": [where | {"name": name} for name in rule["words"]],
        "workload": {"command": command},
        # All variations of a round share a seed, so a loss that differs by 1% is no accident.
        "decision": {"maxRuns": _MOST_REPEATS, "thresholds": {"loss": "1%"}},
        "sweep": rule,
    }
    return flags.benchmark({"metadata": {"name": "sweep"}, "spec": spec})
