"""Trainer arguments: as flags, as a record, and those that an image drops without a word."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import re
from typing import Any

from fmsperf.channel import note, read_settings

_SECRET = re.compile(r"(^|_)(token|secret|password|credentials?|(api|access|secret)_?key)$", re.IGNORECASE)
"""A pod's log is open to its whole namespace, so these stay out of it before fms-perf's own redaction can apply."""
_PER_TRIAL = {"output_dir", "logging_dir", "run_name", "local_rank"}
# fms-hf-tuning reads these straight from the JSON, beside its parser.
_READ_BY_LAUNCHER = {"accelerate_launch_args", "peft_method"}


def as_flags(args: dict[str, Any]) -> list[str]:
    """A null is a bare flag. True is spelt out, since the Trainer's parser refuses a bare `--tf32`."""
    flags = []
    for name, value in args.items():
        values = [] if value is None else value if isinstance(value, list) else [value]
        flags += [f"--{name}", *(item if isinstance(item, str) else json.dumps(item) for item in values)]
    return flags


def effective(args: Any) -> dict[str, Any]:
    """The values of a TrainingArguments that can be stored, and compared between trials."""
    return dict(public({key: value for key, value in args.to_dict().items() if key not in _PER_TRIAL}))


def public(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, dict):
        return {str(key): public(item) for key, item in value.items() if not _SECRET.search(str(key))}
    if isinstance(value, (list, tuple)):
        return [public(item) for item in value]
    if isinstance(value, str):
        settings = read_settings()
        value = value if settings.workload["origin"] else value.replace(settings.output, "{output_dir}")
        return re.sub(r"://[^/@\s]+@", "://", value.replace(settings.folder, "{work}"))
    if value is None or isinstance(value, (int, float)):
        return value
    # The text of other objects can hold an address, which would differ in every trial.
    return public(value.value) if hasattr(value, "value") else type(value).__name__


def watch_parser(module: Any) -> None:
    """Asks fms-hf-tuning's own parser which of the user's settings it does not know."""
    workload = read_settings().workload
    if workload["trainer"] != "fms" or os.environ.get("RANK", "0") != "0":
        return

    def watched(parse: Any) -> Any:
        @functools.wraps(parse)
        def wrapper(parser: Any, *args: Any, **kwargs: Any) -> Any:
            known = {action.dest for action in parser._actions} | _READ_BY_LAUNCHER
            if "model_name_or_path" in known:
                for key in sorted(set(workload["args"]) - known):
                    note("ignored-setting", f"This fms-hf-tuning does not know `{key}`, and trains without it.")
            return parse(parser, *args, **kwargs)

        return wrapper

    for name in "parse_dict", "parse_args_into_dataclasses":
        setattr(module.HfArgumentParser, name, watched(getattr(module.HfArgumentParser, name)))
