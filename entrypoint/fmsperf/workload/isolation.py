"""Inside the training processes of someone's real job: no tracker, upload or resuming, whatever its code says."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fmsperf.channel import read_settings

_HUB_WRITES = (
    *("create_repo", "create_commit", "create_branch", "create_tag", "preupload_lfs_files", "upload_file"),
    *("upload_folder", "upload_large_folder", "update_repo_settings", "update_repo_visibility", "super_squash_history"),
    *("delete_repo", "delete_branch", "delete_tag", "delete_file", "delete_files", "delete_folder", "move_repo"),
)


def confine_arguments(module: Any) -> None:
    complete = module.TrainingArguments.__post_init__

    @functools.wraps(complete)
    def confined(args: Any) -> None:
        output = read_settings().output
        if not str(args.output_dir).startswith(output):
            args.output_dir = output
        if getattr(args, "logging_dir", None):
            args.logging_dir = f"{output}/logs"
        args.report_to, args.push_to_hub = "none", False
        complete(args)

    module.TrainingArguments.__post_init__ = confined


def never_resume(module: Any) -> None:
    train = module.Trainer.train

    @functools.wraps(train)
    def afresh(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("resume_from_checkpoint", None)  # It is also the first of `args`.
        return train(trainer, *([None, *args[1:]] if args else []), **kwargs)

    module.Trainer.train = afresh
    module.Trainer.push_to_hub = lambda *_, **__: None


def disable_uploads(module: Any) -> None:
    def skipped(*args: Any, **kwargs: Any) -> Any:
        repository = kwargs.get("repo_id") or next((value for value in args if isinstance(value, str)), "")
        return SimpleNamespace(repo_id=repository, url="", commit_url="", pr_url=None, oid="")

    for name in _HUB_WRITES:
        if hasattr(module.HfApi, name):
            setattr(module.HfApi, name, skipped)
            setattr(module, name, skipped)  # The module's functions are methods that were bound as it loaded.


def disable_wandb(module: Any) -> None:
    """WANDB_MODE yields to a `mode` in the code."""
    init = module.init
    module.init = functools.wraps(init)(lambda *args, **kwargs: init(*args, **{**kwargs, "mode": "disabled"}))
    module.login = lambda *_, **__: True


def confine_mlflow(module: Any) -> None:
    """Both the fluent interface and clients with an address of their own find their store through this function."""
    folder = os.environ["MLFLOW_TRACKING_URI"]
    module._resolve_tracking_uri = lambda *_, **__: folder


def confine_aim(module: Any) -> None:
    get_repo = module.get_repo
    module.get_repo = lambda *_, **__: get_repo(str(Path(read_settings().folder, "aim")))
