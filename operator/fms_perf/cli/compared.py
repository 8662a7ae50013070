"""What the two arguments of `compare` are, and the comparison that suits them."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fms_perf import logs, store, tables
from fms_perf.errors import UsageError
from fms_perf.judge.measuring import differences
from fms_perf.judge.recorded import matching, rows
from fms_perf.judge.recorded.matching import Runs
from fms_perf.logs import folders
from fms_perf.report.export import records
from fms_perf.result.changes import Finding
from fms_perf.result.model import Result
from fms_perf.spec import matrix
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.tables import curves
from fms_perf.trial import Environment, Measurement

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx", ".xls", ".ods")
_LOG_SUFFIXES = (".log", ".out", ".err", ".json", ".jsonl", ".gz")
Side = Runs | list[tables.Table]


@dataclass(kw_only=True)
class _StoredRuns(Runs):
    run: store.Run


def compare(
    before: str,
    after: str,
    results: Path,
    rule: DecisionRule,
    key: Sequence[str],
    requirements: tuple[Path, Path] | None,
) -> Result:
    versions = [_requirements(path) for path in requirements or ()]
    with TemporaryDirectory() as scratch:
        paths = [_seekable(argument, Path(scratch) / str(index)) for index, argument in enumerate((before, after))]
        old, new = _read_both((before, after), paths, results)
    if isinstance(old, Runs) and isinstance(new, Runs):
        if key:
            raise UsageError(f"--key is for tables, but {before} and {after} hold runs.")
        if versions:
            old, new = _with_versions(old, versions[0]), _with_versions(new, versions[1])
        return matching.compare(old, new, rule)
    table = rows.compare_all(_as_tables(old), _as_tables(new), key, rule)
    packages = differences.packages(versions[0].packages, versions[1].packages) if versions else {}
    return Result(kind="tables", verdict=table.verdict, table=table.model_copy(update={"packages": packages}))


def _requirements(path: Path) -> Measurement:
    if not (versions := logs.read_file(path)[-1]).packages:
        raise UsageError(f"--requirements: {path} lists no versions. Give the output of `pip freeze` or `conda list`.")
    return versions


def _with_versions(side: Runs, versions: Measurement) -> Runs:
    def described(run: Measurement) -> Measurement:
        known = versions.environment.model_dump() | run.environment.model_dump(exclude_none=True)
        return run.model_copy(update={"packages": versions.packages, "environment": Environment(**known)})

    cells = {cell: {name: list(map(described, runs)) for name, runs in own.items()} for cell, own in side.cells.items()}
    return replace(side, cells=cells)


def _seekable(argument: str, copy: Path) -> Path:
    """A pipe is copied, since telling a table from a log takes a first look."""
    path = Path(argument)
    if argument != "-" and not path.is_fifo():
        return path
    with copy.open("wb") as file, sys.stdin.buffer if argument == "-" else path.open("rb") as source:
        shutil.copyfileobj(source, file)
    return copy


def _read_both(names: tuple[str, str], paths: list[Path], results: Path) -> list[Side]:
    attempts: list[Side | tables.NoHeader] = []
    for name, path in zip(names, paths, strict=True):
        try:
            attempts.append(_read("standard input" if name == "-" else name, path, results))
        except tables.NoHeader as error:
            attempts.append(error)
    like = next((side[0] for side in attempts if isinstance(side, list)), None)
    sides: list[Side] = []
    for name, path, side in zip(names, paths, attempts, strict=True):
        if isinstance(side, tables.NoHeader) and not like:
            raise side
        sides.append(tables.read_all(path, name, like) if isinstance(side, tables.NoHeader) else side)
    return sides


def _read(name: str, path: Path, results: Path) -> Side:
    if not path.is_file():
        return _folder(name, path, results)
    suffix = path.suffix.lower()
    if suffix in _TABLE_SUFFIXES:
        return _tables(name, path)
    runs = logs.read_file(path, name)
    if not (runs[-1].steps or runs[-1].metrics or runs[-1].ranks) and len(runs) == 1 and suffix not in _LOG_SUFFIXES:
        try:
            return _tables(name, path)
        except tables.NoHeader:
            pass
    if len(runs) == 1 and folders.says_nothing(runs[0]) and not (suffix in _LOG_SUFFIXES and runs[0].planned_steps):
        hint = " For package lists, use --requirements." if runs[0].outcome == "ok" else ""
        raise tables.NoHeader(
            f"{name} is neither a log with a step's time or rate, a summary or an error, nor a table whose header "
            f"names a measured column such as tokens/s or Speed (s/it).{hint}"
        )
    return Runs.of_logs(name, runs)


def _tables(name: str, path: Path) -> Side:
    own = tables.read_all(path, name)
    curve = curves.records(own[0]) if len(own) == 1 else []
    return Runs.of_logs(name, [logs.read_records(curve)]) if curve else own


def _folder(name: str, path: Path, results: Path) -> Runs:
    if store.runs(path) or not path.is_dir():
        wanted, _, variant = (name, "", "") if path.exists() else name.partition(":")
        try:
            stored = store.runs(Path(wanted)) or store.find(results, wanted)
        except UsageError:
            raise UsageError(f"Cannot read {name}: there is no such file, folder or run in {results}.") from None
        if len({run.path.parent for run in stored}) > 1:
            raise UsageError(f"{wanted} holds several benchmarks. Name one run, such as {stored[-1].path}.")
        return _stored(stored[-1], variant)
    folder = folders.read(path)
    if not folder.runs:
        raise UsageError(f"{name} holds no training logs and no stored run. To compare tables, name the files.")
    message = f"Files in {name} that say nothing about a run were left out: {', '.join(folder.passed_over[:10])}."
    findings = [Finding(kind="not-a-log", message=message)] * bool(folder.passed_over)
    return replace(Runs.of_logs(name, folder.runs), findings=findings)


def _stored(run: store.Run, variant: str) -> Runs:
    benchmark, trials = run.benchmark(), [trial for trial in run.trials() if trial.slot.is_ordinary]
    names = [each.name for each in benchmark.spec.variants] if benchmark else []
    if variant and variant not in names:
        raise UsageError(f"{run.path} has no variant {variant!r}. It has {', '.join(names)}.")
    if not benchmark or not (
        trials := [trial for trial in trials if trial.slot.variant in ([variant] if variant else names)]
    ):
        raise UsageError(f"{run.path} holds no trials to compare.")
    cells = matrix.expand(benchmark.spec)
    runs: dict[str, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for trial in sorted(trials, key=lambda trial: (trial.slot.cell, names.index(trial.slot.variant))):
        runs[cells[trial.slot.cell].label][trial.slot.variant].append(trial)
    return _StoredRuns(run.id, dict(runs), {cell.label: cell.key for cell in cells}, run=run)


def _as_tables(side: Side) -> list[tables.Table]:
    if isinstance(side, list):
        return side
    if not isinstance(side, _StoredRuns) or not (result := side.run.result()):
        raise UsageError(
            f"{side.name} is not a table or a finished run, but the other side is a table. Give two of a kind."
        )
    variants = {variant for cell in side.cells.values() for variant in cell}
    own = [row for row in records(result) if row.get("variant", next(iter(variants))) in variants]
    return [tables.of(own, side.name)]
