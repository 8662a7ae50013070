"""Python environments for the local backend: cached package overlays, built with uv, over a torch that they share."""

import functools
import hashlib
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from fms_perf.backends import installer, rehearsal
from fms_perf.backends.installer import NotInstalled
from fms_perf.clients import git
from fms_perf.clients.releases import OLDER_PYTHON
from fms_perf.plan.bisect.overlays import GitSource
from fms_perf.redaction import redacted, shapes
from fms_perf.spec.variant import Variant

log = logging.getLogger(__name__)

_TRAINER_NEEDS = ("transformers", "accelerate")
_ALWAYS_IMPORTED = "transformers.trainer, torch._dynamo, transformers.models.llama.modeling_llama"
# Packages that are released together reach the index some hours apart.
_RELEASE_DAY = timedelta(days=1)
_BUILT_FOR_ONE_TORCH = {"torchvision", "torchaudio"}
_OWN_PYTHON = Path(sys.executable).resolve()


Packages = tuple[str, ...]


@dataclass(frozen=True)
class Environment:
    python: Path
    overlay: Path | None = None
    """Goes first on PYTHONPATH."""

    def contents(self) -> str:
        """Changes when its packages do."""
        return _digest(installer.pip(self.python, "freeze"), str(self.overlay))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fms-perf"


def for_variant(variant: Variant, among: Sequence[Variant] = (), like: Variant | None = None) -> Environment:
    """With the Python and the torch of the variants that it is `among`, and the other packages of the one that it
    is `like`, wherever its requirements allow them. By default that is the oldest release of the same packages."""
    others = tuple(dict.fromkeys(other.packages for other in among if not other.python))
    try:
        python = _base(variant.python, variant.packages, others)
        if like and like != variant and not (variant.python or like.python):
            preferred = _pins(_base(None, like.packages, others), like.packages, "", fresh=True)
            return _environment(python, variant.packages, preferred, fresh=True)
        kept = None if like or variant.python else _beside_the_oldest(python, variant.packages, others)
        return kept or _environment(python, variant.packages, "", fresh=not variant.python)
    except installer.Refused as error:
        raise NotInstalled(
            f"Cannot install {redacted(', '.join(variant.packages)) or 'the trainer'}.\n{error}"
        ) from None


def _beside_the_oldest(python: Path, packages: Packages, others: tuple[Packages, ...]) -> Environment | None:
    """None for the oldest itself, and where the packages cannot train with its companions."""
    oldest = _oldest(tuple(group for group in others if _names(group) == _names(packages)) or (packages,))
    if oldest == packages:
        return None
    kept = _environment(python, packages, _pins(_base(None, oldest, others), oldest, "", fresh=True), fresh=True)
    return None if _failure(kept, packages) else kept


@functools.cache
def _oldest(groups: tuple[Packages, ...]) -> Packages:
    def released(group: Packages) -> str:
        return _remembered("released", group, lambda: str(_released(_python_for(group, groups), group) or "unknown"))

    return min(groups, key=released) if len(groups) > 1 else groups[0]


def _failure(environment: Environment, packages: Packages) -> str:
    names = sorted(_names(packages))

    def rehearse(path: Path) -> None:
        path.write_text(redacted(rehearsal.failure(environment.python, environment.overlay, names)))

    return _once(f"rehearsal-{_digest(str(environment), *names)}", rehearse).read_text()


def check(variant: Variant) -> None:
    """Raises NotInstalled if its interpreter is missing or its packages do not resolve. Installs no package."""
    python = _interpreter(variant.python) if variant.python else _python_for(variant.packages, ())
    if variant.packages:
        installer.resolve(python, *variant.packages)


def _base(named: str | None, packages: Packages, others: tuple[Packages, ...]) -> Path:
    if named:
        return _interpreter(named)
    python = _python_for(packages, others)
    alike = tuple(group for group in others if _python_for(group, others) == python)
    usual = _torch_environment(python, _torch_for(python, packages, alike))
    return _torch_of_their_day(python, usual, alike or (packages,)) or usual


@functools.cache
def _torch_of_their_day(python: Path, usual: Path, groups: tuple[Packages, ...]) -> Path | None:
    """Where the oldest packages allow the usual torch and fail in it: the one that was newest at their release.

    A newer release that fails where the oldest runs is a finding, and so gets no other torch.
    """
    oldest = _oldest(groups)
    if not oldest or "torch" in _names(oldest):
        return None
    if not re.search(r"\btorch[./']", _failure(_environment(usual, oldest, "", fresh=True), oldest)):
        return None
    try:
        version = _torch_in(installer.resolve(python, *oldest, "torch", options=_as_of_release(python, oldest)))
    except installer.Conflict:
        return None
    if version == _torch_in(_installed(usual)) or not all(_allows(python, group, version) for group in groups):
        return None
    older = _torch_environment(python, version)
    return None if _failure(_environment(older, oldest, "", fresh=True), oldest) else older


