"""Folds the entrypoint's records, from all the nodes of one run, into the fields of a Measurement."""

import functools
import json
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any, cast, get_args

from pydantic import TypeAdapter
from pydantic_core import from_json

from fms_perf import protocol
from fms_perf.protocol import MARK
from fms_perf.trial import Coverage, Environment, GpuSeries, Note, Outcome, Part, Rank

__all__ = ["MARK", "MOST_STEPS", "Records"]

MOST_STEPS = 80_000
"""Over all ranks. Later ones are only counted, so that a log of any length fits in memory."""
_COLUMNS = (
    *("seconds", "ended", "compute_seconds", "padded_tokens", "tokens", "loss"),
    *("host_memory", "gpu_memory", "shapes", "sections"),
)
"""The figures of a step that a Rank keeps for every step."""


@functools.cache
def _validator(kind: str) -> TypeAdapter[protocol.Record]:
    return TypeAdapter(protocol.KINDS[kind])


def _merged(ranks: list[protocol.Training]) -> protocol.Training:
    """A tensor is told by the first rank that holds some of it. Rows are those of all ranks, in turn."""
    weights: dict[str, protocol.Weights] = {}
    drifted: dict[str, float] = {}
    for rank in ranks:
        for name, own in rank.weights.items():
            first = weights.setdefault(name, own)
            if own.end != first.end and not (own.is_shard or first.is_shard):
                drifted[name] = abs(own.change - first.change) / (max(own.change, first.change) or 1)
    rows = [row for turn in zip(*(rank.rows for rank in ranks), strict=False) for row in turn]
    rows_a_step = sum(rank.rows_a_step for rank in ranks)
    furthest_first = sorted(drifted, key=lambda name: -drifted[name])
    return replace(ranks[0], weights=weights, rows=rows, rows_a_step=rows_a_step, drifted=furthest_first)


