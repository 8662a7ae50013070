"""The small files that a Benchmark carries. One that the trial finds at its path already is never replaced."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from fmsperf_records import note

_DEPTH = 8
"""Room for relative paths that begin with `../`."""


def unpack(workload: dict[str, Any], scratch: Path) -> dict[str, str]:
    """Writes those that are missing, points the workload at them, and returns where each one in use is."""
    moved, used = {}, {}
    for name, text in workload["files"].items():
        if not os.path.isfile(name):  # noqa: PTH113
            base = scratch.joinpath("files", *["_"] * _DEPTH)
            moved[name] = os.path.normpath(base / re.sub(r"^[/~]+", "", name))
            Path(moved[name]).parent.mkdir(parents=True, exist_ok=True)
            Path(moved[name]).write_bytes(text.encode())
            Path(moved[name]).chmod(0o755)
        elif Path(name).read_bytes() != text.encode():
            note("own-file", f"The trial ran the {name} that it found, which differs from the Benchmark's copy.")
            continue
        used[name] = moved.get(name, name)
    workload["files"] = {}
    if moved:
        names = "|".join(map(re.escape, sorted(moved, key=len, reverse=True)))
        pattern = re.compile(rf"(?<![^\s='\"])({names})(?![^\s'\";])")
        for part in "command", "args", "env":
            workload[part] = _pointed(workload[part], pattern, moved)
        workload["dataset"]["source"] = moved.get(workload["dataset"]["source"], workload["dataset"]["source"])
    return used


def as_named(text: str, used: dict[str, str]) -> str:
    """With the paths that the user wrote, which are the same in every trial."""
    for name, path in used.items():
        text = text.replace(path, name)
    return text


def _pointed(value: Any, pattern: re.Pattern[str], moved: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _pointed(item, pattern, moved) for key, item in value.items()}
    if isinstance(value, list):
        return [_pointed(item, pattern, moved) for item in value]
    return pattern.sub(lambda name: moved[name[0]], value) if isinstance(value, str) else value
