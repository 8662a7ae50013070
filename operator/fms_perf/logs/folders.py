"""A folder of logs, as runs."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from fms_perf.errors import UsageError
from fms_perf.logs import reading
from fms_perf.trial import Measurement

_NOT_LOGS = re.compile(
    r"\.(safetensors|bin|pt|pth|ckpt|model|arrow|parquet|png|html|md|ya?ml|py|sh|csv|tsv)$|tfevents|^(tokenizer|vocab|merges)"
)
# What tells the files of one run apart: the pod, the rank or the stream.
_PART = re.compile(r"(?:master|worker|launcher|rank|global)[-_]?\d+|(?<![a-z])(?:std)?(?:out|err)(?=$|\.)")
_MOST_FILES = 10_000


@dataclass
class Folder:
    runs: list[Measurement] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    """Files that say nothing about a run."""


def says_nothing(run: Measurement) -> bool:
    return not (run.steps or run.metrics or run.ranks) and run.outcome in ("ok", "incomplete")


def read(folder: Path) -> Folder:
    """A run for each log. The files of one job's pods are one run, and a package list is that of every run."""
    result = Folder()
    packages: dict[str, str] = {}
    saved: list[Measurement] = []
    for paths in _grouped(folder):
        try:
            runs = reading.read_file(paths[0]) if len(paths) == 1 else [reading.read(paths)]
        except UsageError:
            runs = [Measurement()]
        if says_nothing(runs[-1]) and runs[-1].packages:
            packages |= runs[-1].packages
        elif len(runs) == 1 and says_nothing(runs[0]):
            result.passed_over += [str(path.relative_to(folder)) for path in paths]
        else:
            (saved if paths[0].suffix == ".json" else result.runs).extend(runs)
    # train_results.json, all_results.json and trainer_state.json repeat each other, and the log.
    logged = list(result.runs)
    for run in saved:
        if not any(_same_time(run, other, 1e-3 if other in logged else 0) for other in result.runs):
            result.runs.append(run)
    result.runs = [run.model_copy(update={"packages": run.packages or packages}) for run in result.runs]
    return result


def _same_time(run: Measurement, other: Measurement, tolerance: float) -> bool:
    ours, theirs = run.metrics.get("train_runtime"), other.metrics.get("train_runtime")
    return ours is not None and theirs is not None and abs(ours - theirs) <= tolerance * ours


def _grouped(folder: Path) -> list[list[Path]]:
    groups: dict[str, list[Path]] = defaultdict(list)
    for count, path in enumerate(folder.rglob("*")):
        if count > _MOST_FILES:
            raise UsageError(f"{folder} holds over {_MOST_FILES:,} files. Name the folder that has the logs.")
        parts = path.relative_to(folder).parts
        if (
            path.is_file()
            and not _NOT_LOGS.search(path.name)
            and not any(p.startswith((".", "checkpoint-")) for p in parts)
        ):
            groups[_PART.sub("", "/".join(parts))].append(path)
    return [sorted(paths, key=lambda path: ("worker" in str(path), path)) for _, paths in sorted(groups.items())]
