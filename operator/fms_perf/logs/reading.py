"""Puts what the readers saw in the logs of one run together."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fms_perf.errors import UsageError
from fms_perf.logs import blocks, causes, diagnosis, memory, other_work, pace, steps, timing
from fms_perf.logs.causes import Depth
from fms_perf.logs.clues import Clue
from fms_perf.logs.probe import Records
from fms_perf.logs.records import MOST_STEPS
from fms_perf.logs.scan import Scan
from fms_perf.redaction import redacted
from fms_perf.trial import INTERRUPTED, Measurement, Note, Outcome, Rank

SEVERAL_RUNS = "several-runs"
_STATEMENT = re.compile(r"(?!.*(?:INFO|WARN))[-\s`]*[A-Za-z][^:{]{0,60}(?::(?:\s|$)|\.{3,} )")
_LONGEST_EVIDENCE = 400


def read(
    paths: Sequence[Path], *, exit_code: int | None = None, outcome: Outcome | None = None, message: str = ""
) -> Measurement:
    """The logs of one run, a file for each node and the master's first, with what the platform knows about its end.

    A log that does not exist is an empty one: the pod may never have started.
    """
    probe = Records()
    scans = [Scan(path, probe) for path in paths if path.exists()]
    return _measurement(scans, probe, exit_code, outcome, message)


def read_file(path: Path, name: str = "") -> list[Measurement]:
    """The runs in a log that a user names, in order; `-` is standard input. Most logs hold one."""
    probe = Records()
    scan = Scan(path, probe)
    name = name or ("Standard input" if path == blocks.STDIN else str(path))
    if not scan.opening.strip():
        raise UsageError(f"{name} is empty. For a pod that restarted, try `kubectl logs --previous`.")
    known = probe.seen or scan.summaries or scan.format.series.last or scan.clues or scan.packages
    if not known and ("\0" in scan.opening or scan.opening.count("\ufffd") > len(scan.opening) / 10):
        raise UsageError(f"{name} is binary, not UTF-8 or UTF-16 text. Unpack it first.")
    last = _measurement([scan], probe, None, None, "")
    shared = {"packages": last.packages, "environment": last.environment, "phases": last.phases}
    return [*(run.model_copy(update=shared) for run in (() if probe.seen else _earlier_runs(scan))), last]


def read_records(records: list[str]) -> Measurement:
    """A run from its step records alone, which do not say how it ended."""
    lines = steps.StepLines()
    lines.add(records, "\n".join(records), 0, search=True)
    rows = lines.runs[-1] if lines.runs else []
    clue = Clue(causes.CUT_OFF, "A curve does not say whether its run got to the end.", -1)
    return Measurement(**(_of_rows(rows) if rows else {}), **_failed(clue))


def _of_rows(rows: list[steps.Row]) -> dict[str, Any]:
    fields = pace.of(rows)
    peaks = memory.peaks(memory.in_records(row.record for row in rows))
    return fields | {"ranks": [fields["ranks"][0].model_copy(update=peaks)], "steps": len(rows)}


def _earlier_runs(scan: Scan) -> Iterator[Measurement]:
    summaries = scan.summaries[:-1] if scan.finished else scan.summaries
    readings = scan.memory() if summaries else []
    for index, summary in enumerate(summaries):
        metrics = _finite(summary.values)
        peaks = memory.peaks(_of_run(scan, readings, index)) | memory.of_trainer(metrics)
        clue = diagnosis.divergence([], summary.values.get("train_loss"))
        yield Measurement(metrics=metrics, ranks=[Rank.model_validate(peaks)] * bool(peaks), **_failed(clue))
    for rows in scan.steps.runs[:-1] if not scan.summaries and scan.format is scan.steps else ():
        # Without a number of planned steps, a run is whole if it got as far as the last.
        whole = steps.reaches_the_end(rows) or (scan.finished and rows[-1].step >= scan.steps.last[-1].step)
        cut_off = Clue(causes.CUT_OFF, f"It starts over after step {rows[-1].step:,}.", -1)
        yield Measurement(**_of_rows(rows), **_failed(None if whole else cut_off))


def _of_run(scan: Scan, readings: list[memory.Reading], index: int) -> list[memory.Reading]:
    """What is printed after a summary belongs to its run, until the next run's training or summary."""

    def run_of(position: int) -> int:
        later = [place for place, summary in enumerate(scan.summaries) if summary.position > position]
        if not later:
            return len(scan.summaries) - 1
        following = scan.summaries[later[0]]
        on_its_own_line = following.last_step < 0 or position < following.last_step
        return max(0, later[0] - on_its_own_line)

    return [reading for reading in readings if run_of(reading.position) == index]


