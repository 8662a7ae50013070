"""For an experiment: gives the Trainer's arguments other values, whatever the script or the image chose."""

from __future__ import annotations

import enum
import functools
import json
import os
from typing import Any

from fmsperf.protocol import Variable


def patch_arguments(module: Any) -> None:
    """The values go in before the arguments check themselves, so that what follows from them follows."""
    if Variable.ARGUMENTS not in os.environ:
        return
    check = module.TrainingArguments.__post_init__

    @functools.wraps(check)
    def checked(args: Any, *more: Any) -> None:
        _apply(args, nested=False)
        check(args, *more)
        _apply(args)

    module.TrainingArguments.__post_init__ = checked


def patch_trainer(module: Any) -> None:
    """And again here, since a script may change its arguments after making them."""
    if Variable.ARGUMENTS not in os.environ:
        return
    make = module.Trainer.__init__

    @functools.wraps(make)
    def made(trainer: Any, *args: Any, **kwargs: Any) -> None:
        for value in (*args, *kwargs.values()):
            if isinstance(value, module.TrainingArguments):
                _apply(value)
        make(trainer, *args, **kwargs)

    module.Trainer.__init__ = made


def _apply(args: Any, nested: bool = True) -> None:
    for name, value in json.loads(os.environ[Variable.ARGUMENTS]).items():
        *path, last = name.split(".")
        if path and not nested:
            continue
        fields = vars(args)
        for part in path:
            if fields.get(part) is None:
                fields[part] = {}
            fields = fields[part] if isinstance(fields[part], dict) else vars(fields[part])
        present = fields.get(last)
        fields[last] = type(present)(value) if isinstance(present, enum.Enum) and value is not None else value
