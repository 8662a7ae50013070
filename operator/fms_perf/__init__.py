"""Is the new fine-tuning image slower or hungrier, is that real, and why?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fms_perf.judge.rules.sequential import Decision, decide
    from fms_perf.store import load

__all__ = ["Decision", "decide", "load"]

# Loaded on first use, so that `fms-perf --help` does not wait for SciPy.
_HOMES = {"Decision": "judge.rules.sequential", "decide": "judge.rules.sequential", "load": "store"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
