"""Lines and records that give a step's number and its speed: Megatron, torchtitan, DeepSpeed, ms-swift and their like.

The first such lines show what this log's look like. The rest are then picked out by two words, which is fast.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from fms_perf.logs import fields, lines, roles
from fms_perf.logs.records import Loss, Series
from fms_perf.logs.records import fields as numbers_in
from fms_perf.logs.roles import Roles

_COUNTER = re.compile(
    r"(?:[sS]teps?|STEP|[iI]ter(?:s|ation)?|[bB]atch|[uU]pdates?)(?:\(train\))?['\"]?[ :=\[]+['\"]?\d"
    r"|(?<=[ \[])\d++/\d++[,\] ]"
)
# All of a log's start is searched for step lines, and then a sample of each block.
_SEARCHED_WHOLE, _SAMPLE, _MOST_TRIED = 1 << 20, 3000, 400
# Packing leaves some samples of an epoch out.
_WHOLE_EPOCH = 0.9


class _Form(NamedTuple):
    """What a log's step lines look like."""

    has_speed: bool
    """If not, only their timestamps tell it."""
    is_record: bool
    words: tuple[str, str]


class Row(NamedTuple):
    step: int
    epoch: int
    record: str
    roles: Roles

    @property
    def loss(self) -> float | None:
        """Megatron prints none if all of a line's updates were skipped; its count of NaN iterations tells why."""
        if self.roles.loss:
            return self.roles.loss.value(self.record)
        return math.nan if self.roles.lost_steps and self.roles.lost_steps.value(self.record) else None

    @property
    def total(self) -> int | None:
        return _count(self.record[self.roles.total]) if self.roles.total else None


class StepLines:
    def __init__(self) -> None:
        self.series = Series(keep=True)
        self._form: _Form | None = None

    @property
    def are_records(self) -> bool:
        """Whether they are dictionaries, which the Trainer's reader could take for its own."""
        return bool(self._form and self._form.is_record)

    def add(self, dictionaries: list[str], block: str, offset: int, *, search: bool) -> list[str]:
        """Returns the dictionaries that are not its own. `search` is whether it is worth looking for a form here."""
        if (search or offset < _SEARCHED_WHOLE) and not (self._form and self._form.has_speed):
            form = _form_in(dictionaries, block, whole=offset < _SEARCHED_WHOLE)
            if form and (form.has_speed or not self._form):
                self._form, self.series = form, Series(keep=True)
        if not self._form or self._form.words[0] not in block:
            return dictionaries
        rare, common = self._form.words
        candidates = dictionaries if self._form.is_record else block.replace("\r", "\n").split("\n")
        records = [text for text in candidates if rare in text and common in text and len(text) < fields.LONGEST]
        if not self._form.is_record:
            records = [text for text in map(_without_bar, records) if rare in text] if "%|" in block else records
            before = records[-2] if len(records) > 1 else self.series.last[-1] if self.series.last else ""
            if records and block.endswith(records[-1]) and len(records[-1]) < 0.9 * len(before):
                records.pop()  # the log ends in the middle of it
        if records:
            self.series.add(records, block, offset)
        if not self._form.is_record:
            return dictionaries
        return [text for text in dictionaries if rare not in text or "train_samples_per_second" in text]

    @cached_property
    def runs(self) -> list[list[Row]]:
        """A row for each step. The first writer speaks for all ranks, and starts a new run if it starts over."""
        runs: list[list[Row]] = []
        seen: set[tuple[int, int]] = set()
        for row in _rows(iter(self.series.first)):
            if not runs or _starts_over(runs[-1], row):
                runs.append([])
                seen.clear()
            if (row.epoch, row.step) not in seen:
                seen.add((row.epoch, row.step))
                runs[-1].append(row)
        return runs

    @cached_property
    def last(self) -> list[Row]:
        if self.series.kept_all:
            return self.runs[-1][-20:] if self.runs else []
        return list({(row.epoch, row.step): row for row in _rows(iter(self.series.last))}.values())

    def count(self) -> int:
        return len(self.runs[-1]) if self.series.kept_all and self.runs else self.series.count()

    @property
    def planned(self) -> int | None:
        return self.last[-1].total if self.last else None

    @property
    def finished(self) -> bool:
        return bool(self.last) and reaches_the_end(self.last)

    def losses(self) -> list[Loss]:
        losses = []
        had_loss = bool(self.runs) and any(row.roles.loss for row in self.runs[-1])
        for previous, row in zip([None, *self.last], self.last, strict=False):
            gradient = row.roles.gradient.value(row.record) if row.roles.gradient else None
            # One step without a loss is an overflow that the loss scaler deals with.
            lasting = previous and (previous.loss is None or row.step - previous.step > 1)
            vanished = had_loss and lasting and row.loss is None and not math.isfinite(gradient or 0)
            losses.append(Loss(value=math.nan if vanished else row.loss, gradient=gradient, record=row.record))
        return losses