def _measurement(
    scans: list[Scan], probe: Records, exit_code: int | None, outcome: Outcome | None, message: str
) -> Measurement:
    summary = next((scan.summaries[-1].values for scan in scans if scan.summaries and scan.finished), {})
    trained = max(scans, key=lambda scan: scan.format.count(), default=None)
    probed = probe.fields()

    exit_code = probe.exit_code if exit_code is None else probe.exit_code or exit_code
    if probe.finished and outcome not in INTERRUPTED:
        clue = None
    elif probe.failure and probe.failure[0] not in ("timed-out", "incomplete"):  # A rank's error may explain those.
        clue = diagnosis.told(*probe.failure)
    else:
        clue = diagnosis.failure(scans, exit_code, *(probe.failure or (outcome, message)))
    if not clue or (clue.cause.outcome in ("error", "incomplete") and clue.cause.depth >= Depth.EXCEPTION):
        clue = _untrained(trained, summary, probed.get("ranks", [])) or clue
    if not clue and not probe.finished and not _ended(scans, bool(probed.get("probed")), exit_code):
        count = probed.get("steps") or (trained.format.count() if trained else 0)
        clue = Clue(causes.CUT_OFF, f"The log ends after {count:,} training records, before the end of training.", -1)

    fields: dict[str, Any] = {"metrics": {}}
    if trained:
        failed = bool(clue and clue.cause.outcome != "incomplete")
        fields = _printed(trained, _finite(summary), by_bar=not probe.seen and not failed, probed="probed" in probed)
    fields["packages"] = {name: version for scan in reversed(scans) for name, version in scan.packages.items()}
    if trained and not probe.seen:
        fields |= {"environment": trained.environment, "notes": [*_notes(trained), *fields.get("notes", ())]}
        stepped = sum(sum(rank.seconds) for rank in fields["ranks"])
        fields["phases"] = other_work.of(scans, summary.get("train_runtime") or stepped)
    fields |= probed | {"metrics": fields["metrics"] | probed.get("metrics", {})}
    if coverage := fields.get("coverage"):
        fields["metrics"] = {}  # The trainer's own summary counts the skipped steps.
        if clue:
            end = "skipped" if coverage.end == "skipped" and clue.cause.outcome not in INTERRUPTED else "failed"
            fields["coverage"] = coverage.model_copy(update={"end": end, "error": _failed(clue)["evidence"]})
            clue = clue if end == "failed" else None
    return Measurement(**fields, **_failed(clue))


def _printed(scan: Scan, summary: dict[str, float], *, by_bar: bool, probed: bool) -> dict[str, Any]:
    """What the trainer itself says about its last run. Speed is the summary's, else the step lines', else the bar's."""
    fields: dict[str, Any] = {"metrics": summary, "steps": scan.format.count(), "planned_steps": scan.format.planned}
    if probed:
        return fields
    rank = Rank()
    if scan.steps.runs and not summary:
        fields |= pace.of(scan.steps.runs[-1])
        rank = fields["ranks"][0]
    if by_bar and (summary or not (rank.seconds or fields["metrics"])) and (timed := timing.of(scan, summary)):
        rank = Rank(seconds=timed.seconds)
        planned = scan.bar.total if scan.bar else fields["planned_steps"]
        fields |= {"arguments": timed.arguments, "notes": timed.notes, "planned_steps": planned}
    if rank.seconds or fields["metrics"] or fields["steps"]:
        rank = rank.model_copy(update=memory.peaks(_memory(scan)) | memory.of_trainer(summary))
    return fields | {"ranks": [rank] if rank != Rank() else []}


def _memory(scan: Scan) -> list[memory.Reading]:
    if len(scan.summaries) > 1:
        return _of_run(scan, scan.memory(), len(scan.summaries) - 1)
    if len(scan.steps.runs) > 1:
        return list(memory.in_records(row.record for row in scan.steps.runs[-1]))
    readings = scan.memory()
    for series in scan.steps.series, scan.trainer.series:
        if series.last and "mem" in series.last[-1].lower():
            readings += memory.in_records([*series.first, *series.last])
    return readings


def _failed(clue: Clue | None) -> dict[str, Any]:
    if not clue:
        return {}
    evidence = redacted(" ".join(clue.line[:10_000].split()))
    evidence = evidence if len(evidence) <= _LONGEST_EVIDENCE else evidence[: _LONGEST_EVIDENCE - 3] + "..."
    return {"outcome": clue.cause.outcome, "evidence": evidence, "advice": clue.cause.advice or None}


def _finite(values: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in values.items() if math.isfinite(value)}


def _notes(scan: Scan) -> Iterator[Note]:
    if (runs := len(scan.summaries) or len(scan.steps.runs)) > 1:
        yield Note(kind=SEVERAL_RUNS, message=f"The log holds {runs:,} runs. Figures are those of the last.")
    series = scan.steps.series
    if scan.format is scan.steps and (not series.kept_all or len(series.first) > MOST_STEPS):
        yield Note(kind="long-log", message="Its step times and losses are from the first part of this long log only.")


def _untrained(scan: Scan | None, summary: dict[str, float], ranks: list[Rank]) -> Clue | None:
    """A run whose loss shows that it learnt nothing, although nothing was raised."""
    probed = ranks[0].loss if ranks else []
    if scan and (summary.get("train_loss") == 0 or (probed and not any(probed))):
        for clue in scan.clues:
            if clue.cause is causes.TEMPLATE:
                return clue
    if any(value is not None for value in probed) or len(probed) > 1:
        lost = len(probed) > 1 and probed[-1] is None and probed[-2] is None
        since = max((step for step, value in enumerate(probed, 1) if value is not None), default=0) + 1
        return Clue(causes.DIVERGED, f"The loss is not finite from step {since} on.", -1) if lost else None
    return diagnosis.divergence(scan.format.losses(), summary.get("train_loss")) if scan else None


def _ended(scans: list[Scan], probed: bool, exit_code: int | None) -> bool:
    if any(scan.finished for scan in scans):
        return True
    if exit_code == 0:
        return not probed
    return len(scans) == 1 and _is_package_list(scans[0])


def _is_package_list(scan: Scan) -> bool:
    """Or a block of versions, whose lines are nearly all a name and a value."""
    written = [line for line in scan.opening.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    stated = (
        sum(bool(_STATEMENT.match(line)) for line in written)
        if scan.environment.python or len(scan.packages) > 1
        else 0
    )
    trained = scan.format.series.last or scan.bar
    return bool(scan.packages) and not trained and len(scan.packages) + stated >= 0.8 * len(written)
