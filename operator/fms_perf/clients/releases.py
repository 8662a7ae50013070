"""A package's releases, from the user's configured index.

They are asked of uv, which also installs them, so that credentials, certificates and yanked releases are treated alike.
"""

import configparser
import os
import platform
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version
from uv import find_uv_bin

from fms_perf.errors import RunError, UsageError

MAX_RELEASES = 1000
OLDER_PYTHON = "3.11"
"""For releases that have no wheels for our own. Packages have had wheels for it since 2022."""
_FOR_UV = {"index-url": "UV_INDEX_URL", "extra-index-url": "UV_EXTRA_INDEX_URL", "find-links": "UV_FIND_LINKS"}


def uv_environment(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The environment in which to run uv. It does not read pip's settings, where most people name their index."""
    home = Path.home()
    folders = Path("/etc"), home / ".pip", Path(environment.get("XDG_CONFIG_HOME") or home / ".config") / "pip"
    files = [f"{folder}/pip.conf" for folder in (*folders, sys.prefix)] + [environment.get("PIP_CONFIG_FILE", "")]
    pip = configparser.RawConfigParser()
    try:
        pip.read(files if files[-1] != os.devnull else [])
    except configparser.Error as error:  # its message would quote a line, which may hold a password
        raise UsageError(f"pip's settings in {getattr(error, 'source', 'pip.conf')} cannot be read.") from None
    written = {
        key.replace("_", "-"): value for part in ("global", "install") if part in pip for key, value in pip.items(part)
    }
    variables = {}
    for option, variable in _FOR_UV.items():
        if value := environment.get("PIP_" + option.upper().replace("-", "_"), written.get(option)):
            variables[variable] = ("," if option == "find-links" else " ").join(value.split())
    if "UV_FIND_LINKS" in variables:  # pip passes over a folder that is not there, and uv does not
        links = [link for link in variables.pop("UV_FIND_LINKS").split(",") if "://" in link or Path(link).exists()]
        variables |= {"UV_FIND_LINKS": ",".join(links)} if links else {}
    return variables | dict(environment)


def between(package: str, first: Version, last: Version, environment: Mapping[str, str] = os.environ) -> list[Version]:
    """The releases after `first` and before `last`, in that direction, without yanked ones and pre-releases."""
    oldest, release = sorted((first, last))
    settings = uv_environment(environment)
    versions: list[Version] = []
    while (earlier := _newest_before(package, release, settings)) and oldest < earlier < release:
        versions.append(release := earlier)
        if len(versions) > MAX_RELEASES:
            raise UsageError(f"{package} has over {MAX_RELEASES} releases in that range. Name closer ends.")
    return sorted(versions, reverse=last < first)


def _newest_before(package: str, release: Version, environment: dict[str, str]) -> Version | None:
    """For any Python from the older one on, and any platform, since the release may be for an image."""
    for python in OLDER_PYTHON, platform.python_version():  # uv finds none unless one suits the first Python
        if found := _newest_for_each_python(f"{package}<{release.public}", python, environment):
            return max(found)
    return None


def _newest_for_each_python(requirement: str, oldest: str, environment: dict[str, str]) -> list[Version]:
    options = f"--universal --python-version={oldest} --fork-strategy=requires-python --prerelease=disallow"
    options += " --no-deps --no-header --no-annotate --quiet"
    done = subprocess.run(
        [find_uv_bin(), "--color=never", "pip", "compile", "-", "--python", sys.executable, *options.split()],
        input=requirement,
        env=environment,
        capture_output=True,
        text=True,
    )
    if not done.returncode:
        return [Version(line.partition("==")[2].split()[0]) for line in done.stdout.splitlines()]
    # Being refused by the index also ends in no solution, but with a hint.
    if "No solution found" in done.stderr and "could not be queried" not in done.stderr:
        return []
    raise RunError(
        f"Cannot list the releases of {Requirement(requirement).name}: {' '.join(done.stderr.split())[-400:]}"
    )
