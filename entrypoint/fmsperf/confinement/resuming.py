"""A trial starts afresh. Resuming from the real job's checkpoint would harm nothing, but would measure another run."""

from __future__ import annotations

import functools
import glob
import inspect
import os
import re
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

from fmsperf.channel import note, read_settings

_PROGRESS = re.compile(rb"(?is)X.\0\0\0\w*(epoch|step|iter|optim)\w*[qr]")
"""A pickled key, without a dot as the names of weights have, that tells how far a run has come."""
_LIBRARIES = ("<frozen", str(Path(os.__file__).parent))


def overwrite_output(module: Any) -> None:
    """With this, the usual scripts neither look for a checkpoint nor refuse a folder that has files in it."""
    complete = module.TrainingArguments.__post_init__

    @functools.wraps(complete)
    def completed(args: Any, *more: Any) -> None:
        args.resume_from_checkpoint = None
        if hasattr(args, "overwrite_output_dir"):
            args.overwrite_output_dir = True
        complete(args, *more)

    module.TrainingArguments.__post_init__ = completed


def never_resume(module: Any) -> None:
    """For the Trainers of transformers and of Lightning."""
    method, parameter = ("fit", "ckpt_path") if hasattr(module.Trainer, "fit") else ("train", "resume_from_checkpoint")
    train = getattr(module.Trainer, method)

    @functools.wraps(train)
    def afresh(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(train).bind(*args, **kwargs)
        given.arguments[parameter] = None
        return train(*given.args, **given.kwargs)

    setattr(module.Trainer, method, afresh)


def hide_checkpoints(_torch: Any) -> None:
    """A script that looks whether a run's saved state exists can do without it. One that just loads it needs it."""
    for owner, name in (os.path, "exists"), (os.path, "isfile"), (Path, "exists"), (Path, "is_file"):
        _filter(owner, name, lambda found, path, *_: found and not _is_old_state(path))
    _filter(os, "listdir", lambda names, folder=".": [name for name in names if not _is_old_state(folder, name)])
    _filter(glob, "glob", lambda paths, *_: [path for path in paths if not _is_old_state(path)])
    for name in "glob", "iterdir":
        _filter(Path, name, lambda paths, *_: (path for path in paths if not _is_old_state(path)))


def _filter(owner: Any, name: str, without_states: Callable[..., Any]) -> None:
    usual = getattr(owner, name)

    @functools.wraps(usual)
    def filtered(*args: Any, **kwargs: Any) -> Any:
        caller, result = sys._getframe(1).f_code.co_filename, usual(*args, **kwargs)
        is_library = caller.startswith(_LIBRARIES) or "-packages/" in caller or "/fmsperf/" in caller
        return result if is_library or kwargs else without_states(result, *args)

    setattr(owner, name, filtered)


def _is_old_state(*parts: Any) -> bool:
    with suppress(OSError, TypeError, zipfile.BadZipFile, StopIteration):
        path = Path(*parts)
        if path.suffix in (".pt", ".pth", ".ckpt", ".tar", ".bin") and path.stat().st_mtime < _trial_began():
            with zipfile.ZipFile(path) as saved:
                pickled = next(name for name in saved.namelist() if name.endswith("/data.pkl"))
                if _PROGRESS.search(saved.open(pickled).read(2**24)):
                    note("afresh", f"Trials start afresh, so the program was not shown the checkpoint {path.name}.")
                    return True
    return False


def _trial_began() -> float:
    return Path(read_settings().folder, "settings.json").stat().st_mtime
