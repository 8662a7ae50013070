"""What a job's container runs, as a workload. Its text stays as it is: a trial is confined by its effects."""

import base64
import json
import logging
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from fms_perf.backends.kube.resources import Object
from fms_perf.errors import UsageError

log = logging.getLogger(__name__)

_CONFIG_PATH, _CONFIG_TEXT = "SFT_TRAINER_CONFIG_JSON_PATH", "SFT_TRAINER_CONFIG_JSON_ENV_VAR"
_LAUNCHER = re.compile(r"(\S*sh -\w*c )?(exec )?\S*python[\d.]* (-u )?(/app/|\./)?accelerate_launch\.py")
_LAUNCH_SHAPE = ("num_machines", "machine_rank", "main_process_ip", "main_process_port", "num_processes")
# The controller sets these again for the trial's own nodes.
_MEETING = re.compile(r"(PET_)?MASTER_(ADDR|PORT)|PET_(NNODES|NODE_RANK|RDZV_\w+|STANDALONE)")
_RESET_BY_ENTRYPOINT = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "PET_NPROC_PER_NODE")


@dataclass
class Program:
    workload: dict[str, Any] = field(default_factory=dict)
    config_file: str | None = None
    """The mounted file whose settings are now the workload's."""


def of(container: Object, files: dict[str, str], *, is_fms: bool, vouched: bool) -> Program:
    """Takes from the container's `env` what goes into the workload. `files` are those that ConfigMaps give it.

    The user may have said that it `is_fms`, or `vouched` for its command by giving it.
    """
    words = [str(word) for word in (*(container.get("command") or ()), *(container.get("args") or ()))]
    env = _own_variables(container)
    values = {variable["name"]: variable.get("value") for variable in container["env"]}
    has_config = _CONFIG_PATH in values or _CONFIG_TEXT in values
    if is_fms or (not vouched and _LAUNCHER.fullmatch(" ".join(" ".join(words).split()))) or (has_config and not words):
        return _fms(container, values, files)
    if not container.get("command"):
        raise UsageError(
            "The job runs its image's own command, which a trial has to know. Give it with --command, or say "
            "--trainer fms if that is fms-hf-tuning's launcher. The job's args follow it."
        )
    return Program({"command": words, "env": env})


def _fms(container: Object, values: dict[str, Any], files: dict[str, str]) -> Program:
    if (text := _config_text(values, files)) is None:
        return Program({"trainer": "fms"})
    try:
        config = json.loads(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise UsageError(f"The job's fms-hf-tuning config is not JSON: {error}.") from None
    container["env"] = [variable for variable in container["env"] if not variable["name"].startswith("SFT_TRAINER_C")]
    launch = config.pop("accelerate_launch_args", None) or {}
    if own := {key: value for key, value in launch.items() if key not in _LAUNCH_SHAPE}:
        config["accelerate_launch_args"] = own
    if "num_processes" in launch and str(values.get("SET_NUM_PROCESSES_TO_NUM_GPUS")).lower() == "false":
        log.warning(
            "Trials have a process for each GPU, whatever the job's num_processes, %s.", launch["num_processes"]
        )
    path = posixpath.normpath(values.get(_CONFIG_PATH) or ".")
    model = {"model": config.pop("model_name_or_path")} if config.get("model_name_or_path") else {}
    return Program({"trainer": "fms", **model, "args": config}, path if path in files else None)


def _config_text(values: dict[str, Any], files: dict[str, str]) -> str | None:
    if _CONFIG_TEXT in values:  # which wins in the image too
        return base64.b64decode(values[_CONFIG_TEXT]).decode() if values[_CONFIG_TEXT] else None
    return files.get(posixpath.normpath(values.get(_CONFIG_PATH) or "."))


def _own_variables(container: Object) -> dict[str, str]:
    """Takes out those that say who meets whom, and returns the ones that the entrypoint must set again."""
    own, kept = {}, []
    for variable in container["env"]:
        name, value = variable["name"], str(variable.get("value", ""))
        if _MEETING.fullmatch(name):
            continue
        if name in _RESET_BY_ENTRYPOINT and "job-completion-index" in json.dumps(variable.get("valueFrom")):
            own[name] = "$(PET_NODE_RANK)"
        elif name in _RESET_BY_ENTRYPOINT and value:
            own[name] = value
        else:
            kept.append(variable)
    container["env"] = kept
    return own
