"""What the probe tells the profilers. In a trial that is scored, none of it does anything."""

from __future__ import annotations

from typing import Any

from fmsperf_ledger import optional
from fmsperf_records import emit, read_settings


class _Session:
    def __init__(self, device: Any, steps: int | None) -> None:
        self.device, self.first_step, self.step = device, max(1, (steps or 25) // 5), 0
        self.profiler: Any = None


_sessions: list[_Session] = []


@optional
def begin_training(rank: int, device: Any) -> None:
    settings = read_settings()
    if settings["profile"] and rank == 0:
        _sessions[:] = [_Session(device, settings["steps"])]


@optional
def end_step(step: int) -> None:
    for session in _sessions:
        session.step = step
        if session.profiler:
            session.profiler.step()
        elif step == session.first_step:
            from fmsperf_profiler import Profiler

            session.profiler = Profiler(session.device)
            session.profiler.start()


@optional
def enter(part: str) -> None:
    """The timed steps are over, and this part of the full run is rehearsed next."""
    report(None)


@optional
def report(error: BaseException | None) -> None:
    """Training has ended, or has raised this error."""
    while _sessions:
        session = _sessions.pop()
        if session.profiler and not error:
            emit("profile", profile=session.profiler.stop(session.step - session.first_step))
