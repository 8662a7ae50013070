"""Python environments for the local backend: cached package overlays, built with uv, over one shared torch."""

import functools
import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from fms_perf.clients.releases import uv_environment
from fms_perf.errors import UsageError
from fms_perf.redaction import redacted
from fms_perf.spec.variant import Variant

log = logging.getLogger(__name__)

_TRAINER_NEEDS = ("transformers", "accelerate")
_ALWAYS_IMPORTED = "transformers.trainer, torch._dynamo, transformers.models.llama.modeling_llama"
# Packages that are released together reach the index some hours apart.
_RELEASE_DAY = timedelta(days=1)


class NotInstalled(UsageError):
    """The packages of a variant cannot be resolved or installed."""


@dataclass(frozen=True)
class Environment:
    python: Path
    overlay: Path | None = None
    """Goes first on PYTHONPATH."""

    def contents(self) -> str:
        """Changes when its packages do."""
        return _digest(_uv(self.python, "freeze"), str(self.overlay))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fms-perf"


def for_variant(variant: Variant) -> Environment:
    return _environment(variant.python, variant.packages)


@functools.cache
def _environment(named: str | None, packages: tuple[str, ...]) -> Environment:
    python = _interpreter(named) if named else _shared_torch()
    if named and not packages:
        return Environment(python)
    installed = _uv(python, "freeze", "--exclude-editable")
    fresh = not named

    def pins() -> str:
        return _resolve(python, installed, packages, with_companions=fresh)

    if all(_is_exact(package) for package in packages):
        key = _digest(str(python), installed, *packages)
        wanted = _once(f"pins-{key}", lambda path: path.write_text(pins())).read_text()
    else:
        wanted = pins()
    missing = sorted(set(wanted.splitlines()) - set(installed.splitlines()))
    if not missing:
        return Environment(python)

    def install(folder: Path) -> None:
        log.info("Installing %s", redacted(", ".join(packages or _TRAINER_NEEDS)))
        _uv(python, "install", "--no-deps", "--target", str(folder), "-r", "-", stdin="\n".join(missing))
        # Compiles what a trainer imports, so that the first trial starts no slower than the others.
        path = {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
        subprocess.run([python, "-c", f"import {_ALWAYS_IMPORTED}"], env=os.environ | path, capture_output=True)

    return Environment(python, _once(f"overlay-{_digest(str(python), *missing)}", install))


def _interpreter(named: str) -> Path:
    path = Path(named).expanduser().absolute()  # not resolved: a virtual environment's python is a link
    python = path / "bin" / "python" if path.is_dir() else path
    if not (python.is_file() and os.access(python, os.X_OK)):
        raise NotInstalled(f"{named} is not a Python interpreter or a virtual environment.")
    return python


def _shared_torch() -> Path:
    def install(folder: Path) -> None:
        log.info("Installing torch, once for all comparisons")
        _run("venv", "--python", os.path.realpath(sys.executable), str(folder))
        _uv(folder / "bin" / "python", "install", "torch")

    return _once(f"torch-{_digest(os.path.realpath(sys.executable))}", install) / "bin" / "python"


def _resolve(python: Path, installed: str, packages: Sequence[str], *, with_companions: bool) -> str:
    """Exact versions for the packages and what they need, keeping what is installed wherever it fits."""
    named = {canonicalize_name(Requirement(package).name) for package in packages}
    options = ["--no-header", "--no-annotate"]
    # Old releases fail beside today's companions, so those are chosen as of the day of the release.
    if with_companions and (released := _released(python, packages)):
        options += ["--exclude-newer", (released + _RELEASE_DAY).isoformat()]
        for line in installed.splitlines() if "torch" not in named else ():
            options += ["--exclude-newer-package", f"{Requirement(line).name}=false"]
    with tempfile.TemporaryDirectory() as scratch:
        preferred, kept = Path(scratch, "preferred.txt"), Path(scratch, "kept.txt")
        preferred.write_text(installed)
        kept.write_text("" if "torch" in named else "torch")
        wanted = "\n".join([*packages, *(_TRAINER_NEEDS if with_companions else ())])
        _uv(python, "compile", "-", *options, "--excludes", str(kept), "-o", str(preferred), stdin=wanted)
        return preferred.read_text()


def _released(python: Path, packages: Sequence[str]) -> datetime | None:
    """When the newest of the packages was released. None if the index does not say."""
    if not packages:
        return None
    lock = tomllib.loads(_uv(python, "compile", "-", "--no-deps", "--format", "pylock.toml", stdin="\n".join(packages)))
    times = [
        [file["upload-time"] for file in package.get("wheels") or [package.get("sdist", {})] if "upload-time" in file]
        for package in lock["packages"]
    ]
    return max(map(min, times)) if all(times) else None


def _is_exact(package: str) -> bool:
    return any(clause.operator == "==" and "*" not in clause.version for clause in Requirement(package).specifier)


def _once(name: str, build: Callable[[Path], object]) -> Path:
    """A cached file or folder. It is built by one process, and counts only once that has finished."""
    path = cache_folder() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    ready = path.with_suffix(".ready")
    with FileLock(path.with_suffix(".lock")):
        if not (ready.exists() and path.exists()):
            ready.unlink(missing_ok=True)
            shutil.rmtree(path, ignore_errors=True)
            build(path)
            ready.touch()
    return path


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _uv(python: Path, verb: str, *arguments: str, stdin: str = "") -> str:
    return _run("pip", verb, "--python", str(python), *arguments, stdin=stdin)


def _run(*arguments: str, stdin: str = "") -> str:
    command = [find_uv_bin(), "--color=never", *arguments]
    done = subprocess.run(command, input=stdin, env=uv_environment(), capture_output=True, text=True)
    if done.returncode:
        raise NotInstalled(f"Cannot install the packages: {redacted(' '.join(done.stderr.split()))[-600:]}")
    return done.stdout
