"""The system calls that Python 3.9 has no function for."""

from __future__ import annotations

import ctypes
import os
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: Any) -> int:
    """Raises OSError as the functions of `os` do."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    words = [os.fsencode(each) if isinstance(each, (str, os.PathLike)) else each for each in words]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result
