"""Keeps Python's garbage collector off the built-in trainer's imports.

They make a million objects and hardly any garbage. Each pass over them takes a quarter of a second.
"""

from __future__ import annotations

import gc
from typing import Any

_collect = gc.collect
_is_training = False


def before_imports() -> None:
    gc.disable()
    gc.collect = _collect_on_request


def after_imports() -> None:
    gc.freeze()


def before_training() -> None:
    global _is_training
    _collect()  # Otherwise the first collection would stall a measured step.
    gc.enable()
    _is_training = True


def _collect_on_request(*args: Any, **kwargs: Any) -> int:
    """A library that asks for collections during training pays their usual price."""
    if _is_training:
        gc.unfreeze()
    return _collect(*args, **kwargs)