@functools.cache
def _environment(python: Path, packages: Packages, preferred: str, *, fresh: bool) -> Environment:
    if not (fresh or packages):
        return Environment(python)
    installed, wanted = _installed(python), _pins(python, packages, preferred, fresh=fresh)
    missing = sorted(set(wanted.splitlines()) - set(installed.splitlines()))
    if not missing:
        return Environment(python)

    def install(folder: Path) -> None:
        log.info("Installing %s", redacted(", ".join(packages or _TRAINER_NEEDS)))
        installer.pip(python, "install", "--no-deps", "--target", str(folder), "-r", "-", stdin="\n".join(missing))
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


@functools.cache
def _python_for(packages: Packages, others: tuple[Packages, ...]) -> Path:
    """Our own if every variant has wheels for it, or else an older one, unless this variant rules that out."""
    if all(map(_has_wheels, (packages, *others))):
        return _OWN_PYTHON
    older = functools.partial(installer.resolve, _OWN_PYTHON, *packages, options=["--python-version", OLDER_PYTHON])
    return _older_python() if _solvable("older", packages, older) else _OWN_PYTHON


@functools.cache
def _has_wheels(packages: Packages) -> bool:
    """Whether they and a trainer's needs had wheels for our own Python on the day of their release."""

    def resolve() -> str:
        options = ["--only-binary", ":all:", *_as_of_release(_OWN_PYTHON, packages)]
        return installer.resolve(
            _OWN_PYTHON, *packages, *_newest(_OWN_PYTHON, packages), *_TRAINER_NEEDS, options=options
        )

    return _solvable("wheels", packages, resolve)


def _older_python() -> Path:
    """uv finds or downloads it. The choice is kept, because another would need a torch of its own."""

    def find(link: Path) -> None:
        ask = "python", "-I", "-c", "import sys; print(sys.executable)"
        try:
            found = installer.run("run", "--no-project", "--python", OLDER_PYTHON, *ask)
        except NotInstalled as error:
            raise NotInstalled(
                f"These packages have no wheels for Python {platform.python_version()}, and Python {OLDER_PYTHON} "
                "could be neither found nor downloaded. Put it on the PATH, or name environments of your own, "
                "such as ./venv."
            ) from error
        link.unlink(missing_ok=True)
        link.symlink_to(Path(found.strip()).resolve())

    return _once(f"python-{_digest(OLDER_PYTHON)}", find).resolve()


@functools.cache
def _torch_for(python: Path, packages: Packages, others: tuple[Packages, ...]) -> str | None:
    """A version that all the variants allow, or else one that this variant does. None is the usual one."""
    groups = others or (packages,)
    older = {_newest_torch(python, group) for group in groups if not _allows(python, group, None)}
    choices: list[str | None] = [None]
    choices += sorted(older, key=Version, reverse=True)
    common = [version for version in choices if all(_allows(python, group, version) for group in groups)]
    for version in *common, *choices:
        if _allows(python, packages, version):
            return version
    return _newest_torch(python, packages)


@functools.cache
def _allows(python: Path, packages: Packages, version: str | None) -> bool:
    if not packages or "torch" in _names(packages):  # a torch that is named goes into the overlay
        return True
    torch = f"torch=={version or _usual_torch(python)}"
    return _solvable("allows", packages, lambda: _beside(python, packages, torch), str(python), torch)


def _solvable(kind: str, packages: Packages, resolve: Callable[[], str], *key: str) -> bool:
    def answer() -> str:
        try:
            resolve()
        except installer.Conflict:
            return "no"
        return "yes"

    return _remembered(kind, packages, answer, *key) == "yes"


def _newest_torch(python: Path, packages: Packages) -> str:
    return _torch_in(_remembered("newest", packages, lambda: _beside(python, packages, "torch"), str(python)))


def _beside(python: Path, packages: Packages, torch: str) -> str:
    return installer.resolve(python, *packages, *_newest(python, packages), torch)


@functools.cache
def _usual_torch(python: Path) -> str:
    """The newest, on the day that it was first needed."""
    folder = cache_folder() / _torch_name(python, None)
    ready = folder.with_suffix(".ready").exists() and folder.exists()
    return _torch_in(_installed(folder / "bin" / "python") if ready else installer.resolve(python, "torch"))


def _torch_name(python: Path, version: str | None) -> str:
    return f"torch-{_digest(str(python), *filter(None, [version]))}"


