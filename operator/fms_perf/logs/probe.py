"""Folds the entrypoint's records, from all the nodes of one run, into the fields of a Measurement."""

import json
import math
from collections import defaultdict
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from fms_perf.trial import Environment, GpuSeries, Handover, Note, Outcome, Part, Rank, Record

MARK = "@fms-perf "
MOST_STEPS = 80_000
"""Over all ranks. Later ones are only counted, so that a log of any length fits in memory."""


class _Step(NamedTuple):
    seconds: float
    ended: float
    compute_seconds: float
    padded_tokens: int
    tokens: int | None
    loss: float | None
    """NaN where it was not finite. Here None means that it is not known."""
    host_memory: int | None
    gpu_memory: int | None
    shapes: list[int] | None
    sections: list[float] | None


class _Begin(Record):
    rank: int
    world: int
    device: str
    time: float
    planned_steps: int | None
    phases: dict[str, float]


class _End(Record):
    rank: int
    steps: int
    conclusive: bool
    """Nothing that the process does afterwards is part of the trial."""


class _Failure(Record):
    outcome: Outcome
    message: str


_STEP = TypeAdapter(_Step)
_NUMBERS = TypeAdapter(dict[str, float])
_TEXTS = TypeAdapter(dict[str, str])
_OBJECT = TypeAdapter(dict[str, Any])


