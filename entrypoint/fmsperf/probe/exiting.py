"""Tells the probe how its process ends."""

from __future__ import annotations

import builtins
import os
import sys
import threading
from multiprocessing.util import Finalize
from typing import Any, Callable


def call_at_exit(end: Callable[[BaseException | None], None]) -> None:
    """`end` gets the error, if the process fails. Processes that this one forks do not call it."""
    pid, leave = os.getpid(), os._exit
    failures: list[BaseException | None] = [None]

    def noted(raise_exit: Callable[..., Any]) -> Callable[..., Any]:
        def exit_with(code: Any = None) -> Any:
            if threading.current_thread() is threading.main_thread():  # Any other ends only itself.
                failures[0] = SystemExit(code) if code else None
            raise_exit(code)

        return exit_with

    def end_and_leave(status: int) -> Any:
        if os.getpid() == pid:
            end(SystemExit(status) if status else None)
        leave(status)

    for owner in sys, builtins:
        vars(owner)["exit"] = noted(getattr(owner, "exit", sys.exit))
    os._exit = end_and_leave
    # Unlike atexit, it also runs in a forked rank.
    Finalize(None, lambda: end(getattr(sys, "last_value", None) or failures[0]), exitpriority=100)
