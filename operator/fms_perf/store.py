"""Results on disk: RESULTS/BENCHMARK/RUN/, with one immutable file for each trial beside its raw logs.

Every file is written and then renamed, so that readers, other writers and a full disk never see half of one.
"""

import hashlib
import json
import logging
import os
import secrets
import shutil
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, RootModel, ValidationError

from fms_perf.errors import RunError, UsageError
from fms_perf.judge.rules.noise import Precedent
from fms_perf.redaction import own, redacted_document
from fms_perf.redaction.shapes import PRIVATE
from fms_perf.result.model import Result
from fms_perf.spec.benchmark import Benchmark
from fms_perf.trial import GpuSeries, Trial

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)
_PRIVATE_TEXTS, _OWNER_ONLY = "private.json", 0o600
_HISTORY, _PRECEDENTS, _Precedents = "earlier-noise.json", "noise.json", RootModel[list[Precedent]]
_RUNS_SEARCHED = 200


def write(path: Path, text: str, mode: int = 0o666) -> None:
    """Replaces a file whole or not at all."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        partial.touch(mode)
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise RunError(f"Cannot write {path}: {error.strerror}. What was stored before is intact.") from None


def read[Stored: BaseModel](path: Path, model: type[Stored]) -> Stored | None:
    """A stored record. One that is damaged is reported and passed over, so that it does not hide the others."""
    try:
        return model.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError, ValidationError:
        log.warning("Skipping %s: it is damaged, or was written by a later fms-perf.", path)
        return None


def with_private_texts(document: Any, folder: Path) -> Any:
    """A stored Benchmark document with the user's own command, files and pod, if this user may read them."""
    path = folder / _PRIVATE_TEXTS
    texts = read(path, RootModel[dict[str, str]]) if PRIVATE in str(document) and os.access(path, os.R_OK) else None
    return own.restored(document, texts.root) if texts else document


@dataclass(frozen=True)
class Run:
    """One measurement of one Benchmark. It is finished once it has a result."""

    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def trial_folder(self) -> Path:
        return self.path / "trials"

    @property
    def finished(self) -> bool:
        return (self.path / "result.json").exists()

    @property
    def in_use(self) -> bool:
        """Whether a process is measuring it."""
        try:
            with FileLock(self.path / ".lock", blocking=False):
                return False
        except OSError:  # which Timeout is too; a lock that cannot be tried may be held
            return True

    def benchmark(self) -> Benchmark | None:
        stored = read(self.path / "benchmark.json", Benchmark)
        return stored and Benchmark.model_validate(with_private_texts(stored.document(), self.path))

    def result(self) -> Result | None:
        return read(self.path / "result.json", Result)

    def trials(self) -> list[Trial]:
        """In the order in which they began, with the GPU metrics that arrived later."""
        trials = []
        for path in self.trial_folder.glob("*.json"):
            if trial := read(path, Trial):
                later = read(path.with_suffix(".dcgm"), RootModel[list[GpuSeries]])
                trials.append(trial.model_copy(update={"gpu": trial.gpu + later.root}) if later else trial)
        return sorted(trials, key=lambda trial: (trial.placement.created, trial.name))

    def earlier_results(self, most: int = 60) -> list[Result]:
        """The latest of the same benchmark that came before this one, oldest first."""
        earlier = [run for run in runs(self.path.parent) if run.id < self.id]
        return [result for run in earlier[-most:] if (result := run.result())]

    def history(self) -> list[Precedent]:
        """What it was given of earlier runs when it began, the latest first."""
        stored = read(self.path / _HISTORY, _Precedents)
        return stored.root if stored else []

    def take_history(self, workloads: Container[str]) -> None:
        """Copies it from the latest runs of any name. A resumed run keeps its own, and so is planned as before."""
        if any(self.trial_folder.glob("*.json")):
            return
        paths = sorted(self.path.parent.parent.glob(f"*/*/{_PRECEDENTS}"), key=lambda path: path.parent.name)
        left = [stored.root for path in reversed(paths[-_RUNS_SEARCHED:]) if (stored := read(path, _Precedents))]
        if history := [each for run in left for each in run if each.workload in workloads]:
            write(self.path / _HISTORY, _Precedents(history).model_dump_json())

    def leave(self, precedents: list[Precedent]) -> None:
        write(self.path / _PRECEDENTS, _Precedents(precedents).model_dump_json())

    def add(self, trial: Trial) -> None:
        write(self.trial_folder / f"{trial.name}.json", trial.model_dump_json())
        self.make_private(f"{trial.name}.*log")

    def make_private(self, logs: str = "**/*.log") -> None:
        """Leaves what may hold secrets to its owner."""
        for path in *self.path.glob(_PRIVATE_TEXTS), *self.trial_folder.glob(logs):
            with suppress(OSError):  # another user's file, or a volume without modes
                path.chmod(_OWNER_ONLY)

    def add_gpu_metrics(self, trial: Trial, series: list[GpuSeries]) -> None:
        write(self.trial_folder / f"{trial.name}.dcgm", RootModel[list[GpuSeries]](series).model_dump_json())

    def finish(self, result: Result, html: str) -> None:
        write(self.path / "report.html", html)
        write(self.path / "result.json", result.model_dump_json())


