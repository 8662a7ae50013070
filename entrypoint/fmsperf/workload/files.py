"""The small files that a Benchmark carries. One that the trial finds at its path already is never replaced."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from fmsperf.channel import note
from fmsperf.protocol import Workload

_DEPTH = 8
"""Room for relative paths that begin with `../`."""


def unpack(workload: Workload, scratch: Path) -> dict[str, str]:
    """Writes those that are missing, points the workload at them, and returns where each one in use is."""
    moved, used = {}, {}
    shadowing = _installed_packages(workload["files"])
    for name, text in workload["files"].items():
        if any(Path(name).is_relative_to(package) for package in shadowing):
            continue
        # Also one that is there already, which a script that is not may import from beside itself.
        copy = Path(os.path.normpath(scratch.joinpath("files", *["_"] * _DEPTH, re.sub(r"^[/~]+", "", name))))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(text.encode())
        copy.chmod(0o755)
        if not os.path.isfile(name):  # noqa: PTH113
            moved[name] = str(copy)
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


def _installed_packages(names: Collection[str]) -> list[Path]:
    """Carried packages that the image has too. Those are what is compared, so a checkout must not hide them."""
    packages = [Path(name).parent for name in names if name.endswith("/__init__.py") and not Path(name).is_file()]
    places = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
    outermost = [package for package in packages if package.parent not in packages]
    installed = [package for package in outermost if PathFinder.find_spec(package.name, places)]
    for package in installed:
        note("own-file", f"The trial imported the installed {package.name}, and not the Benchmark's copy.")
    return installed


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
