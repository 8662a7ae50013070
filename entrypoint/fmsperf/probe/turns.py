"""A training process's part in taking turns with the other sides of its pair. See `supervisor.sides`."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmsperf import protocol
from fmsperf.channel import emit, read_settings, send
from fmsperf.phases import phases
from fmsperf.protocol import BEFORE_THE_MODEL, Variable
from fmsperf.system import accelerator, memory
from fmsperf.system.run_queue import may_work_ahead, statistics_of

POLL_SECONDS = 0.002
_CORE = 39
_paused_after: list[int] = []


def pause(after_step: int, rank: int = 0, world: int = 1) -> None:
    """Returns at this side's next turn. The process is frozen for most of the wait."""
    if after_step in _paused_after:
        return
    _paused_after.append(after_step)
    if _is_our_turn():  # in a helper process that the trainer has started
        return
    began = phases.now()
    shares_a_core = after_step != BEFORE_THE_MODEL and world == 1
    if shares_a_core:
        _leave_core()
    emit(protocol.Pause(rank=rank, world=world, after=after_step))
    while not _is_our_turn():
        send(b"\n")  # Ends this process if the entrypoint is gone.
        time.sleep(POLL_SECONDS)
    if shares_a_core:
        _take_over_core()
    phases.leave_out(phases.now() - began)


def _leave_core() -> None:
    with suppress(OSError):
        Path(os.environ[Variable.TURN]).with_name("core").write_text(statistics_of(os.getpid())[_CORE])


def _take_over_core() -> None:
    """Cores differ in speed for seconds at a time, and each side would stay on its own. The thread is not pinned."""
    with suppress(OSError, ValueError):
        core, allowed = int(Path(os.environ[Variable.TURN]).with_name("core").read_text()), os.sched_getaffinity(0)
        if core in allowed:
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)


def may_pause(device: Any, room: float) -> bool:
    """For a first pair, once warm. `room` is the free memory that the other sides need, as a multiple of our own.

    On a GPU that pair is the one which shows each side's own use of the device.
    """
    is_alone = not accelerator.module_of(device) and not may_work_ahead()
    return is_alone and (memory.spare() or 0) > room * memory.peak(os.getpid())


def _is_our_turn() -> bool:
    with suppress(OSError, ValueError):
        return int(Path(os.environ[Variable.TURN]).read_text()) >= len(_paused_after)
    return False


def import_ahead() -> None:
    """What the first optimizer would import. It takes a second."""
    with suppress(Exception):
        __import__("torch._dynamo")


def pause_before_the_model(torch: Any) -> None:
    """Imports need no device and little memory, so sides that cannot train side by side can still share those.

    The pause comes at the first weight or the first use of a GPU, whose context alone takes memory.
    """
    register = getattr(torch.nn.modules.module, "register_module_parameter_registration_hook", None)

    def at_a_weight(*_: Any) -> None:
        if not _paused_after:
            import_ahead()
            pause(BEFORE_THE_MODEL)

    def start_gpu() -> None:
        pause(BEFORE_THE_MODEL)
        start()

    if register and BEFORE_THE_MODEL in read_settings().pauses:
        register(at_a_weight)
        start, torch.cuda._lazy_init = torch.cuda._lazy_init, start_gpu
