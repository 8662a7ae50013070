"""What the two arguments of `compare` are, and the comparison that suits them."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fms_perf import logs, store, tables
from fms_perf.errors import UsageError
from fms_perf.judge.measuring import differences
from fms_perf.judge.recorded import rows, unpaired
from fms_perf.logs import folders
from fms_perf.report.export import records
from fms_perf.result.changes import Finding
from fms_perf.result.model import Comparison, Result, worst
from fms_perf.spec import matrix
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Measurement

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx", ".xls", ".ods")
_LOG_SUFFIXES = (".log", ".out", ".err", ".json", ".jsonl", ".gz")


@dataclass
class Runs:
    """Runs by cell and variant. Logs have one of each."""

    name: str
    cells: dict[str, dict[str, list[Measurement]]]
    keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    stored: store.Run | None = None
    findings: list[Finding] = field(default_factory=list)


def compare(
    before: str,
    after: str,
    results: Path,
    rule: DecisionRule,
    key: Sequence[str],
    requirements: tuple[Path, Path] | None,
) -> Result:
    packages = differences.packages(*map(_requirements, requirements)) if requirements else None
    with TemporaryDirectory() as scratch:
        paths = [_seekable(argument, Path(scratch) / str(index)) for index, argument in enumerate((before, after))]
        old, new = _read_both((before, after), paths, results)
    if isinstance(old, Runs) and isinstance(new, Runs):
        if key:
            raise UsageError(f"--key is for tables, but {before} and {after} hold runs.")
        return _compare_runs(old, new, rule, packages)
    table = rows.compare(_as_table(old), _as_table(new), key, rule)
    return Result(verdict=table.verdict, table=table.model_copy(update={"packages": packages or {}}))


def _requirements(path: Path) -> dict[str, str]:
    if not (packages := logs.read_file(path)[-1].packages):
        raise UsageError(f"--requirements: {path} lists no versions. Give the output of `pip freeze`.")
    return packages


def _seekable(argument: str, copy: Path) -> Path:
    """A pipe is copied, since telling a table from a log takes a first look."""
    path = Path(argument)
    if argument != "-" and not path.is_fifo():
        return path
    with copy.open("wb") as file, sys.stdin.buffer if argument == "-" else path.open("rb") as source:
        shutil.copyfileobj(source, file)
    return copy


def _read_both(names: tuple[str, str], paths: list[Path], results: Path) -> list[Runs | tables.Table]:
    found: list[Runs | tables.Table | tables.NoHeader] = []
    for name, path in zip(names, paths, strict=True):
        try:
            found.append(_read("standard input" if name == "-" else name, path, results))
        except tables.NoHeader as error:
            found.append(error)
    like = next((side for side in found if isinstance(side, tables.Table)), None)
    sides: list[Runs | tables.Table] = []
    for name, path, side in zip(names, paths, found, strict=True):
        if isinstance(side, tables.NoHeader) and not like:
            raise side
        sides.append(tables.read(path, name, like) if isinstance(side, tables.NoHeader) else side)
    return sides


def _read(name: str, path: Path, results: Path) -> Runs | tables.Table:
    if not path.is_file():
        return _folder(name, path, results)
    suffix = path.suffix.lower()
    if suffix in _TABLE_SUFFIXES:
        return tables.read(path, name)
    runs = logs.read_file(path, name)
    if not (runs[-1].steps or runs[-1].metrics or runs[-1].ranks) and len(runs) == 1 and suffix not in _LOG_SUFFIXES:
        try:
            return tables.read(path, name)
        except tables.NoHeader:
            pass
    if len(runs) == 1 and folders.says_nothing(runs[0]) and not (suffix in _LOG_SUFFIXES and runs[0].planned_steps):
        hint = " For package lists, use --requirements." if runs[0].outcome == "ok" else ""
        raise tables.NoHeader(
            f"{name} is neither a log with training records, a summary or an error, nor a table whose header names "
            f"a measured column such as train_tokens_per_second.{hint}"
        )
    return Runs(name, {"": {name: runs}})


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
    return Runs(
        name,
        {"": {name: folder.runs}},
        findings=[Finding(kind="not-a-log", message=message)] * bool(folder.passed_over),
    )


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
    found: dict[str, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for trial in sorted(trials, key=lambda trial: (trial.slot.cell, names.index(trial.slot.variant))):
        found[cells[trial.slot.cell].label][trial.slot.variant].append(trial)
    return Runs(run.id, dict(found), {cell.label: cell.key for cell in cells}, run)


def _as_table(side: Runs | tables.Table) -> tables.Table:
    if isinstance(side, tables.Table):
        return side
    if not side.stored or not (result := side.stored.result()):
        raise UsageError(
            f"{side.name} is not a table or a finished run, but the other side is a table. Give two of a kind."
        )
    variants = {variant for cell in side.cells.values() for variant in cell}
    return tables.of(
        [row for row in records(result) if row.get("variant", next(iter(variants))) in variants], side.name
    )


def _compare_runs(old: Runs, new: Runs, rule: DecisionRule, packages: differences.Versions | None) -> Result:
    comparisons: list[Comparison] = []
    found, lost = [*old.findings, *new.findings], False
    for cell in old.cells | new.cells:
        before, after = old.cells.get(cell, {}), new.cells.get(cell, {})
        # Variants go by name. Those left over, such as last night's image and tonight's, go by position from the end.
        rest = [
            [name for name in side if name not in other][::-1] for side, other in ((before, after), (after, before))
        ]
        matches = [(name, name) for name in before if name in after] + list(zip(*rest, strict=False))[::-1]
        for first, second in matches:
            names = (f"{old.name}:{first}" if old.stored else first, f"{new.name}:{second}" if new.stored else second)
            names = names if names[0] != names[1] else (names[0], f"{names[1]} (2)")
            comparison = unpaired.compare(names, before[first], after[second], rule)
            changed = {
                "cell": old.keys.get(cell, {}),
                "packages": comparison.packages if packages is None else packages,
            }
            comparisons.append(comparison.model_copy(update=changed))
        for side, left in zip((old, new), (rest[0][len(rest[1]) :], rest[1][len(rest[0]) :]), strict=True):
            for name in left:
                lost |= side is old and not after
                message = (
                    f"{name}{f' ({cell})' if cell else ''} of {side.name} has no counterpart, and was not compared."
                )
                found.append(Finding(kind="unmatched", message=message, next_step="Name a variant as RUN:VARIANT."))
    result = Result.of(comparisons)
    verdict = worst([result.verdict, "inconclusive"]) if lost and result.verdict else result.verdict
    return result.model_copy(update={"verdict": verdict, "findings": found})
