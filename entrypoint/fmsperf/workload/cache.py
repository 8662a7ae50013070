"""Models and datasets that are fetched once, into a folder that many trials share."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import re
import shutil
from pathlib import Path
from typing import Callable

from fmsperf.channel import Failure
from fmsperf.protocol import Variable, Workload

ALPACA = "https://raw.githubusercontent.com/tatsu-lab/stanford_alpaca/main/alpaca_data.json"
TIMEOUT_SECONDS = 60
_DESCRIPTION = ["*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py"]


def entry(kind: str, key: str) -> Path | None:
    """Where the cache keeps this, whether or not it is there yet. None without a cache."""
    cache = os.environ.get(Variable.CACHE)
    return Path(cache, f"{kind}-{hashlib.sha256(key.encode()).hexdigest()[:16]}") if cache else None


def once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Fills the folder unless it exists. Others wait for that, and nobody ever sees it half full."""
    if folder.exists():
        return folder
    umask = os.umask(0o002)  # The next pod may have another uid, in the same group.
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                fill(partial)
                partial.rename(folder)
    finally:
        os.umask(umask)
    return folder


def dataset(source: str, scratch: Path) -> str:
    """The source as `Dataset` takes it: an address becomes a file."""
    url = ALPACA if source == "alpaca" else source
    if not re.match("https?://", url):
        return source

    def download(folder: Path) -> None:
        from http.client import HTTPException
        from urllib.request import urlopen

        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response, (folder / "rows").open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise OSError("the connection closed before the end")
        except (OSError, HTTPException) as error:
            advice = "Without a route to it, put the file on a volume and name its path."
            outcome = "storage" if getattr(error, "errno", None) == errno.ENOSPC else "access"
            raise Failure(f"Cannot fetch the dataset {url}: {error}. {advice}", outcome) from None

    return str(once(entry("dataset", url) or scratch / "download", download) / "rows")


def model(workload: Workload) -> str:
    """The model's folder in the cache if it was fetched, which spares every trial its calls to the hub."""
    folder = _model_entry(workload)
    snapshots = sorted(folder.glob("*/snapshots/*")) if folder else []
    return str(snapshots[0] if snapshots else workload["model"])


def fetch_model(workload: Workload) -> None:
    name, folder = workload["model"], _model_entry(workload)
    if not folder:
        return

    def download(partial: Path) -> None:
        from huggingface_hub import snapshot_download

        # Repositories hold the same weights in several formats and subfolders. We take the one that is loaded.
        def take(*patterns: str) -> Path:
            others = ["*/*", "consolidated*"]
            return Path(snapshot_download(name, cache_dir=partial, allow_patterns=patterns, ignore_patterns=others))

        try:
            if workload["randomWeights"]:
                take(*_DESCRIPTION)
            elif not any(take(*_DESCRIPTION, "*.safetensors").glob("*.safetensors")):
                take("pytorch_model*.bin")
        except Exception as error:
            outcome = "storage" if getattr(error, "errno", None) == errno.ENOSPC else "access"
            raise Failure(f"Cannot fetch the model {name}: {' '.join(str(error).split())}", outcome) from None

    once(folder, download)


def _model_entry(workload: Workload) -> Path | None:
    name = workload["model"]
    if not name or name.startswith(("/", ".")) or Path(name).exists():
        return None
    return entry("config" if workload["randomWeights"] else "model", name)
