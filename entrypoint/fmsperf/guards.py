"""What happens when our own code raises inside a training process."""

from __future__ import annotations

import functools
import traceback
from pathlib import Path
from typing import Any, Callable

from fmsperf import protocol
from fmsperf.channel import ROOT, emit, note


def detach_on_error(method: Callable[..., Any]) -> Callable[..., Any]:
    """For what the probe or an adapter cannot do without. An error there switches it off, and costs its figures."""

    @functools.wraps(method)
    def guarded(owner: Any, *args: Any, **kwargs: Any) -> Any:
        probe = getattr(owner, "probe", owner)
        try:
            return method(owner, *args, **kwargs) if probe.recording else None
        except Exception as error:
            probe.recording = False
            emit(protocol.Detached(f"{method.__name__}: {error!r}", probe.rank))

    return guarded


def is_ours(error: BaseException) -> bool:
    """Whether the probe's own code raised an error that has reached the program."""
    files = [Path(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__)]
    in_the_probe = bool(files) and files[-1].parent in (ROOT / "fmsperf/probe", ROOT / "fmsperf/whole_run")
    return in_the_probe and isinstance(error, Exception)


def optional(method: Callable[..., Any]) -> Callable[..., Any]:
    """For one reading among others. An error there costs only that reading, so that the ranks still stop together."""
    failed: list[Exception] = []

    @functools.wraps(method)
    def guarded(*args: Any) -> Any:
        try:
            return None if failed else method(*args)
        except Exception as error:
            failed.append(error)
            note("probe-error", f"The probe goes on without one reading ({method.__name__.strip('_')}): {error!r}")

    return guarded
