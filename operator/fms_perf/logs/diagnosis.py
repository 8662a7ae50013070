"""How a run ended: the root cause among the errors in its logs, and what the platform knows."""

import math
from dataclasses import replace
from itertools import takewhile

from fms_perf.logs import causes, clues
from fms_perf.logs.causes import Cause, Depth
from fms_perf.logs.clues import Clue
from fms_perf.logs.records import Loss
from fms_perf.logs.scan import Scan
from fms_perf.trial import INTERRUPTED, NOT_STARTED, Outcome

_SIGNALS = {9: causes.KILLED, 7: causes.SHARED_MEMORY, 11: causes.CRASH, 4: causes.CRASH}
_SIGNALS |= dict.fromkeys((1, 2, 15), causes.STOPPED)


def told(outcome: Outcome, message: str) -> Clue:
    """What the platform or the entrypoint says."""
    return Clue(Cause(outcome, Depth.RESOURCE, causes.PLATFORM_ADVICE.get(outcome, "")), message or outcome, -1)


def failure(scans: list[Scan], exit_code: int | None, outcome: Outcome | None, message: str) -> Clue | None:
    """The root cause, or None if nothing went wrong. Whether the run got to its end is a separate question."""
    if outcome in INTERRUPTED | NOT_STARTED or outcome == "host-oom":
        return told(outcome, message)
    finished = any(scan.finished for scan in scans)
    errors = [clue for scan in scans for clue in _unsurvived(scan, finished and not exit_code, exit_code == 0)]
    if exit_code:
        errors += [*_in_termination_log(message), _exit_clue(exit_code, scans)]
    if errors and all(clue.cause.depth >= Depth.PEER for clue in errors):
        errors += _earlier(scans, errors)
    root = min(errors, key=lambda clue: (clue.cause.depth, not clue.raised), default=None)
    if outcome not in (None, "ok", "error") and not (root and root.cause.depth <= Depth.EXCEPTION):
        return told(outcome, message)
    if not root and outcome == "error":
        return Clue(causes.LAUNCHER, message or "The platform reports a failure.", -1)
    return root


def _unsurvived(scan: Scan, finished: bool, exited_well: bool) -> list[Clue]:
    """Errors that no more training followed. One more record may, since streams and pods are not in step."""
    errors = [clue for clue in scan.clues if clue.cause is not causes.TEMPLATE]
    end = scan.summaries[-1].position if scan.summaries and scan.finished else -1
    since = max(scan.progress[1 if finished else 0], end)
    last = [clue for clue in errors if clue.position > since and (clue.fatal or clue.position > scan.trainer.began)]
    if exited_well or (finished and not scan.finished):
        return last if any(clue.fatal for clue in last) else []
    if finished:
        return last if any(clue.raised for clue in last) else []
    # Standard output may be written after the traceback, and pods' logs may have been joined in any order.
    last = [clue for clue in last if clue.raised or clue.position > scan.progress[1]]
    return last or ([] if scan.finished else [clue for clue in errors if clue.fatal])


def _earlier(scans: list[Scan], errors: list[Clue]) -> list[Clue]:
    """Errors that seemed to be survived, for a run whose last errors are only consequences."""
    unexplained = all(clue.cause.depth == Depth.LAUNCHER for clue in errors)
    writers = {clue.source for clue in errors}
    return [
        clue
        for scan in scans
        for clue in reversed(scan.clues)
        if clue.raised and (clue.fatal or unexplained or (not scan.finished and clue.source not in writers))
    ]


def _in_termination_log(message: str) -> list[Clue]:
    cause = causes.of(message[:8000])
    return [replace(clue, position=-1) for clue in clues.find(message)] or ([Clue(cause, message, -1)] if cause else [])


def _exit_clue(code: int, scans: list[Scan]) -> Clue:
    signal = -code if code < 0 else code - 128
    said = next((f" Its last line: {scan.last_line}" for scan in scans if scan.last_line), "")
    return Clue(_SIGNALS.get(signal, causes.LAUNCHER), f"The process exited with code {code}.{said}", -1)


def divergence(losses: list[Loss], train_loss: float | None) -> Clue | None:
    """A loss that became NaN and stayed so. The Trainer prints it as 0.0, and then only the gradient shows it."""
    losses = [loss for loss in losses if loss.value is not None]
    ending = list(takewhile(_is_lost, reversed(losses)))
    before = losses[-len(ending) - 1].value if len(ending) < len(losses) else None
    shown = any(not math.isfinite((loss.value or 0) + (loss.gradient or 0)) for loss in ending)
    if shown or (len(ending) >= 2 and (before is None or before > 0.05) and (before is not None or train_loss == 0)):
        return Clue(causes.DIVERGED, ending[-1].record, -1)
    if not losses and train_loss is not None and not math.isfinite(train_loss):
        return Clue(causes.DIVERGED, f"train_loss is {train_loss}", -1)
    return None


def _is_lost(loss: Loss) -> bool:
    value = loss.value or 0
    return not math.isfinite(value) or (value == 0 and (loss.gradient is None or not math.isfinite(loss.gradient)))
