"""What a job's container runs, as a workload. The entrypoint then keeps it from the job's folders and trackers."""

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
_OUTPUT = re.compile(r"""(?:(?:output|out|save|default[_-]root)[_-]dir)[=\s]+["']?([^\s"';]+)""", re.IGNORECASE)
_UPLOAD = re.compile(
    r"\b(aws\s+s3\w*|gsutil|gcloud\s+storage|rclone|azcopy|s3cmd|s5cmd|mc\s+(cp|mirror)|scp\s|git\s+push|oras\s+push"
    r"|(huggingface-cli|hf)\s+upload|wandb\s+(sync|artifact)|curl\s.*(-T|--upload-file)\b|boto3|(kubectl|oc)\s+\w+)"
)
# The trial's own nodes must meet, and never call the real job's first node.
_MEETING = re.compile(r"(PET_)?MASTER_(ADDR|PORT)|PET_(NNODES|NODE_RANK|RDZV_\w+|STANDALONE)")
_ADDRESS_FLAG = re.compile(r"""(--(?:master[_-]addr|main_process_ip|rdzv[_-]endpoint)[=\s\0]+["']?)\w[\w.-]*""")
_RESET_BY_ENTRYPOINT = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "PET_NPROC_PER_NODE")


@dataclass
class Program:
    workload: dict[str, Any] = field(default_factory=dict)
    outputs: list[str] | None = None
    """Where it writes, as far as can be seen from here. None if that is in a config which only the pod can read."""
    config_file: str | None = None
    """The mounted file whose settings are now the workload's."""


def of(container: Object, files: dict[str, str], job: str, *, is_fms: bool, vouched: bool) -> Program:
    """Takes from the container's `env` what goes into the workload. `files` are those that ConfigMaps give it.

    The user may have said that it `is_fms`, or `vouched` for its command by giving it.
    """
    words = [str(word) for word in (*(container.get("command") or ()), *(container.get("args") or ()))]
    first_node = re.compile(rf"(?<![\w./-]){re.escape(job)}-(master-0|worker-0|node-0-0|0(?=\.))(\.[\w.-]+)?(?![\w-])")
    env = _own_variables(container, first_node)
    values = {variable["name"]: variable.get("value") for variable in container["env"]}
    has_config = _CONFIG_PATH in values or _CONFIG_TEXT in values
    if is_fms or (not vouched and _LAUNCHER.fullmatch(" ".join(" ".join(words).split()))) or (has_config and not words):
        return _fms(container, values, files)
    if not container.get("command"):
        raise UsageError(
            "The job runs its image's own command, which a trial has to know. Give it with --command, or say "
            "--trainer fms if that is fms-hf-tuning's launcher."
        )
    text = first_node.sub("$(MASTER_ADDR)", _ADDRESS_FLAG.sub(r"\1$(MASTER_ADDR)", "\0".join(words)))
    scripts = {path: body for path, body in files.items() if path.endswith((".sh", ".py")) or path in text}
    for where, body in {"its command": " ".join(words), **scripts}.items() if not vouched else ():
        if upload := _UPLOAD.search(re.sub(r"(?m)^\s*#.*", "", body)):
            raise UsageError(
                f"The job may upload its results: {where} uses `{upload[0].strip()}`. Give the training command alone "
                "with --command, or take that step out of a copy of the job."
            )
    for path, body in files.items():
        if address := first_node.search(body):
            raise UsageError(f"{path} names {address[0]}, so a trial would join the real job. Use $MASTER_ADDR there.")
    settings = [" ".join(words), *(f"{name}={value}" for name, value in values.items())]
    settings += [_config_text(values, files) or ""] if has_config else []
    outputs = [match[1] for setting in settings for match in _OUTPUT.finditer(re.sub(r'":\s*', "=", setting))]
    outputs = [_absolute(_expanded(folder, values), container) for folder in outputs]
    return Program({"command": text.split("\0"), "env": env}, outputs)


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
    outputs = [_absolute(config["output_dir"], container)] if config.get("output_dir") else []
    return Program({"trainer": "fms", **model, "args": config}, outputs, path if path in files else None)


def _config_text(values: dict[str, Any], files: dict[str, str]) -> str | None:
    if _CONFIG_TEXT in values:  # which wins in the image too
        return base64.b64decode(values[_CONFIG_TEXT]).decode() if values[_CONFIG_TEXT] else None
    return files.get(posixpath.normpath(values.get(_CONFIG_PATH) or "."))


def _own_variables(container: Object, first_node: re.Pattern[str]) -> dict[str, str]:
    """Takes out those that say who meets whom, and returns the ones that the entrypoint must set again."""
    own, kept = {}, []
    for variable in container["env"]:
        name, value = variable["name"], str(variable.get("value", ""))
        if _MEETING.fullmatch(name):
            continue
        if name in _RESET_BY_ENTRYPOINT and "job-completion-index" in json.dumps(variable.get("valueFrom")):
            own[name] = "$(PET_NODE_RANK)"
        elif (name in _RESET_BY_ENTRYPOINT and value) or first_node.search(value):
            own[name] = first_node.sub("$(MASTER_ADDR)", value)
        else:
            kept.append(variable)
    container["env"] = kept
    return own


def _expanded(text: str, values: dict[str, Any]) -> str:
    return re.sub(r"\$[({]?(\w+)[)}]?", lambda name: str(values.get(name[1]) or name[0]), text)


def _absolute(folder: str, container: Object) -> str:
    return posixpath.normpath(posixpath.join(container.get("workingDir") or "/", folder))
