"""Lets a program reach its end although the gateway sends none of its uploads.

Nothing here protects anything. These are the libraries that need more than an empty answer.
"""

from __future__ import annotations

import functools
import os
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fmsperf.channel import read_settings

_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_MODE": "DISABLED",
    "NEPTUNE_MODE": "debug",
}
_HUB_WRITES = ("create_", "upload_", "preupload_", "update_", "delete_")


def turn_off_trackers(scratch: Path) -> None:
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        del os.environ[name]  # A run id or an experiment of the real server means nothing to our store.
    os.environ.update(_TRACKERS_OFF, MLFLOW_TRACKING_URI=(scratch / "mlruns").as_uri())


def skip_hub_writes(module: Any) -> None:
    def skipped(*args: Any, **kwargs: Any) -> Any:
        repository = kwargs.get("repo_id") or next((value for value in args if isinstance(value, str)), "")
        result = SimpleNamespace(repo_id=repository, url="", commit_url="", pr_url=None, oid="")
        future: Future[Any] = Future()
        future.set_result(result)
        return future if kwargs.get("run_as_future") else result

    for name in [name for name in vars(module.HfApi) if name.startswith(_HUB_WRITES)]:
        setattr(module.HfApi, name, skipped)
        setattr(module, name, skipped)  # The module's functions are methods that were bound as it loaded.


def do_without_model_cards(module: Any) -> None:
    """An upload first reads the card of its repository, which the trial has not really made."""
    load = module.RepoCard.load.__func__

    def loaded(kind: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        return load(kind, source, *args, **kwargs) if Path(source).is_file() else kind("---\ntags: []\n---\n")

    module.RepoCard.load, module.RepoCard.validate = classmethod(loaded), lambda *_, **__: None


def skip_google_uploads(module: Any) -> None:
    """Its client wants a session and a checksum back."""
    module.Blob._do_upload = lambda *_, **__: {}


def disable_wandb(module: Any) -> None:
    """WANDB_MODE yields to a `mode` in the code."""
    init = module.init
    module.init = functools.wraps(init)(lambda *args, **kwargs: init(*args, **{**kwargs, "mode": "disabled"}))
    module.login = lambda *_, **__: True


def keep_mlflow_local(module: Any) -> None:
    """Both the fluent interface and clients with an address of their own find their store through this function."""
    module._resolve_tracking_uri = lambda *_, **__: Path(read_settings().folder, "mlruns").as_uri()


def keep_aim_local(module: Any) -> None:
    get_repo = module.get_repo
    module.get_repo = lambda *_, **__: get_repo(str(Path(read_settings().folder, "aim")))


def trust_the_gateway(module: Any) -> None:
    """For clients that ask certifi, and read no variable."""
    module.where = lambda: str(Path(read_settings().folder, "authority.pem"))
