"""System calls that Python 3.9 has no function for, and a process to make them in."""

from __future__ import annotations

import ctypes
import os
from typing import Any, Callable

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: Any) -> int:
    """Raises OSError as the functions of `os` do."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    words = [os.fsencode(each) if isinstance(each, (str, os.PathLike)) else each for each in words]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def in_a_child(action: Callable[[], object]) -> None:
    """For what cannot be undone, or needs a process with one thread. Raises OSError with the text of its error."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            action()
            os._exit(0)
        except Exception as error:
            os.write(writing, str(error).encode()[:1000])
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading) as reason:  # noqa: PTH123
        if os.waitpid(child, 0)[1]:
            raise OSError(reason.read())
