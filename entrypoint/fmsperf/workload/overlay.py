"""Packages laid over the image, without root or a rebuild."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fmsperf.channel import Failure
from fmsperf.system.environment import canonical, packages
from fmsperf.workload import cache


def install(requirements: list[str], scratch: Path) -> Path:
    """Returns a folder with the requirements, and with only those companions that the image's do not satisfy."""
    installed = packages(sys.path)

    def fill(folder: Path) -> None:
        # `--target` alone would ignore the image and install everything again, torch included. So pip first plans
        # against the image. Its compiled extensions are built for its torch, which stays unless it is named.
        constraints, report = scratch / "constraints.txt", scratch / "report.json"
        keeps_torch = "torch" in installed.keys() - set(map(_name, requirements))
        constraints.write_text(f"torch=={installed['torch']}" if keeps_torch else "")
        # torch pins NVIDIA's libraries exactly, so another release of one conflicts with all that needs torch.
        nvidia = [requirement for requirement in requirements if _name(requirement).startswith("nvidia-")]
        planned: dict[str, Any] = {}
        for group in filter(None, [[each for each in requirements if each not in nvidia], nvidia]):
            _pip(["--dry-run", "--report", str(report), "--constraint", str(constraints)], group, scratch)
            for name in map(_name, group):  # The image may have the very release that is named.
                planned.pop(name, None)
            planned |= {_name(item["metadata"]["name"]): item for item in json.loads(report.read_bytes())["install"]}
        direct = [requirement for requirement in requirements if "@" in requirement]
        pins = [f"{name}=={item['metadata']['version']}" for name, item in planned.items() if not item["is_direct"]]
        if direct or pins:
            _pip(["--no-deps", "--target", str(folder)], direct + pins, scratch)

    pinned = all(re.fullmatch(r"[^=<>@]+==[^*,]+", requirement) for requirement in requirements)
    shared = cache.entry("overlay", json.dumps([requirements, sys.version, os.uname().machine, installed]))
    return cache.once(shared if shared and pinned else scratch / "overlay", fill)


def _name(requirement: str) -> str:
    return canonical(re.split(r"[^\w.-]", requirement)[0])


def _pip(options: list[str], requirements: list[str], scratch: Path) -> None:
    quiet = ["--quiet", "--disable-pip-version-check", "--no-input", "--no-warn-script-location", "--no-user"]
    ran = subprocess.run(
        [sys.executable, *_pip_program(), "install", *quiet, *options, "--", *requirements],
        env={"PIP_CACHE_DIR": str(scratch / "pip"), "PIP_RETRIES": "2", **os.environ, "TMPDIR": str(scratch)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if ran.returncode:
        print(ran.stdout, ran.stderr, file=sys.stderr, flush=True)
        lines = ran.stderr.strip().splitlines() or [f"pip exited with {ran.returncode}"]
        cause = [line for line in lines if re.match("ERROR: (Cannot install|No matching)", line)] or lines[-1:]
        if "no such option" in ran.stderr:
            cause = ["the image needs pip 22.2 or later"]
        message = f"Cannot lay {', '.join(requirements)} over the image: {cause[0]}"
        raise Failure(message, "not-installed")


def _pip_program() -> list[str]:
    """The image's pip, or else the wheel that comes with Python."""
    if not find_spec("pip") and (spec := find_spec("ensurepip")) and spec.origin:
        for wheel in Path(spec.origin).parent.glob("_bundled/pip-*.whl"):
            return [str(wheel / "pip")]
    return ["-m", "pip"]
