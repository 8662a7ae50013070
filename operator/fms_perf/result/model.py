"""The one result model behind every output format. `-o json` prints it."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import model_validator

from fms_perf.errors import RunError
from fms_perf.result import severity
from fms_perf.result.bisection import Bisection
from fms_perf.result.cause import Cause, Setup
from fms_perf.result.cells import CellResult
from fms_perf.result.changes import Finding, LeftOut, MetricChange, TrainingDifference, Verdict
from fms_perf.result.full_run import FullRun
from fms_perf.result.profile import ProfileDiff
from fms_perf.result.ranking import Ranking
from fms_perf.result.table import TableDiff
from fms_perf.trial import Outcome, Record

Kind = Literal["comparison", "concurrency", "measurement", "sweep", "bisection", "tables"]
"""What was asked. A `measurement` has one variant, and `tables` are two that were measured elsewhere."""


class GpuFigure(Record):
    """One quantity on one GPU, over the measured steps of a variant's trials."""

    variant: str
    gpu: str
    quantity: str
    value: float
    source: str
    samples: int


class Comparison(Record):
    baseline: str
    candidate: str
    cell: dict[str, Any] = {}
    cell_index: int = 0
    verdict: Verdict
    pairs: int
    """Scored pairs; for runs that were not paired, the runs on the side that has fewer."""
    paired: bool = True
    final: bool = True
    """False while more pairs could change the verdict and the limits allow them."""
    more_pairs: int | None = None
    """For an inconclusive verdict, how many more pairs would probably settle it."""
    outcomes: tuple[Outcome, Outcome] = ("ok", "ok")
    """For a side that does not run, why."""
    metrics: dict[str, MetricChange] = {}
    """Those that were measured, out of `step_time`, `run_time`, `full_run_time`, `gpu_memory`, `host_memory`,
    `startup_time` and `loss`."""
    reason: str | None = None
    """Why it has its verdict, where the metrics' intervals and thresholds do not show that."""
    error: str | None = None
    """An error in our own code that kept it from being measured."""
    training: list[TrainingDifference] = []
    """How the candidate trains differently, the worst first."""
    training_setup: list[str] = []
    """What differs in the set-up and could alter the training."""
    tokens_per_second: tuple[float, float] | None = None
    """Over all GPUs, without padding."""
    gpu_seconds: tuple[float, float] | None = None
    """Of the projected run, over all GPUs."""
    left_out: list[LeftOut] = []
    projected_run_time: tuple[float, float] | None = None
    full_run: FullRun | None = None
    not_covered: list[str] = []
    """What the full run will meet, and the trials did not."""
    packages: dict[str, tuple[str | None, str | None]] = {}
    """Those that differ, likely suspects first."""
    environment: dict[str, tuple[str | None, str | None]] = {}
    arguments: dict[str, tuple[Any, Any]] = {}
    images: tuple[str | None, str | None] = (None, None)
    findings: list[Finding] = []
    counts: dict[str, tuple[float, float]] = {}
    """Counted work that differs, for each step: `device_allocations`, `device_frees`, `allocation_retries`,
    `stream_synchronisations`, `compilations`."""
    gpu: list[GpuFigure] = []
    profile: ProfileDiff | None = None
    causes: list[Cause] = []
    """Why it is worse, the likeliest first."""
    causes_sought: bool = False
    """A profile or an experiment looked for them, so that none means that there is no single cause."""
    setup: Setup | None = None

    @property
    def trains_differently(self) -> bool:
        """In a way that counts against it."""
        return any(difference.counts for difference in self.training)


class Interference(Record):
    """Step time with the other jobs running (`slowdown.candidate`) against alone (`slowdown.baseline`)."""

    variant: str
    model: str
    cell: dict[str, Any] = {}
    jobs: int
    rounds: int
    slowdown: MetricChange
    overlap: float
    """The least share of a job's measured steps during which all the others were training."""
    against_baseline: MetricChange | None = None
    """This variant's together/alone ratio against the baseline variant's."""


class Scaling(Record):
    variant: str
    cell: dict[str, Any] = {}
    gpus: int
    throughput: float
    """Work a second over all GPUs: tokens where they were counted, else per-GPU steps."""
    efficiency: float
    """Throughput a GPU, as a share of that at the smallest count."""


class Result(Record):
    format: Literal[1] = 1
    kind: Kind = "comparison"
    name: str = ""
    run: str = ""
    """The id of the stored run."""
    command: str = ""
    """The command that reproduces it."""
    finished: float | None = None
    verdict: Verdict | None = None
    """None where nothing was to be compared, as in a matrix of one variant."""
    error: str | None = None
    """Why it could not run."""
    device_seconds: float = 0
    comparisons: list[Comparison] = []
    findings: list[Finding] = []
    """Those that belong to no single comparison."""
    ran: dict[str, dict[str, str]] = {}
    """For each variant, what ran, in words: its job, trainer, model, data, batch, precision, software and hardware."""
    cells: list[CellResult] = []
    interference: list[Interference] = []
    scaling: list[Scaling] = []
    ranking: Ranking | None = None
    bisection: Bisection | None = None
    table: TableDiff | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_kind(cls, fields: Any) -> Any:
        """Results that were stored without a kind get it here, once."""
        return {"kind": _evident_kind(fields)} | fields if isinstance(fields, dict) else fields

    @classmethod
    def of(cls, comparisons: list[Comparison]) -> Result:
        """The verdict of these comparisons. One that failed through no fault of its candidate is an error."""
        failed = [c for c in comparisons if c.outcomes != ("ok", "ok") and c.verdict != "regression"]
        causes = (f for c in failed for f in c.findings if f.kind in ("failure", "discarded"))
        ours = next((c.error for c in comparisons if c.error), None)
        error = next((f"{cause.message} {cause.next_step}" for cause in causes), ours)
        return cls(verdict=worst(c.verdict for c in comparisons), comparisons=comparisons, error=error)

    @property
    def could_not_run(self) -> bool:
        """A regression that was shown stands, whatever else went wrong."""
        return bool(self.error) and self.verdict != "regression"

    @property
    def status(self) -> Verdict | Literal["failed", "measured"]:
        """How it ended, in one word."""
        return "failed" if self.could_not_run else self.verdict or "measured"

    @property
    def exit_code(self) -> int:
        return {"regression": 1, "failed": RunError.exit_code, "inconclusive": 4}.get(self.status, 0)

    def document(self) -> dict[str, Any]:
        """What `-o json` prints: a bisection's and a table's keys stand at the top level."""
        document = self.model_dump(mode="json", exclude={"table": {"rows"}})
        bisection, table = document.pop("bisection") or {}, document.pop("table") or {}
        document["findings"] += table.get("findings", [])
        return bisection | table | ({"rows": self.table.rows} if self.table else {}) | document


def _evident_kind(fields: dict[str, Any]) -> Kind:
    signs: dict[str, Kind] = {
        "bisection": "bisection",
        "ranking": "sweep",
        "interference": "concurrency",
        "comparisons": "comparison",
        "cells": "measurement",
        "table": "tables",
    }
    return next((kind for field, kind in signs.items() if fields.get(field)), "comparison")


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict of a whole, from those of its parts. Nothing measured is inconclusive."""
    return min(verdicts, key=severity.rank, default="inconclusive")
