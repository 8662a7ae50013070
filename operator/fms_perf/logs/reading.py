"""Puts what the readers found in the logs of one run together."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fms_perf.errors import UsageError
from fms_perf.logs import blocks, causes, diagnosis, trainer
from fms_perf.logs.causes import Depth
from fms_perf.logs.clues import Clue
from fms_perf.logs.probe import Records
from fms_perf.logs.records import MOST_STEPS
from fms_perf.logs.scan import Scan
from fms_perf.redaction import redacted
from fms_perf.trial import INTERRUPTED, Measurement, Note, Outcome, Rank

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
        raise UsageError(f"{name} is binary, not UTF-8 text. Unpack it, or if it is UTF-16, save it as UTF-8.")
    last = _measurement([scan], probe, None, None, "")
    earlier = [] if probe.seen else scan.summaries[:-1] if scan.finished else scan.summaries
    return [*(_earlier_run(summary.values, last.packages) for summary in earlier), last]


def _earlier_run(summary: dict[str, float], packages: dict[str, str]) -> Measurement:
    clue = diagnosis.divergence([], summary.get("train_loss"))
    return Measurement(**_summarised(summary), **_failed(clue), packages=packages)


def _measurement(
    scans: list[Scan], probe: Records, exit_code: int | None, outcome: Outcome | None, message: str
) -> Measurement:
    summary = next((scan.summaries[-1].values for scan in scans if scan.summaries and scan.finished), {})
    found: dict[str, Any] = _summarised(summary)
    found["packages"] = {name: version for scan in reversed(scans) for name, version in scan.packages.items()}
    trained = max(scans, key=lambda scan: scan.format.series.count(), default=None)
    if trained:
        found |= trained.format.fields() | {"steps": trained.format.series.count()}
    probed = probe.fields()
    found |= probed | {"metrics": found["metrics"] | probed.get("metrics", {})}
    if trained and not probe.seen:
        found["notes"] = list(_notes(trained))

    exit_code = probe.exit_code if exit_code is None else probe.exit_code or exit_code
    if probe.finished and outcome not in INTERRUPTED:
        clue = None
    elif probe.failure:
        clue = diagnosis.told(*probe.failure)
    else:
        clue = diagnosis.failure(scans, exit_code, outcome, message)
    if not clue or (clue.cause.outcome in ("error", "incomplete") and clue.cause.depth >= Depth.EXCEPTION):
        clue = _untrained(trained, summary, probed.get("ranks", [])) or clue
    if not clue and not probe.finished and not _ended(scans, bool(probed.get("probed")), exit_code):
        steps = found.get("steps", 0)
        clue = Clue(causes.CUT_OFF, f"The log ends after {steps:,} training records, before the end of training.", -1)
    if trained and not probe.seen and not (clue and clue.cause.outcome != "incomplete"):
        found |= _by_the_bar(trained, found, unfinished=bool(clue))
    return Measurement(**found, **_failed(clue))


def _failed(clue: Clue | None) -> dict[str, Any]:
    if not clue:
        return {}
    evidence = redacted(" ".join(clue.line[:10_000].split()))
    evidence = evidence if len(evidence) <= _LONGEST_EVIDENCE else evidence[: _LONGEST_EVIDENCE - 3] + "..."
    return {"outcome": clue.cause.outcome, "evidence": evidence, "advice": clue.cause.advice or None}


def _summarised(values: dict[str, float]) -> dict[str, Any]:
    metrics = {name: value for name, value in values.items() if math.isfinite(value)}
    return {"metrics": metrics, "ranks": trainer.memory(metrics)}


def _notes(scan: Scan) -> Iterator[Note]:
    if len(scan.summaries) > 1:
        message = f"The log holds the summaries of {len(scan.summaries):,} runs. Figures are those of the last."
        yield Note(kind="several-runs", message=message)
    reader = scan.format
    if reader is not scan.trainer and (not reader.series.kept_all or len(reader.series.first) > MOST_STEPS):
        yield Note(kind="long-log", message="Its step times and losses are from the first part of this long log only.")
    if scan.trainer.resumed:
        yield Note(kind="resumed", message="It resumed from a checkpoint, so its printed rates may count old steps.")


def _by_the_bar(scan: Scan, found: dict[str, Any], *, unfinished: bool) -> dict[str, Any]:
    """The pace of a Trainer that printed no summary, or whose summary counts steps that it did not make."""
    bar, metrics = scan.bar, found["metrics"]
    if not bar or scan.format is not scan.trainer:
        return {}
    runtime = metrics.get("train_runtime", bar.seconds)
    claimed = runtime * metrics.get("train_steps_per_second", 0)
    stopped = (
        bar.step < 0.9 * bar.total
        and math.isclose(claimed, bar.total, rel_tol=0.05)
        and bar.seconds > runtime * 0.97 - 1
    )
    if not (unfinished or stopped):
        return {}
    rank = (found["ranks"] or [Rank()])[0].model_copy(
        update={"seconds": [runtime / bar.step] * min(bar.step, MOST_STEPS)}
    )
    message = f"It stopped at step {bar.step:,} of {bar.total:,}, but its printed rates count them all."
    notes = [*found.get("notes", ()), *[Note(kind="stopped-early", message=message)] * stopped]
    return {"ranks": [rank], "planned_steps": bar.total, "notes": notes}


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
    written = [line for line in scan.opening.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    return not scan.format.series.last and len(scan.packages) >= max(1, 0.8 * len(written))
