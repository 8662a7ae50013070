"""Turns someone's real job into a trial that writes to none of its folders, resumes from none and tells nobody.

Three things see to that: the job's claims are mounted read-only, its config, command and environment are changed here,
and `isolation` catches what its code does regardless.
"""

from __future__ import annotations

import base64
import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from fmsperf.channel import Failure

CONFIG_PATH, CONFIG_TEXT = "SFT_TRAINER_CONFIG_JSON_PATH", "SFT_TRAINER_CONFIG_JSON_ENV_VAR"
_FOLDERS = {"output_dir": "", "save_model_dir": "/final", "logging_dir": "/logs"}
"""Settings that name a folder to write to, and where in the trial's output each goes."""
_DROPPED = re.compile(
    r"resume_from_checkpoint|push_to_hub.*|hub_.*|report_to|trackers|(aim|mlflow|clearml)_.*"
    r"|run_uri_export_path|scanner_output_filename|training_logs_filename"
)
# A command is searched as one text, with NUL between its words, so that a shell script in it is covered too.
_GAP = r"(?:\0|[ \t]|\\\n)+"
_VALUE = r"""(?:"[^"\0]*"|'[^'\0]*'|\$\([^)\0]*\)|[^\s\0;&|<>)"'\\])+"""
_WRITTEN = r"(?:(?:ckpt[_-])?output|out|save(?:[_-]model)?|log(?:ging)?|default[_-]root)[_-]dir"
_FOLDER_FLAG = re.compile(rf"(?<![^\s\0])(--({_WRITTEN})(?:=|{_GAP})|(output_dir)=)({_VALUE})")
_FOLDER_VARIABLE = re.compile(rf"(?:\w+_)?({_WRITTEN})", re.IGNORECASE)
_OUTWARD = r"resume[\w-]*|push[_-]to[_-]hub|report[_-]to|trackers|with[_-]tracking"
_DROPPED_FLAG = re.compile(
    rf"{_GAP}(?:--({_OUTWARD})(?:={_VALUE}|(?:{_GAP}(?![-#]|\d>){_VALUE})*)|(resume\w*)={_VALUE})"
)
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_MODE": "DISABLED",
    "NEPTUNE_MODE": "debug",
}
_MODEL_CACHES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")
_WORTH_READING = ("token", "accelerate", "models--*", "datasets--*", "hub/models--*", "hub/datasets--*")
_SCRATCH = re.compile(
    r"HOME|TMPDIR|TORCH_HOME|XDG_(CACHE|DATA|STATE)_HOME|\w+_CACHE(_DIR)?|WANDB_\w*DIR|TORCH_EXTENSIONS_DIR"
)


def given_config() -> dict[str, Any] | None:
    """The fms-hf-tuning config that the pod's environment names."""
    text, path = os.environ.get(CONFIG_TEXT), os.environ.get(CONFIG_PATH)
    if not (text or path):
        return None
    source = CONFIG_TEXT if text else f"{CONFIG_PATH} ({path})"
    try:
        config = json.loads(base64.b64decode(text) if text else Path(str(path)).read_bytes())
    except (OSError, ValueError) as error:
        raise Failure(f"Cannot read the config in {source}: {error}.") from None
    if not isinstance(config, dict):
        raise Failure(f"The config in {source} is not a JSON object.")
    return config


def expanded(word: str) -> str:
    """As Kubernetes expands a container's command."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: os.environ.get(match[1], match[0]) if match[1] else "$", word)


def folders(config: dict[str, Any], command: list[str]) -> list[str]:
    """Those that the job is known to write to, its main output first."""
    named = [(key, config[key]) for key in _FOLDERS if config.get(key)]
    named += [(flag[2] or flag[3], flag[4].strip("'\"")) for flag in _FOLDER_FLAG.finditer("\0".join(command))]
    named += _folder_variables().items()
    return [os.path.expandvars(str(path)) for _, path in sorted(named, key=lambda item: bool(_subfolder(item[0])))]


def harmless_config(config: dict[str, Any], output: str) -> tuple[dict[str, Any], list[str]]:
    """The config for a trial, and the settings that it goes without."""
    kept = {key: value for key, value in config.items() if not _DROPPED.fullmatch(key)}
    kept |= {key: output + inside for key, inside in _FOLDERS.items() if config.get(key)}
    return kept, [key for key in config if key not in kept and config[key] not in (None, False, "none", "false", [])]


def harmless_command(command: list[str], output: str) -> tuple[list[str], list[str]]:
    """The command for a trial, and the flags that it goes without."""
    text = "\0".join(command)
    dropped = [flag[1] or flag[2] for flag in _DROPPED_FLAG.finditer(text)]
    # The same folder may also be made, or listed, before training.
    moved = {flag[4].strip("'\""): flag[2] or flag[3] for flag in _FOLDER_FLAG.finditer(text)}
    text = _FOLDER_FLAG.sub(lambda flag: flag[1] + shlex.quote(output + _subfolder(flag[2] or flag[3])), text)
    for path, name in moved.items():
        if path.startswith("/"):
            text = re.sub(rf"(?<=mkdir -p )\"?{re.escape(path)}\"?(?![^\s\0;&])", output + _subfolder(name), text)
    return _DROPPED_FLAG.sub("", text).split("\0"), dropped


def confine_environment(output: str, scratch: Path) -> None:
    """Turns trackers off, and moves the folders that variables name for writing."""
    os.environ.update({name: output + _subfolder(name) for name in _folder_variables()})
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        del os.environ[name]  # A run id or an experiment of the real server means nothing to our store.
    os.environ.update(_TRACKERS_OFF, MLFLOW_TRACKING_URI=(scratch / "mlruns").as_uri())
    for name, value in list(os.environ.items()):
        if name in _MODEL_CACHES or _SCRATCH.fullmatch(name):
            os.environ[name] = writable_cache(value, scratch / "caches" / name)


def writable_cache(given: str, substitute: Path) -> str:
    """For a cache on a read-only volume, a folder of ours with links to its downloads and settings."""
    path = Path(given)
    existing = next(place for place in (path, *path.parents) if os.path.exists(place))  # noqa: PTH110
    if not path.is_absolute() or not os.statvfs(existing).f_flag & os.ST_RDONLY:
        return given
    substitute.mkdir(parents=True)
    for pattern in (".local", *_WORTH_READING, *(f".cache/huggingface/{entry}" for entry in _WORTH_READING)):
        for entry in path.glob(pattern):
            link = substitute / entry.relative_to(path)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(entry)
    return str(substitute)


def _folder_variables() -> dict[str, str]:
    named = {name: value for name, value in os.environ.items() if _FOLDER_VARIABLE.fullmatch(name) and value}
    return {name: value for name, value in named.items() if not name.startswith("FMS_PERF_")}


def _subfolder(setting: str) -> str:
    return "/logs" if "log" in setting.lower() else "/final" if "model" in setting.lower() else ""