def runs(folder: Path) -> list[Run]:
    """The runs in a results folder, in one benchmark's folder or in a run's own, oldest first."""
    for pattern in ("benchmark.json", "*/benchmark.json", "*/*/benchmark.json"):
        if matching := [Run(path.parent) for path in folder.glob(pattern)]:
            return sorted(matching, key=lambda run: run.id)
    return []


def find(results: Path, wanted: str | None = None) -> list[Run]:
    """The runs that a benchmark's name, a run's id or a folder means; by default all. There is at least one."""
    meant = runs(results / wanted) or runs(Path(wanted)) if wanted else runs(results)
    if wanted and not meant:
        meant = [run for run in runs(results) if run.id == wanted]
    if not meant:
        raise UsageError(f"There is no stored run {f'of {wanted} ' if wanted else ''}in {results}. Check --results.")
    return meant


@contextmanager
def open_run(
    results: Path, benchmark: Benchmark, run_id: str | None = None, *, setting: Sequence[str] = ()
) -> Iterator[Run]:
    """The run with this id, else the interrupted run of this very Benchmark, else a new one; locked while in use.

    Ids sort by their time in UTC, as in 20270102-061349-123456-9f3a01. They end in a mark of the Benchmark and its
    `setting`: whatever else must be the same for a run to go on, such as what its tags point to. A new run that never
    started a trial is not kept.
    """
    folder = results / benchmark.metadata.name
    document = benchmark.document()
    mark = hashlib.sha256(json.dumps([document, *setting]).encode()).hexdigest()[:6]
    if run_id:
        choices = [Run(folder / run_id)]
    else:
        choices = [run for run in reversed(runs(folder)) if not run.finished and run.id.endswith(mark)]
        stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
        choices.append(Run(folder / f"{stamp}-{mark}"))
    for run in choices:
        lock = FileLock(run.path / ".lock", blocking=False)
        try:
            run.trial_folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            continue
        except OSError as error:
            raise RunError(f"Cannot store results in {results}: {error.strerror}. Choose --results.") from None
        try:
            if not (run.path / "benchmark.json").exists():
                public, texts = own.withheld(redacted_document(document))
                if texts:
                    write(run.path / _PRIVATE_TEXTS, json.dumps(texts, indent=2), _OWNER_ONLY)
                write(run.path / "benchmark.json", json.dumps(public, indent=2))
            yield run
        finally:
            run.make_private()
            if not (run_id or (run.path / "report.html").exists() or any(run.trial_folder.iterdir())):
                shutil.rmtree(run.path, ignore_errors=True)
            lock.release()
        return
    raise RunError(f"Another process is measuring {choices[0].path}.")


def load(folder: str | os.PathLike[str]) -> pandas.DataFrame:
    """The trials stored under a folder, one a row, in base units."""
    import pandas

    from fms_perf.judge.measuring import figures

    stored = runs(Path(folder))
    if not stored:
        raise UsageError(f"{folder} holds no stored runs.")
    return pandas.DataFrame(
        {
            "benchmark": run.path.resolve().parent.name,
            "run": run.path.resolve().name,
            "trial": trial.name,
            **trial.slot.model_dump(),
            "outcome": trial.outcome,
            "image": trial.placement.image,
            "node": ",".join(trial.placement.nodes),
            "started": pandas.Timestamp(trial.placement.started, unit="s", tz="UTC"),
            "device_seconds": trial.device_seconds,
            "steps": trial.steps,
            **trial.metrics,
            **figures.of(trial).known(),
        }
        for run in stored
        for trial in run.trials()
    )
