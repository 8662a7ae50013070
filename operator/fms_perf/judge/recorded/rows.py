"""Two benchmark tables, row by row. Every row of either is in the result, once."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from fms_perf import units
from fms_perf.errors import UsageError
from fms_perf.judge.rules import thresholds
from fms_perf.result.changes import Finding, Verdict
from fms_perf.result.table import Change, Row, Status, TableDiff, is_lost
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.tables import Table, columns, keys
from fms_perf.tables.numbers import Value

_FAILED = re.compile(
    r"(?i)(?!no ).*(oom|memory|fail|error|crash|invalid|time.?d?.?out|diverged|incomplete|evicted|killed).*"
)
_WHOLE_RUN = re.compile(r"runtime|duration|elapsed|(total|wall|train|training|projected)_?time|^time($|_s)")


class _Side:
    """One table's figures, with an entry for each key: the mean of its repeats, or NaN."""

    def __init__(self, table: Table, key: list[str], metrics: list[str]) -> None:
        self.table = table
        self.rows: dict[keys.Key, list[int]] = {}
        for index, values in enumerate(keys.of(table, key)):
            self.rows.setdefault(values, []).append(index)
        self.figures = {name: _usable(name, table.figures(name)) for name in metrics}
        self._statuses = [table.cells[name] for name in columns.STATUS if name in table.cells]

    def sound(self, needed: Sequence[str]) -> list[bool]:
        """Which rows have no failure, found a column at a time."""
        good = [{cell for cell in set(statuses) if not _FAILED.fullmatch(cell)} for statuses in self._statuses]
        checks = [[figure is not None for figure in self.figures[name]] for name in needed]
        checks += [[cell in cells for cell in statuses] for statuses, cells in zip(self._statuses, good, strict=True)]
        return list(map(all, zip(*checks, strict=True)))

    def failure(self, index: int, needed: Sequence[str]) -> str | None:
        """Why a row has no result."""
        for statuses in self._statuses:
            if statuses[index] and _FAILED.fullmatch(statuses[index]):
                return statuses[index][:200]
        for name in needed:
            if self.figures[name][index] is None:
                cell = self.table.cells[name][index]
                return f"{self.table.labels[name]} is {cell[:40] or 'empty'}"
        return None


def _usable(name: str, figures: list[float]) -> list[float | None]:
    """A speed of zero is a run that failed."""
    floor = 0 if columns.kind(name) in ("rate", "time") else -math.inf
    return [figure if floor < figure < math.inf else None for figure in figures]


def compare(
    before: Table, after: Table, key: Sequence[str] | None = None, rule: DecisionRule | None = None
) -> TableDiff:
    """Matches rows by `key`, or by one that is inferred."""
    threshold = thresholds.for_speed(rule or DecisionRule(), single_run=True)
    after = after.spelled_like(before)
    metrics = _shared_metrics(before, after)
    names = keys.chosen(before, after, key) if key else keys.infer(before, after)
    old, new = _Side(before, names, metrics), _Side(after, names, metrics)
    judge = _Judge(old, new, threshold)
    labels = [(after.labels | before.labels)[name] for name in names]
    rows = [judge.row(dict(zip(labels, values, strict=True)), values) for values in old.rows | new.rows]
    order = {status: rank for rank, status in enumerate(get_args(Status))}
    rows.sort(
        key=lambda row: order["still-failing" if row["status"] == "missing" and not is_lost(row) else row["status"]]
    )
    counts = Counter(row["status"] for row in rows)
    verdict: Verdict = "improvement" if counts["improvement"] or counts["fixed"] else "unchanged"
    if rows[0]["status"] == "regression" or is_lost(rows[0]):
        verdict = "regression"
    elif verdict == "unchanged" and not counts["unchanged"]:
        verdict = "inconclusive"
    return TableDiff.model_construct(
        verdict=verdict,
        tables=(before.name, after.name),
        key=labels,
        judged=[before.labels[name] for name in judge.judged],
        threshold=threshold,
        counts={status: counts[status] for status in order},
        rows=rows,
        findings=list(_findings(old, new, names, judge.judged[:1])),
    )


