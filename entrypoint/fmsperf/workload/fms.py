"""The config and command line for fms-hf-tuning, in a form that every release takes."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from fmsperf import protocol
from fmsperf.phases import phases
from fmsperf.protocol import Settings, Variable
from fmsperf.whole_run.fast_forward import FETCHED_STEPS, SHORT_RUN
from fmsperf.workload import defaults
from fmsperf.workload.arguments import as_flags
from fmsperf.workload.data import LABEL, Dataset, converted
from fmsperf.workload.processes import Group, Process

LAUNCHER = "/app/accelerate_launch.py"
TRAINER = [sys.executable, "-m", "tuning.sft_trainer"]
# With these, the rows of a step depend on the whole dataset.
REGROUPING = ("packing", "multipack", "group_by_length", "auto_find_batch_size")


def processes(settings: Settings, group: Group) -> tuple[Settings, list[Process]]:
    config, sample = _config(settings, group)
    settings = replace(settings, sample=sample)
    path = Path(settings.folder, "config.json")
    path.write_text(json.dumps(config, indent=1))
    os.environ.pop("SFT_TRAINER_CONFIG_JSON_ENV_VAR", None)  # From v0.3.0 it would win over the path.
    os.environ.update(SFT_TRAINER_CONFIG_JSON_PATH=str(path), SET_NUM_PROCESSES_TO_NUM_GPUS="False")
    # A trial's data is never used again, so its Arrow copy must not pile up in the user's cache.
    os.environ.setdefault("HF_DATASETS_CACHE", str(Path(settings.folder, "datasets")))
    if not os.access("/dev/termination-log", os.W_OK):
        os.environ.setdefault("TERMINATION_LOG_FILE", str(Path(settings.folder, "termination-log")))
    launcher = os.environ.get(Variable.LAUNCHER, LAUNCHER)
    # Several processes mean FSDP to the launcher, which needs GPUs.
    if Path(launcher).exists() and (group.on_gpus or group.size == 1):
        return settings, [([sys.executable, launcher], {})]
    # Up to v0.2.0 the module reads only flags. Later ones prefer the file.
    flags = as_flags({k: v for k, v in config.items() if k != "accelerate_launch_args" and v is not None})
    return settings, group.one_for_each([*TRAINER, *flags])


def _config(settings: Settings, group: Group) -> tuple[dict[str, Any], protocol.Sample | None]:
    config = {"model_name_or_path": settings.model, **defaults.arguments(settings)}
    if not group.on_gpus and group.size > 1:
        config = {"no_cuda": True, "ddp_backend": "gloo", **config}
    sample = None
    if not any(config.get(key) for key in defaults.OWN_DATA):
        keys, sample = _data(settings, config, group)
        config = {**keys, **config}
        phases.end("dataset")
    launch = {**config.get("accelerate_launch_args", {}), "num_processes": group.size}
    if group.size > 1:
        launch["main_process_port"] = group.port
    if group.nodes > 1:
        launch.update(num_machines=group.nodes, machine_rank=group.node, main_process_ip=group.address)
    if not settings.workload["origin"]:  # The launcher turns a switch on even if it is given as false.
        launch = {key: value for key, value in launch.items() if value is not False}
    return {**config, "accelerate_launch_args": launch}, sample


def _data(settings: Settings, config: dict[str, Any], group: Group) -> tuple[dict[str, Any], protocol.Sample | None]:
    """Writes the rows. `max_steps` then keeps the plan and the learning rate of the whole dataset."""
    dataset = Dataset(settings.workload["dataset"])
    path = Path(settings.folder, "train.jsonl")
    keys: dict[str, Any] = {"training_data_path": str(path)}
    sample, written, longest = None, None, []
    if not any(config.get(key) for key in REGROUPING):
        batch = defaults.global_batch(config, group.size)
        config["max_steps"] = defaults.planned_steps(config, dataset.size, batch)
        steps = defaults.steps_to_feed(settings, config["max_steps"])
        if settings.whole_run:  # Those that are fetched, and as many again for the stops of the rest.
            steps += 2 * FETCHED_STEPS if config["max_steps"] > SHORT_RUN else SHORT_RUN
        if settings.steps and (steps + 1) * batch < dataset.size:
            sample = (steps + 1) * batch
            longest = dataset.longest(1) if settings.whole_run else []
            written = protocol.Sample(sample + len(longest), dataset.size, dataset.size // batch)
    convert = not config.get("data_formatter_template") and config.get("dataset_text_field", "output") == "output"
    if convert and set(converted(dataset.rows[0])) == {"output"}:
        keys.update(dataset_text_field="output", response_template=LABEL)
    dataset.write(path, convert, sample, settings.seed, longest)
    return keys, written
