"""Two benchmark tables, row by row."""

from typing import Literal, TypedDict

from fms_perf.quantities.numbers import Value
from fms_perf.result.changes import Finding, Verdict
from fms_perf.trial import Record

SINGLE_RUN_THRESHOLD = 0.10
"""The change that matters where there are no repeats to show the noise."""

Status = Literal[
    "newly-failing",
    "missing",
    "regression",
    "inconclusive",
    "fixed",
    "improvement",
    "new",
    "still-failing",
    "unchanged",
]


# Rows are plain dictionaries: a hundred thousand of them as models would take longer than everything else.
class Change(TypedDict):
    baseline: float | None
    candidate: float | None
    change: float | None
    verdict: Verdict


class Row(TypedDict):
    key: dict[str, Value]
    status: Status
    metrics: dict[str, Change]
    runs: tuple[int, int]
    """The rows of each table that it stands for. More than one are repeats, and their mean is compared."""
    reason: str | None


class TableDiff(Record):
    verdict: Verdict = "inconclusive"
    tables: tuple[str, str] = ("before", "after")
    key: list[str] = []
    judged: list[str] = []
    """The columns that decide a row's status. Other measured columns follow from these or from a run's length."""
    threshold: float = SINGLE_RUN_THRESHOLD
    counts: dict[Status, int] = {}
    rows: list[Row] = []
    """The worst first."""
    packages: dict[str, tuple[str | None, str | None]] = {}
    findings: list[Finding] = []


def is_lost(row: Row) -> bool:
    """Whether it had a result and has none now."""
    return row["status"] == "newly-failing" or (row["status"] == "missing" and row["reason"] is None)