def _shared_metrics(before: Table, after: Table) -> list[str]:
    metrics = [name for name in before.labels if name in after.labels and name in {*before.metrics, *after.metrics}]
    if not metrics:
        found = [", ".join(table.labels[name] for name in table.metrics) or "none" for table in (before, after)]
        raise UsageError(
            f"The tables share no measured column: {before.name} has {found[0]}, and {after.name} has {found[1]}. "
            "Give them the same headings."
        )
    for name in metrics:
        if (old := before.units.get(name)) and (new := after.units.get(name)) and old != new:
            raise UsageError(f"{before.labels[name]} is in {old} in {before.name}, but in {new} in {after.name}.")
        if {before.has_units(name), after.has_units(name)} >= {True, False} and columns.kind(name) == "memory":
            raise UsageError(f"Only one table gives {before.labels[name]} with a unit. Write it the same way in both.")
    return metrics


class _Judge:
    def __init__(self, old: _Side, new: _Side, threshold: float) -> None:
        self._old, self._new, self._threshold = old, new, threshold * (1 + 1e-9)
        # A column that a table of several rows leaves empty was not recorded, unless every run failed.
        filled = [
            name for name in old.figures if all(len(side.table) == 1 or any(side.figures[name]) for side in (old, new))
        ]
        speeds = [name for name in old.figures if columns.kind(name) in ("rate", "time") and "startup" not in name]
        speeds = sorted([name for name in speeds if name in filled] or speeds, key=_speed_rank)
        best = [name for name in speeds if _speed_rank(name)[0] == _speed_rank(speeds[0])[0]]
        # The Trainer's allocation deltas are near zero or negative, so their ratios mean little.
        sizes = [name for name in old.figures if columns.kind(name) in ("memory", "loss") and "alloc_delta" not in name]
        self.judged = best + sizes
        self._telling = speeds or list(old.figures)[:1]
        self._loss = ["train_loss"] if "train_loss" in filled else []
        self._sound = [side.sound([*self._telling[:1], *self._loss]) for side in (old, new)]
        self._columns = [
            (
                old.table.labels[name],
                old.figures[name],
                new.figures[name],
                columns.kind(name) == "rate",
                name in self.judged,
            )
            for name in old.figures
        ]

    def row(self, key: dict[str, Value], values: keys.Key) -> Row:
        was, now = self._old.rows.get(values, ()), self._new.rows.get(values, ())
        if len(was) == len(now) == 1 and self._sound[0][was[0]] and self._sound[1][now[0]]:
            metrics, status = self._changes(was, now, True)
            return {"key": key, "status": status, "metrics": metrics, "runs": (1, 1), "reason": None}
        needed = self._needed(was, now)
        old_failures = [self._old.failure(index, needed[:1]) for index in was]
        new_failures = [self._new.failure(index, needed) for index in now]
        ran, runs = None in old_failures, None in new_failures
        old = [index for index, failure in zip(was, old_failures, strict=True) if not (failure and ran)]
        new = [index for index, failure in zip(now, new_failures, strict=True) if not (failure and runs)]
        metrics, status = self._changes(old, new, ran and runs)
        reason = next(filter(None, new_failures if now else () if ran else old_failures), None)
        if not was or not now:
            status = "missing" if was else "new"
        elif not ran or not runs:
            status = "newly-failing" if ran else "fixed" if runs else "still-failing"
        elif reason and not any(old_failures):
            status, reason = "newly-failing", f"{len(now) - len(new)} of {len(now)} repeats: {reason}"
        return {"key": key, "status": status, "metrics": metrics, "runs": (len(was), len(now)), "reason": reason}

    def _needed(self, was: Sequence[int], now: Sequence[int]) -> list[str]:
        """A run has a result if it has a speed, and a loss where it used to have one."""
        old, new = self._old.figures, self._new.figures
        loss = self._loss if was and self._loss and old["train_loss"][was[0]] is not None else []
        for name in self._telling:
            if (was and old[name][was[0]] is not None) or (now and new[name][now[0]] is not None):
                return [name, *loss]
        return self._telling[:1]

    def _changes(self, old: Sequence[int], new: Sequence[int], comparable: bool) -> tuple[dict[str, Change], Status]:
        metrics: dict[str, Change] = {}
        status: Status = "unchanged"
        single, limit = len(old) == len(new) == 1, self._threshold
        for label, before, after, higher_is_better, judged in self._columns:
            was, now = (before[old[0]], after[new[0]]) if single else (_mean(before, old), _mean(after, new))
            change: float | None = None
            verdict: Verdict = "inconclusive"
            if comparable and was is not None and now is not None and (was or not now):
                change = (now - was) / abs(was) if was else 0.0
                verdict = "unchanged"
                if not -limit <= change <= limit:
                    verdict = "improvement" if (change > 0) == higher_is_better else "regression"
                    if judged and status != "regression":
                        status = verdict
            elif was is None and now is None:
                continue
            metrics[label] = {"baseline": was, "candidate": now, "change": change, "verdict": verdict}
        return metrics, status