def reaches_the_end(rows: list[Row]) -> bool:
    """The last line is printed up to one logging interval before the end."""
    last = rows[-1]
    if samples := (values := numbers_in(last.record)).get("total_samples"):
        # InstructLab's metrics can only show that it did not get through one epoch.
        return last.epoch > 0 or values.get("samples_seen", 0) >= _WHOLE_EPOCH * samples
    epoch = last.roles.epoch
    if epoch and epoch.total and last.epoch + (rows[0].epoch == 0) < _count(last.record[epoch.total]):
        return False
    interval = last.step - rows[-2].step if len(rows) > 1 else 1
    return last.total is not None and last.step + max(1, interval) > last.total


def _count(digits: str) -> int:
    digits = digits.replace(",", "").removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 15 else 0


def _rows(records: Iterator[str]) -> Iterator[Row]:
    known = [(record, own) for record in records if (own := roles.of(record))]
    # Of two numbers without a name, the step is the one that changes more often.
    pairs = [(record[own.step.place], record[own.total]) for record, own in known if own.total and not own.step.label]
    step_is_second = len({second for _, second in pairs}) > len({first for first, _ in pairs})
    for record, written in known:
        own = written.as_epoch_and_step() if step_is_second and not written.step.label else written
        # A whole number of epochs tells apart steps that are counted anew in each. A fraction does not.
        epoch = record[own.epoch.place] if own.epoch else ""
        yield Row(_count(record[own.step.place]), 0 if "." in epoch else _count(epoch), record, own)


def _starts_over(run: list[Row], row: Row) -> bool:
    first = run[0]
    same_place = len(run) > 2 and (row.epoch, row.step) == (first.epoch, first.step)
    return same_place and _writer(row.record) == _writer(first.record)


def _writer(record: str) -> tuple[str, list[str]]:
    return lines.split(record)[0], re.findall(r"(?i)rank\W{0,3}(\d+)", record)


def _without_bar(line: str) -> str:
    return lines.split(line)[1] if "%|" in line else line


def _form_in(dictionaries: list[str], block: str, *, whole: bool) -> _Form | None:
    text = block if whole else block[:_SAMPLE] + "\n" + block[-_SAMPLE:]
    text = text.replace("\r", "\n")
    written = (lines.around(text, counter.start()) for counter in _COUNTER.finditer(text))
    candidates = [_without_bar(line) for line in _ends(list(dict.fromkeys(written))) if "{" not in line]
    candidates += [
        record for record in _ends(dictionaries, 20 if not whole else _MOST_TRIED) if _COUNTER.search(record)
    ]
    forms: Counter[_Form] = Counter()
    for row in _rows(candidate for candidate in candidates if len(candidate) < fields.LONGEST):
        if form := _form_of(row):
            # One line is enough if it has a speed, and a loss or batch size.
            forms[form] += 2 if form.has_speed and (row.roles.loss or row.roles.batch) else 1
    repeated = [form for form, count in forms.items() if count > 1]
    return max(repeated, key=lambda form: (form.has_speed, forms[form]), default=None)


def _ends(texts: list[str], most: int = _MOST_TRIED) -> list[str]:
    return texts if len(texts) <= most else [*islice(texts, most // 2), *texts[-most // 2 :]]


def _form_of(row: Row) -> _Form | None:
    own, is_record = row.roles, row.record.startswith("{")
    if "train_samples_per_second" in row.record:
        return None  # the Trainer's summary
    named = [field for field in own.speeds.values() if field.label] + ([own.loss] if own.loss else [])
    if not own.speeds and not (own.loss and own.time_of_day):
        return None
    rare = _written(named[0].label) if named else "/"
    # Records without a loss are those of evaluations, or of the end of the run.
    common = f"{_written(own.loss.label)}{row.record[1:].lstrip()[:1]}" if is_record and own.loss else ""
    common = common if common and common in row.record else _written(own.step.label).rpartition(" ")[2]
    return _Form(bool(own.speeds), is_record, (rare, common))


def _written(label: str) -> str:
    """The part of a label that is the same on every line."""
    return re.split(r"\d", label)[-1]
