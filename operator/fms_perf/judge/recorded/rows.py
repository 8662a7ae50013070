"""Two benchmark tables, row by row. Every row of either is in the result, once."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from fms_perf import units
from fms_perf.errors import UsageError
from fms_perf.judge.recorded import measured
from fms_perf.judge.recorded.measured import Column
from fms_perf.judge.rules import thresholds
from fms_perf.quantities.numbers import Value
from fms_perf.result import severity
from fms_perf.result.changes import Finding, Verdict
from fms_perf.result.table import Change, Row, Status, TableDiff, is_lost
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.tables import Table, columns, keys

_FAILED = re.compile(
    r"(?i)(?!no ).*(oom|memory|fail|error|crash|invalid|time.?d?.?out|diverged|incomplete|evicted|killed).*"
)


class _Side:
    """One table's figures, with an entry for each key: the mean of its repeats, or NaN."""

    def __init__(self, table: Table, key: list[str], figures: dict[str, list[float | None]]) -> None:
        self.table = table
        self.rows: dict[keys.Key, list[int]] = {}
        for index, values in enumerate(keys.of(table, key)):
            self.rows.setdefault(values, []).append(index)
        self.figures = figures
        self._statuses = [table.cells[name] for name in columns.STATUS if name in table.cells.keys() - table.own_keys]

    def sound(self, needed: Sequence[str]) -> list[bool]:
        """Which rows have no failure, worked out a column at a time."""
        good = [{cell for cell in set(statuses) if not _FAILED.fullmatch(cell)} for statuses in self._statuses]
        checks = [[figure is not None for figure in self.figures[name]] for name in needed]
        checks += [[cell in cells for cell in statuses] for statuses, cells in zip(self._statuses, good, strict=True)]
        return list(map(all, zip([True] * len(self.table), *checks, strict=True)))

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


def compare(
    before: Table, after: Table, key: Sequence[str] | None = None, rule: DecisionRule | None = None
) -> TableDiff:
    """Matches rows by `key`, or by one that is inferred."""
    limits = thresholds.for_tables(rule or DecisionRule())
    after = after.spelled_like(before)
    shared = measured.shared(before, after, limits) if before.metrics or after.metrics else {}
    names = keys.chosen(before, after, key) if key else keys.infer(before, after)
    old, new = (
        _Side(table, names, {name: column.figures[side] for name, column in shared.items()})
        for side, table in enumerate((before, after))
    )
    judge = _Judge(old, new, shared)
    labels = [(after.labels | before.labels)[name] for name in names]
    rows = {values: judge.row(dict(zip(labels, values, strict=True)), values) for values in old.rows | new.rows}
    _withhold_for_gaps(rows, [shared[name] for name in judge.judged])
    doubts = list(_doubt(rows, old, new, keys.not_understood(before, after, names)))
    return _diff(
        list(rows.values()),
        tables=(before.name, after.name),
        key=labels,
        judged=[before.labels[name] for name in judge.judged],
        threshold=limits["step_time"],
        findings=[*doubts, *_findings(old, new, names, judge.judged[:1])],
    )


def _diff(rows: list[Row], **fields: Any) -> TableDiff:
    rows.sort(key=lambda row: severity.rank("still-failing" if _never_ran(row) else row["status"]))
    counts = Counter(row["status"] for row in rows)
    verdict: Verdict = "improvement" if counts["improvement"] or counts["fixed"] else "unchanged"
    if rows[0]["status"] == "regression" or is_lost(rows[0]):
        verdict = "regression"
    elif counts["inconclusive"] or (verdict == "unchanged" and not counts["unchanged"]):
        verdict = "inconclusive"
    tally = {status: counts[status] for status in get_args(Status)}
    return TableDiff.model_construct(verdict=verdict, counts=tally, rows=rows, **fields)


def _never_ran(row: Row) -> bool:
    return row["status"] == "missing" and not is_lost(row)


def compare_all(
    before: Sequence[Table], after: Sequence[Table], key: Sequence[str] | None, rule: DecisionRule
) -> TableDiff:
    """The tables of two documents, each with the one under the same heading, or else in the same place."""
    diffs = {}
    for number, (old, new) in enumerate(_counterparts(list(before), list(after)), 1):
        known = old.metrics or new.metrics
        own_key = key if known else None
        if known or keys.not_understood(old, new, keys.infer(old, new)):
            diffs[old.title if old.title and old.title not in diffs else f"table {number}"] = compare(
                old, new, own_key, rule
            )
    first, *more = diffs.values()
    if not more:
        return first
    labels = list(dict.fromkeys(label for diff in diffs.values() for label in diff.key))
    rows: list[Row] = [
        {**row, "key": {"in": title, **dict.fromkeys(labels, ""), **row["key"]}}
        for title, diff in diffs.items()
        for row in diff.rows
    ]
    return _diff(
        rows,
        tables=first.tables,
        key=["in", *labels],
        judged=list(dict.fromkeys(label for diff in diffs.values() for label in diff.judged)),
        threshold=first.threshold,
        findings=list(dict.fromkeys(finding for diff in diffs.values() for finding in diff.findings)),
    )


def _counterparts(before: list[Table], after: list[Table]) -> list[tuple[Table, Table]]:
    pairs = []
    for alike in (
        lambda old, new: old.title == new.title and old.labels.keys() == new.labels.keys(),
        lambda old, new: old.labels.keys() == new.labels.keys(),
        lambda old, new: bool(old.metrics and new.metrics),
    ):
        for old in before[:]:
            if new := next((new for new in after if alike(old, new)), None):
                pairs.append((old, new))
                before.remove(old)
                after.remove(new)
    if left := next((table for table in (*before, *after) if table.metrics), None):
        raise UsageError(f"{left.name}:{left.lines[0]}: the other file has no table to compare this one with.")
    return sorted(pairs, key=lambda pair: pair[0].lines[0])


