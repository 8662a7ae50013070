"""Marks of the code and inputs that local trials run. Trials from before a change must not be mixed with later ones."""

import hashlib
import json
import os
import subprocess
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

_CODE = (".py", ".so", ".sh", ".pth")
_MOST_ENTRIES = 200_000
"""For each place, such as the folder of a script that lies in a large home."""
# An editable install is on the path, or has a finder whose target pip notes in direct_url.json.
_PLACES = """
import json, sys, sysconfig
from importlib.metadata import distributions
from urllib.parse import urlsplit
from urllib.request import url2pathname
sources = [json.loads(package.read_text("direct_url.json") or "{}") for package in distributions()]
editable = [url2pathname(urlsplit(s["url"]).path) for s in sources if s.get("dir_info", {}).get("editable")]
print(json.dumps([place for place in sys.path[1:] if place != sysconfig.get_path("stdlib")] + editable))
"""


def import_places(python: Path) -> list[str]:
    """The folders from which this interpreter imports, apart from its standard library."""
    done = subprocess.run([python, "-c", _PLACES], capture_output=True, text=True)
    return [] if done.returncode else list(json.loads(done.stdout.splitlines()[-1]))


def mark(code_folders: Iterable[str], files: Iterable[str]) -> str:
    """Changes when any of the files does, or any module or script in the folders and their packages."""
    paths = [path for folder in sorted(set(code_folders)) for path in islice(_entries(folder), _MOST_ENTRIES)]
    digest = hashlib.sha256()
    for path in sorted({*files, *(path for path in paths if path.endswith(_CODE))}):
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            continue
        digest.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}\n"))
    return digest.hexdigest()


def _entries(root: str) -> Iterator[str]:
    """The nearest first, so that the limit cuts off only what lies deep."""
    folders = [root]
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            yield entry.path
            if entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
                folders.append(entry.path)