def _torch_environment(python: Path, version: str | None) -> Path:
    def install(folder: Path) -> None:
        log.info("Installing torch %s, once for all comparisons", version or _usual_torch(python))
        installer.run("venv", "--python", str(python), str(folder))
        # torch builds extensions with setuptools, which it does not require on every Python.
        installer.pip(folder / "bin" / "python", "install", f"torch=={version or _usual_torch(python)}", "setuptools")

    return _once(_torch_name(python, version), install) / "bin" / "python"


def _torch_in(pins: str) -> str:
    return next(line.removeprefix("torch==") for line in pins.splitlines() if line.startswith("torch=="))


@functools.cache
def _newest(python: Path, packages: Packages) -> list[str]:
    """Pins for ranges. Otherwise a range would be met by an old release that happens to fit our torch."""
    ranges = [package for package in packages if not (_is_exact(package) or Requirement(package).url)]
    return installer.resolve(python, *ranges, options=["--no-deps"]).splitlines() if ranges else []


@functools.cache
def _installed(python: Path) -> str:
    return installer.pip(python, "freeze", "--exclude-editable")


@functools.cache
def _pins(python: Path, packages: Packages, preferred: str, *, fresh: bool) -> str:
    installed = _installed(python)
    resolve = functools.partial(_resolve, python, installed, preferred, packages, with_companions=fresh)
    return _remembered("resolved", packages, resolve, str(python), installed, preferred)


def _remembered(kind: str, packages: Packages, answer: Callable[[], str], *key: str) -> str:
    """The index is asked once about exact versions, and each time about ranges and about addresses with a login."""
    if not all(map(_is_exact, packages)) or any(shapes.credentials("\n".join([*packages, *key]))):
        return answer()
    name = f"{kind}-{_digest(str(_OWN_PYTHON), *key, *packages)}"
    return _once(name, lambda path: path.write_text(answer())).read_text()


def _resolve(python: Path, installed: str, preferred: str, packages: Packages, *, with_companions: bool) -> str:
    """Exact versions for the packages and what they need, keeping what is preferred or installed wherever it fits."""
    keeps_torch = "torch" not in _names(packages)
    options = _as_of_release(python, packages) if with_companions else []
    if options:
        for name in _names(installed.splitlines()) | _BUILT_FOR_ONE_TORCH if keeps_torch else ():
            options += ["--exclude-newer-package", f"{name}=false"]
    wanted = [*packages, *(_TRAINER_NEEDS if with_companions else ())]
    if with_companions and keeps_torch:
        wanted += [*_newest(python, packages), f"torch=={_torch_in(installed)}"]
    with tempfile.TemporaryDirectory() as scratch:
        output, excluded = Path(scratch, "pins.txt"), Path(scratch, "excluded.txt")
        output.write_text(preferred or installed)
        # The torch of someone's own environment may be a build that no index has.
        excluded.write_text("torch" if keeps_torch and not with_companions else "")
        installer.resolve(python, *wanted, options=[*options, "--excludes", str(excluded), "-o", str(output)])
        return output.read_text()


def _as_of_release(python: Path, packages: Packages) -> list[str]:
    """Old releases fail beside today's companions, so those are chosen as of the day of the release."""
    released = _released(python, packages)
    return ["--exclude-newer", (released + _RELEASE_DAY).isoformat()] if released else []


def _released(python: Path, packages: Packages) -> datetime | None:
    """When the newest of the packages was released or committed. None if the index does not say."""
    sources = {package: source for package in packages if (source := _git_source(package))}
    times = [[datetime.fromtimestamp(git.commit(each.url, each.revision).time, UTC)] for each in sources.values()]
    if listed := "\n".join(package for package in packages if package not in sources):
        lock = tomllib.loads(
            installer.pip(python, "compile", "-", "--no-deps", "--format", "pylock.toml", stdin=listed)
        )
        for package in lock["packages"]:
            files = package.get("wheels") or [package.get("sdist", {})]
            times.append([file["upload-time"] for file in files if "upload-time" in file])
    return max(map(min, times)) if times and all(times) else None


def _git_source(package: str) -> GitSource | None:
    url = Requirement(package).url or ""
    return source if url.startswith("git+") and (source := GitSource.parse(url)).revision else None


def _is_exact(package: str) -> bool:
    if source := _git_source(package):
        return bool(re.fullmatch("[0-9a-f]{40}", source.revision))
    return any(clause.operator == "==" and "*" not in clause.version for clause in Requirement(package).specifier)


def _names(requirements: Sequence[str]) -> set[str]:
    return {canonicalize_name(Requirement(requirement).name) for requirement in requirements}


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