class Records:
    def __init__(self) -> None:
        self.seen = False
        """Our entrypoint wrote this log."""
        self.failure: tuple[Outcome, str] | None = None
        """The entrypoint's own diagnosis."""
        self._fields: dict[str, Any] = {}
        self._starts: set[float] = set()
        self._codes: list[int] = []
        self._pieces: dict[str, dict[int, str]] = defaultdict(dict)
        self._begins: dict[int, protocol.Begin] = {}
        self._steps: dict[int, dict[int, tuple[Any, ...]]] = defaultdict(dict)
        self._peaks: dict[int, Rank] = {}
        self._training: dict[int, protocol.Training] = {}
        self._ends: dict[int, protocol.End] = {}
        self._later: dict[int, dict[str, dict[Any, Any]]] = defaultdict(lambda: defaultdict(dict))
        """By rank, the fields that are mappings."""
        self._last_steps: dict[int, int] = {}
        self._not_covered: dict[str, None] = {}
        self._coverage: Coverage | None = None
        self._own_phases: dict[str, float] = {}
        self._environment: dict[str, Any] = {}
        self._samples: dict[tuple[str, str], dict[float, float]] = defaultdict(dict)
        self._notes: dict[Note, None] = {}

    def add(self, text: str) -> bool:
        """Takes what follows the mark on a line. False if that is not a whole record."""
        try:
            if "\\ud" in text or "\\uD" in text:  # half of a character could not be stored
                text = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace").decode()
            fields = from_json(text)  # unlike json, it refuses what is nested too deeply to be stored
            if fields.get("loss", 0) is None:  # how earlier releases wrote a loss that is not finite
                fields["loss"] = math.nan
            if fields["kind"] in protocol.KINDS:
                self._fold(_validator(fields["kind"]).validate_python(fields))
        except ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError:
            return False
        self.seen = True
        return True

    @property
    def exit_code(self) -> int | None:
        """The first that is not zero. None while a node has not ended."""
        whole = len(self._codes) >= max(1, len(self._starts))
        return next((code for code in self._codes if code), 0 if whole else None)

    @property
    def finished(self) -> bool:
        """Every rank trained as far as it was meant to, and a command that went on after that did not fail."""
        ends = self._ends.values()
        world = max((begin.world for begin in self._begins.values()), default=1)
        # Of a rotated log, the steps in the middle may be missing.
        whole = all(max(len(self._steps[end.rank]), self._last_steps.get(end.rank, 0)) == end.steps for end in ends)
        return len(ends) >= world and whole and (all(end.conclusive for end in ends) or self.exit_code == 0)

    def fields(self) -> dict[str, Any]:
        fields = dict(self._fields)
        phases = dict(self._own_phases)
        if self._begins:
            first = self._begins[min(self._begins)]
            fields.setdefault("planned_steps", first.planned_steps)
            phases |= {name: phases.get(name, 0) + seconds for name, seconds in first.phases.items()}
        numbers = [] if "probe_error" in fields else sorted({*self._begins, *self._steps, *self._peaks})
        ranks = list(map(self._rank, numbers))
        if steps := max((len(rank.seconds) for rank in ranks), default=0):
            fields |= {"probed": True, "steps": max([steps, *self._last_steps.values()])}
        if self._training and self._training.keys() >= self._begins.keys():
            fields["training"] = _merged([self._training[rank] for rank in sorted(self._training)])
        gpu = [
            GpuSeries.model_validate(
                {"gpu": gpu, "quantity": quantity, "source": "sampler", "times": sorted(samples)}
                | {"values": [samples[time] for time in sorted(samples)]}
            )
            for (gpu, quantity), samples in self._samples.items()
        ]
        environment = Environment(**self._environment) if self._environment else None
        found = {"ranks": ranks, "phases": phases, "gpu": gpu, "environment": environment, "notes": list(self._notes)}
        fields |= {"not_covered": list(self._not_covered)} if self._not_covered else {}
        return fields | {name: value for name, value in found.items() if value}

    def _rank(self, rank: int) -> Rank:
        # Step i must be the same batch on both sides of a pair, so nothing after a gap is of use.
        numbered = self._steps[rank]
        count = next(number for number in range(len(numbered) + 1) if number + 1 not in numbered)
        steps = [numbered[number + 1] for number in range(count)]
        named = zip(_COLUMNS, zip(*steps, strict=True), strict=False)
        columns = {name: list(column) for name, column in named if None not in column}
        columns["loss"] = [loss if math.isfinite(loss) else None for loss in columns.get("loss", ())]
        if "tokens" not in columns:
            columns.pop("padded_tokens", None)
        begin = self._begins.get(rank)
        start = {"device": begin.device, "began": begin.time} if begin else {}
        return self._peaks.get(rank, Rank(rank=rank)).model_copy(update=start | columns | self._later[rank])

    def _fold(self, record: protocol.Record) -> None:
        """Takes what tells how the trial went."""
        match record:
            case protocol.Step():
                self._add_step(record)
            case protocol.Start():
                self._starts.add(record.time)
                self._fields["method"] = record.method
            case protocol.Exit():
                self._codes.append(record.code)
            case protocol.Piece():
                self._pieces[record.of][record.index] = record.text
                if len(self._pieces[record.of]) == record.count:
                    self.add("".join(text for _, text in sorted(self._pieces.pop(record.of).items())))
            case protocol.Failed() if record.outcome in get_args(Outcome):
                self.failure = self.failure or (cast(Outcome, record.outcome), record.message)
            case protocol.Detached():
                self._fields.setdefault("probe_error", record.message)
            case protocol.Begin():
                earlier = self._begins.get(record.rank)
                if earlier and earlier.time < record.time:  # auto_find_batch_size starts again.
                    for by_rank in self._steps, self._last_steps, self._later:
                        by_rank.pop(record.rank, None)
                self._begins[record.rank] = record
            case protocol.Pause():
                self._fields["took_turns_from"] = self._fields.get("took_turns_from") or record.after
            case protocol.Repeated():
                self._later[record.rank]["repeated"][record.step] = record.seconds, record.own_seconds
            case protocol.Part():
                self._later[record.rank]["parts"][record.part] = Part(**vars(record))
            case protocol.FastForward():
                self._fields.setdefault("coverage", Coverage())
            case protocol.Covered():
                # The first failure is the cause of any others.
                if not self._coverage or (self._coverage.end in ("ended", "cut") and record.end != "ended"):
                    self._fields["coverage"] = self._coverage = Coverage(**vars(record))
            case protocol.NotCovered():
                self._not_covered[record.what] = None
            case protocol.Peaks():
                self._peaks[record.rank] = Rank(**vars(record))
            case protocol.Training():
                self._training[record.rank] = record
            case protocol.End():
                self._ends[record.rank] = record
            case _:
                self._describe(record)

    def _describe(self, record: protocol.Record) -> None:
        """Takes what tells what ran, and on what."""
        fields = self._fields
        match record:
            case protocol.Note():
                self._notes[Note(kind=record.topic, message=record.message)] = None
            case protocol.Attached():
                attached = fields.setdefault("attached", {})
                attached[record.patch] = attached.get(record.patch, True) and not record.error
            case protocol.Environment():
                known = Environment(**record.environment).model_dump(exclude_none=True)
                # The first node speaks for the run. Its trainer may be another Python than its entrypoint.
                self._environment = known | self._environment | ({} if "node" in known else known)
            case protocol.Packages() if record.trainer or "packages" not in fields:
                image, now = fields.get("packages", {}), record.packages
                if replaced := {name: old for name, old in image.items() if now.get(name, old) != old}:
                    fields["replaced"] = replaced
                fields["packages"] = now
            case protocol.Arguments() | protocol.Profile():
                fields |= vars(record)
            case protocol.Ran():
                fields["ran"] = fields.get("ran", {}) | record.ran
            case protocol.Imported():
                before = fields.setdefault("imported", {})
                before |= {name: before.get(name, False) or loaded for name, loaded in record.imported.items()}
            case protocol.Metrics():
                finite = {key: value for key, value in record.metrics.items() if math.isfinite(value)}
                fields["metrics"] = fields.get("metrics", {}) | finite
            case protocol.Prepared(node=0):
                self._own_phases = record.phases
            case protocol.Gpu():
                for quantity, value in record.values.items():
                    GpuSeries(gpu=record.gpu, quantity=quantity, source="sampler", times=[], values=[])  # or raises
                    self._samples[record.gpu, quantity][record.time] = value

    def _add_step(self, step: protocol.Step) -> None:
        rank, number = step.rank, step.step
        if number <= MOST_STEPS // max(len(self._begins), len(self._last_steps), rank + 1, 1):
            self._steps[rank][number] = tuple(getattr(step, name) for name in _COLUMNS)
            if step.in_use is not None:
                self._later[rank]["in_use"][number] = step.in_use
        if number == self._last_steps.get(rank, 0) + 1:
            self._last_steps[rank] = number