class Records:
    def __init__(self) -> None:
        self.seen = False
        """Our entrypoint wrote this log."""
        self.failure: tuple[Outcome, str] | None = None
        """The entrypoint's own diagnosis."""
        self._fields: dict[str, Any] = {}
        self._starts: set[float] = set()
        self._codes: list[int] = []
        self._parts: dict[str, dict[int, str]] = defaultdict(dict)
        self._begins: dict[int, _Begin] = {}
        self._steps: dict[int, dict[int, _Step]] = defaultdict(dict)
        self._peaks: dict[int, Rank] = {}
        self._ends: dict[int, _End] = {}
        self._later: dict[int, dict[str, dict[Any, Any]]] = defaultdict(lambda: defaultdict(dict))
        """By rank, the fields that are mappings."""
        self._last_steps: dict[int, int] = {}
        self._not_covered: dict[str, None] = {}
        self._detached = False
        self._own_phases: dict[str, float] = {}
        self._environment: dict[str, Any] = {}
        self._samples: dict[tuple[str, str], dict[float, float]] = defaultdict(dict)
        self._notes: dict[Note, None] = {}

    def add(self, text: str) -> bool:
        """Takes what follows the mark on a line. False if that is not a whole record."""
        try:
            record = json.loads(text)
            if "\\ud" in text or "\\uD" in text:  # half of a character could not be stored
                record = json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace"))
            kind = record.pop("kind")
            if handle := getattr(self, f"_on_{kind}", None):
                handle(record)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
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
            fields["planned_steps"] = first.planned_steps
            phases |= {name: phases.get(name, 0) + seconds for name, seconds in first.phases.items()}
        ranks = (
            [] if self._detached else [self._rank(rank) for rank in sorted({*self._begins, *self._steps, *self._peaks})]
        )
        if steps := max((len(rank.seconds) for rank in ranks), default=0):
            fields |= {"probed": True, "steps": max([steps, *self._last_steps.values()])}
        gpu = [
            GpuSeries.model_validate(
                {"gpu": gpu, "quantity": quantity, "source": "sampler", "times": sorted(samples)}
                | {"values": [samples[time] for time in sorted(samples)]}
            )
            for (gpu, quantity), samples in self._samples.items()
        ]
        environment = Environment(**self._environment) if self._environment else None
        found = {"ranks": ranks, "phases": phases, "gpu": gpu, "environment": environment, "notes": list(self._notes)}
        if self._not_covered:
            fields["not_covered"] = list(self._not_covered)
        return fields | {name: value for name, value in found.items() if value}

    def _rank(self, rank: int) -> Rank:
        # Step i must be the same batch on both sides of a pair, so nothing after a gap is of use.
        numbered = self._steps[rank]
        count = next(number for number in range(len(numbered) + 1) if number + 1 not in numbered)
        steps = [numbered[number + 1] for number in range(count)]
        named = zip(_Step._fields, zip(*steps, strict=True), strict=False)
        columns = {name: list(column) for name, column in named if None not in column}
        columns["loss"] = [loss if math.isfinite(loss) else None for loss in columns.get("loss", ())]
        if "tokens" not in columns:
            columns.pop("padded_tokens", None)
        begin = self._begins.get(rank)
        start = {"device": begin.device, "began": begin.time} if begin else {}
        return self._peaks.get(rank, Rank(rank=rank)).model_copy(update=start | columns | self._later[rank])

    def _on_start(self, record: dict[str, Any]) -> None:
        self._starts.add(float(record["time"]))

    def _on_exit(self, record: dict[str, Any]) -> None:
        self._codes.append(int(record["code"]))

    def _on_part(self, record: dict[str, Any]) -> None:
        parts = self._parts[record["of"]]
        parts[record["index"]] = record["text"]
        if len(parts) == record["count"]:
            self.add("".join(text for _, text in sorted(self._parts.pop(record["of"]).items())))

    def _on_failure(self, record: dict[str, Any]) -> None:
        failure = _Failure(**record)
        self.failure = self.failure or (failure.outcome, failure.message)

    def _on_note(self, record: dict[str, Any]) -> None:
        self._notes[Note(kind=record["topic"], message=record["message"])] = None

    def _on_detached(self, record: dict[str, Any]) -> None:
        self._detached = True
        message = (
            f"The probe failed ({record['message']}), so the trial ran to its end and its printed summary is used."
        )
        self._notes[Note(kind="no-probe", message=message)] = None

    def _on_environment(self, record: dict[str, Any]) -> None:
        known = Environment(**record["environment"]).model_dump(exclude_none=True)
        # The first node speaks for the run. Its trainer may be another Python than its entrypoint.
        self._environment = known | self._environment | ({} if "node" in known else known)

    def _on_packages(self, record: dict[str, Any]) -> None:
        packages = _TEXTS.validate_python(record["packages"])
        if record.get("trainer") or "packages" not in self._fields:
            self._fields["packages"] = packages

    def _on_arguments(self, record: dict[str, Any]) -> None:
        self._fields["arguments"] = _OBJECT.validate_python(record["arguments"])

    def _on_ran(self, record: dict[str, Any]) -> None:
        self._fields["ran"] = self._fields.get("ran", {}) | _TEXTS.validate_python(record["ran"])

    def _on_imported(self, record: dict[str, Any]) -> None:
        imported = self._fields.setdefault("imported", {})
        for name, loaded in record["imported"].items():
            imported[name] = imported.get(name, False) or bool(loaded)

    def _on_profile(self, record: dict[str, Any]) -> None:
        self._fields["profile"] = _OBJECT.validate_python(record["profile"])

    def _on_metrics(self, record: dict[str, Any]) -> None:
        finite = {
            key: value for key, value in _NUMBERS.validate_python(record["metrics"]).items() if math.isfinite(value)
        }
        self._fields["metrics"] = self._fields.get("metrics", {}) | finite

    def _on_prepared(self, record: dict[str, Any]) -> None:
        if record["node"] == 0:
            self._own_phases = _NUMBERS.validate_python(record["phases"])

    def _on_begin(self, record: dict[str, Any]) -> None:
        begin = _Begin(**record)
        earlier = self._begins.get(begin.rank)
        if earlier and earlier.time < begin.time:  # auto_find_batch_size starts again.
            for by_rank in self._steps, self._last_steps, self._later:
                by_rank.pop(begin.rank, None)
        self._begins[begin.rank] = begin

    def _on_step(self, record: dict[str, Any]) -> None:
        rank, number = int(record["rank"]), int(record["step"])
        if record.get("loss", 0) is None:
            record["loss"] = math.nan
        step = _STEP.validate_python([record.get(name) for name in _Step._fields])
        if number <= MOST_STEPS // max(len(self._begins), len(self._last_steps), rank + 1, 1):
            self._steps[rank][number] = step
            if "in_use" in record:
                self._later[rank]["in_use"][number] = int(record["in_use"])
        if number == self._last_steps.get(rank, 0) + 1:
            self._last_steps[rank] = number

    def _on_pause(self, record: dict[str, Any]) -> None:
        self._fields["took_turns_from"] = self._fields.get("took_turns_from") or int(record["after"])

    def _on_handover(self, record: dict[str, Any]) -> None:
        self._fields["handover"] = Handover(**record)

    def _on_repeated(self, record: dict[str, Any]) -> None:
        times = float(record["seconds"]), float(record["own_seconds"])
        self._later[int(record["rank"])]["repeated"][int(record["step"])] = times

    def _on_rehearsed(self, record: dict[str, Any]) -> None:
        self._later[int(record["rank"])]["parts"][str(record["part"])] = Part(**record)

    def _on_not_covered(self, record: dict[str, Any]) -> None:
        self._not_covered[str(record["what"])] = None

    def _on_peaks(self, record: dict[str, Any]) -> None:
        peaks = Rank(**record)
        self._peaks[peaks.rank] = peaks

    def _on_end(self, record: dict[str, Any]) -> None:
        end = _End(**record)
        self._ends[end.rank] = end

    def _on_gpu(self, record: dict[str, Any]) -> None:
        for quantity, value in record["values"].items():
            sample = GpuSeries(
                gpu=record["gpu"], quantity=quantity, source="sampler", times=[record["time"]], values=[value]
            )
            self._samples[sample.gpu, quantity][sample.times[0]] = sample.values[0]