def _withhold_for_gaps(rows: Mapping[keys.Key, Row], judged: Sequence[Column]) -> None:
    """Takes the pass from each row that lost a figure which the table still records for others."""
    for column in judged:
        if None in column.figures[1] and any(column.figures[1]):
            for row in rows.values():
                metric = row["metrics"].get(column.label)
                if metric and metric["candidate"] is None and row["status"] in ("unchanged", "improvement"):
                    row["status"], row["reason"] = "inconclusive", f"{column.label} has no figure now"


def _doubt(rows: Mapping[keys.Key, Row], old: _Side, new: _Side, unknown: Sequence[str]) -> Iterator[Finding]:
    """Takes the pass from each row in which a figure of unknown meaning changed."""
    for name in unknown:
        label, was, now, changed = old.table.labels[name], old.table.settings(name), new.table.settings(name), 0
        for values, row in rows.items():
            if row["status"] in ("unchanged", "improvement", "inconclusive", "regression"):
                sides = {was[index] for index in old.rows[values]}, {now[index] for index in new.rows[values]}
                if sides[0] != sides[1]:
                    changed += 1
                    first, second = (
                        " and ".join(sorted(str(value) or "empty" for value in side)[:3]) for side in sides
                    )
                    reason = f"{label} went from {first:.40} to {second:.40}, and is not understood"
                    row["status"] = "regression" if row["status"] == "regression" else "inconclusive"
                    row["reason"] = "; ".join(filter(None, (row["reason"], reason)))
        if changed:
            yield Finding(
                kind="not-understood",
                message=f"{label} changed in {units.count(changed, 'row')}, and nothing says which way is better.",
                next_step="Put its unit in its heading, as in Speed (s/it) or Peak (GiB), or remove the column.",
            )


class _Judge:
    def __init__(self, old: _Side, new: _Side, shared: Mapping[str, Column]) -> None:
        self._old, self._new = old, new
        # A column that a table of several rows leaves empty was not recorded, unless every run failed.
        filled = [
            name for name in shared if all(len(side.table) == 1 or any(side.figures[name]) for side in (old, new))
        ]
        speeds = [name for name, column in shared.items() if column.is_speed and "startup" not in name]
        speeds = sorted([name for name in speeds if name in filled] or speeds, key=measured.telling_first)
        # The Trainer's allocation deltas are near zero or negative, so their ratios mean little.
        sizes = [name for name, column in shared.items() if not column.is_speed and "alloc_delta" not in name]
        self.judged = measured.deciding_speeds(speeds, shared) + sizes
        self._telling = speeds or list(shared)[:1]
        self._loss = ["train_loss"] if "train_loss" in filled else []
        self._sound = [side.sound([*self._telling[:1], *self._loss]) for side in (old, new)]
        self._columns = [
            (column.label, *column.figures, column.kind, (1 + column.threshold) * (1 + 1e-9), name in self.judged)
            for name, column in shared.items()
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
        single = len(old) == len(new) == 1
        for label, before, after, kind, limit, judged in self._columns:
            was, now = (before[old[0]], after[new[0]]) if single else (_mean(before, old), _mean(after, new))
            change: float | None = None
            verdict: Verdict = "inconclusive"
            if comparable and was is not None and now is not None and (was or not now):
                change = (now - was) / abs(was) if was else 0.0
                verdict = "unchanged"
                # As a ratio, so that a rate and its time a step, or the sides swapped, give the same answer.
                if not 1 / limit <= (_loss_ratio(was, now) if kind == "loss" else 1 + change) <= limit:
                    verdict = "improvement" if (change > 0) == (kind == "rate") else "regression"
                    if judged and status != "regression":
                        status = verdict
            elif was is None and now is None:
                continue
            metrics[label] = {"baseline": was, "candidate": now, "change": change, "verdict": verdict}
        return metrics, status


def _loss_ratio(before: float, after: float) -> float:
    was, now = thresholds.floored_losses((before, after))
    return now / was


def _mean(figures: list[float | None], indexes: Sequence[int]) -> float | None:
    known = [figure for index in indexes if (figure := figures[index]) is not None]
    return statistics.fmean(known) if known else None


def _findings(old: _Side, new: _Side, key: list[str], speed: list[str]) -> Iterator[Finding]:
    before, after = old.table, new.table
    matched = [(rows[0], new.rows[values][0]) for values, rows in old.rows.items() if values in new.rows]
    if not matched:
        yield Finding(kind="no-match", message="No row is in both tables.", next_step="Name the key with --key.")
    if speed:  # a run that failed leaves some of its settings empty
        ran = old.sound(speed), new.sound(speed)
        matched = [(first, second) for first, second in matched if ran[0][first] and ran[1][second]]
    described, doubted = keys.settings(before, after), keys.not_understood(before, after, key)
    for name, label in before.labels.items():
        if name in after.labels and name not in (*key, *doubted) and (name in described or name == "epoch"):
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
        if left := [table.labels[name] for name in unknown if name not in (*side.figures, *key)]:
            yield Finding(
                kind="not-compared",
                message=f"Columns of {table.name} that were not compared: {', '.join(left)}.",
                next_step="A column is compared if it is in both tables and its name or unit says what it measures.",
            )
        if table.passed_over:
            lines = ", ".join(map(str, table.passed_over[:10]))
            yield Finding(kind="not-a-row", message=f"Lines of {table.name} taken for remarks or totals: {lines}.")
        if repeats := len(table) - len(side.rows):
            message = (
                f"{table.name} repeats the key of an earlier row in {units.count(repeats, 'row')}; means are compared."
            )
            yield Finding(kind="repeats", message=message)
