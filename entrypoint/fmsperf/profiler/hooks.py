"""What the probe tells the profiler. During steps that are scored, none of it does anything."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from fmsperf import protocol
from fmsperf.channel import emit, read_settings
from fmsperf.guards import optional

_running: list[Any] = []
"""This process's profiler, if it has one."""


@optional
def begin_process() -> None:
    """Any Python of a trial may turn out to be the one that trains, so each is sampled from its start."""
    from fmsperf.profiler.profile import Profiler

    settings = read_settings()
    _running.append(Profiler(settings.profile, settings.steps or 25, Path(settings.folder)))
    os.register_at_fork(after_in_child=_forked)


@optional
def torch_imported(_: Any) -> None:
    for profiler in _running:
        profiler.torch_imported()


@optional
def _forked() -> None:
    sys.settrace(None)
    for profiler in _running:
        profiler.forked()


@optional
def begin_training(rank: int, device: Any) -> None:
    while rank and _running:
        _running.pop().stop()
    for profiler in _running:
        profiler.begin_training(device)


@optional
def end_step(step: int) -> None:
    for profiler in _running:
        profiler.end_step(step)


@optional
def fast_forward() -> None:
    for profiler in _running:
        profiler.fast_forward()


@optional
def book(part: str) -> None:
    """What was sampled since the last call belongs to this part of the whole run."""
    for profiler in _running:
        profiler.book(part)


@optional
def report(error: BaseException | None) -> None:
    """Training has ended, or has raised this error."""
    while _running:
        profiler = _running.pop()
        profiler.stop()
        emit(protocol.Profile(profile=profiler.record(error)))