def _speed_rank(name: str) -> tuple[int, bool]:
    """Rates come first, as they hold for runs of any length. Steps a second are printed with few digits."""
    whole_run = columns.kind(name) == "time" and _WHOLE_RUN.search(name)
    return 2 if whole_run else 1 if name.endswith("steps_per_second") else 0, name != "train_tokens_per_second"


def _mean(figures: list[float | None], indexes: Sequence[int]) -> float | None:
    found = [figure for index in indexes if (figure := figures[index]) is not None]
    return statistics.fmean(found) if found else None


def _findings(old: _Side, new: _Side, key: list[str], speed: list[str]) -> Iterator[Finding]:
    before, after = old.table, new.table
    matched = [(rows[0], new.rows[values][0]) for values, rows in old.rows.items() if values in new.rows]
    if not matched:
        yield Finding(kind="no-match", message="No row is in both tables.", next_step="Name the key with --key.")
    if speed:  # a run that failed leaves some of its settings empty
        ran = old.sound(speed), new.sound(speed)
        matched = [(first, second) for first, second in matched if ran[0][first] and ran[1][second]]
    described = keys.settings(before, after)
    for name, label in before.labels.items():
        if name in after.labels and name not in key and (name in described or name == "epoch"):
            was, now = before.settings(name), after.settings(name)
            if differing := [(was[first], now[second]) for first, second in matched if was[first] != now[second]]:
                example = " to ".join(str(value) if value != "" else "empty" for value in differing[0])
                yield Finding(
                    kind="different-settings",
                    message=f"{label} differs in {units.count(len(differing), 'matched row')}, as from {example}.",
                    next_step="If that makes them different experiments, add the column to --key.",
                )
    for side in old, new:
        table = side.table
        shared = [name for name in described if name in before.labels and name in after.labels]
        unknown = [name for name in table.labels if name not in shared and not columns.is_incidental(name)]
        if left := [table.labels[name] for name in unknown if name not in side.figures and name not in key]:
            yield Finding(
                kind="not-compared",
                message=f"Columns of {table.name} that were not compared: {', '.join(left)}.",
                next_step="A column is compared if it is in both tables and is named as a rate, time, memory or loss.",
            )
        if table.passed_over:
            lines = ", ".join(map(str, table.passed_over[:10]))
            yield Finding(kind="not-a-row", message=f"Lines of {table.name} taken for remarks or totals: {lines}.")
        if repeats := len(table) - len(side.rows):
            message = (
                f"{table.name} repeats the key of an earlier row in {units.count(repeats, 'row')}; means are compared."
            )
            yield Finding(kind="repeats", message=message)
