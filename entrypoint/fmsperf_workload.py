"""From a workload as it was given to the processes that train it."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import fmsperf_cache as cache
import fmsperf_command
import fmsperf_defaults as defaults
import fmsperf_files
import fmsperf_model
import fmsperf_origin as origin
import fmsperf_ran as ran
from fmsperf_arguments import as_flags
from fmsperf_data import GENERATED, replication
from fmsperf_output import Output, beside
from fmsperf_processes import Group, Process
from fmsperf_records import Failure, note

HERE = Path(__file__).absolute().parent
# For the default model. So small a one gains only noise from more threads. And glibc would give freed tensors back to
# the system or not by the luck of each process, where a GPU's allocator keeps them. Over 32 MiB it always does.
_STEADY_ON_A_CPU = {"OMP_NUM_THREADS": "1", "MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def prepare(settings: dict[str, Any], folder: Path, group: Group, output: Output) -> list[Process]:
    """Completes the settings with what the training processes need, and returns those processes."""
    workload = settings["workload"]
    is_command = workload["trainer"] == "command"
    given_env = dict(workload["env"])
    carried = fmsperf_files.unpack(workload, folder)
    for name, value in workload["env"].items():
        value = origin.expanded(value) if workload["origin"] else value
        if value != given_env[name] or name in group.variables:  # The others are set already.
            os.environ[name] = value
    _take_config_of_pod(workload)
    workload["dataset"]["replication"] = replication(workload["dataset"])
    if not is_command:
        workload["model"] = workload["args"].pop("model_name_or_path", workload["model"])
        if workload["origin"] and not workload["model"]:
            raise Failure(f"The config of {workload['origin']} has no model_name_or_path. Add it, or give --model.")
    settings["realistic"] = group.on_gpus and not (is_command or workload["model"] or workload["modelConfig"])
    if settings["realistic"] and not workload["dataset"]["length"]:
        workload["dataset"]["length"] = defaults.GPU_ROW_LENGTH.get(workload["dataset"]["source"])
    described = {part: fmsperf_files.as_named(text, carried) for part, text in _described(settings).items()}
    described["files"] = ", ".join(carried)

    settings.update(folder=str(folder), prefix=sys.prefix, entrypoint=os.getpid())
    settings["seed"] = workload["args"].get("seed", settings["seed"])
    if workload["origin"]:
        described["job"] = _leave_job_alone(settings, group, output)
    else:
        settings["output"] = str(output.create(_named_storage(workload) or folder, group.name, group.node))
        if not is_command and workload["args"].get("output_dir") and settings["steps"] is None:
            output.keep_in = Path(workload["args"]["output_dir"]).absolute()
    if workload["model"]:
        settings["model"] = cache.model(workload)
    else:
        settings["model"], workload["randomWeights"] = str(folder / "model"), True
        fmsperf_model.write_default(folder / "model", workload["modelConfig"], settings["realistic"])
    if group.node == 0:
        ran.say(**described)
    return fmsperf_command.processes(settings, group) if is_command else _trainer_processes(settings, group)


def _trainer_processes(settings: dict[str, Any], group: Group) -> list[Process]:
    workload = settings["workload"]
    args = workload["args"]
    # YAML 1.1 reads 5e-5 as text.
    args.update({key: float(text) for key, text in args.items() if re.fullmatch(r"[\d.]+e-\d+", str(text))})
    if not workload["model"] and not group.on_gpus:
        for name, value in _STEADY_ON_A_CPU.items():
            os.environ.setdefault(name, value)
    workload["dataset"]["source"] = cache.dataset(workload["dataset"]["source"], Path(settings["folder"]))
    if workload["trainer"] == "builtin":
        return group.one_for_each([sys.executable, str(HERE / "fmsperf_trainer.py")])
    import fmsperf_fms

    if (asked := (args.get("accelerate_launch_args") or {}).get("num_processes", group.size)) != group.size:
        note("process-count", f"accelerate_launch_args has {asked} processes, but gpus and nodes make {group.size}.")
    return fmsperf_fms.processes(settings, group)


def _take_config_of_pod(workload: dict[str, Any]) -> None:
    """A config that the environment names is a real job's. `args` and `model` are laid over it."""
    if workload["trainer"] == "command" or not (config := origin.given_config()):
        return
    if workload["trainer"] != "fms":
        raise Failure(f"{origin.CONFIG_PATH} names a config that only `trainer: fms` reads. Unset it, or use that.")
    if workload["model"]:
        config.pop("model_name_or_path", None)
    if workload["dataset"]["source"] != "synthetic":
        config = {key: value for key, value in config.items() if key not in defaults.OWN_DATA}
    workload["args"] = config | workload["args"]
    workload["origin"] = workload["origin"] or f"the config {os.environ.get(origin.CONFIG_PATH, 'in the environment')}"


def _leave_job_alone(settings: dict[str, Any], group: Group, output: Output) -> str:
    """Returns the job's name, with what the trial goes without."""
    workload, folder = settings["workload"], Path(settings["folder"])
    is_command = workload["trainer"] == "command"
    command = [origin.expanded(word) for word in workload["command"]]
    config = workload["args"]
    if is_command:
        command, config, workload["args"] = command + as_flags(config), origin.given_config() or {}, {}
    folders = origin.folders(config, command)
    storage = beside(folders)
    settings["output"] = str(output.create(storage or folder, group.name, group.node))
    if folders and not storage:
        note("scratch-output", f"There is no room beside {folders[0]}, so trials save to the pod's own disk.")
    workload["command"], dropped_flags = origin.harmless_command(command, settings["output"])
    harmless, dropped_keys = origin.harmless_config(config, settings["output"])
    if harmless.get("cache_dir"):
        harmless["cache_dir"] = origin.writable_cache(harmless["cache_dir"], folder / "caches" / "models")
    if not is_command:
        workload["args"], workload["command"] = harmless, []
    elif config:  # A script that starts fms-hf-tuning itself.
        (folder / "config.json").write_text(json.dumps(harmless))
        os.environ.pop(origin.CONFIG_TEXT, None)
        os.environ[origin.CONFIG_PATH] = str(folder / "config.json")
    origin.confine_environment(settings["output"], folder)
    dropped = ", ".join(dict.fromkeys([*dropped_keys, *dropped_flags]))
    return str(workload["origin"]) + f", without its {dropped}" * bool(dropped)


def _named_storage(workload: dict[str, Any]) -> Path | None:
    """Beside the output folder that a Benchmark names, or inside one that is a whole volume."""
    is_command = workload["trainer"] == "command"
    named = fmsperf_command.named_output(workload) if is_command else workload["args"].get("output_dir")
    if not named:
        return None
    usable = not is_command or os.access(named, os.W_OK)  # A command's may be a placeholder that was never meant.
    return beside([named]) or (Path(named).absolute() if usable else None)


def _described(settings: dict[str, Any]) -> dict[str, str]:
    workload = settings["workload"]
    args, dataset = workload["args"], workload["dataset"]
    words = json.dumps([workload["command"], args, workload["env"]])
    model = workload["model"] and workload["model"] + ", random weights" * workload["randomWeights"]
    model = model or fmsperf_model.describe_default(workload["modelConfig"], settings["realistic"])
    data = cache.without_secrets(dataset["source"])
    data += f", {dataset['rows']:,} rows" * (dataset["source"] == "synthetic")
    data += f" of length {dataset['length']}" * bool(dataset["length"] and dataset["source"] in GENERATED)
    data += f", replicated {dataset['replication']} times" * (float(dataset["replication"]) != 1)
    if workload["trainer"] == "command":
        # Without its options, which may hold secrets.
        program, *rest = workload["command"]
        scripts = re.findall(r"(?<![^\s])(?:-m [\w.]+|[\w./-]+\.(?:py|sh))(?![^\s;])", " ".join(rest))
        own = "the command's own"
        return {
            "trainer": " ".join([program, *scripts[:3]]),
            "model": model if re.search("{model}|FMS_PERF_MODEL", words) and not workload["origin"] else own,
            "data": data if re.search("{dataset}|FMS_PERF_DATASET", words) and not workload["origin"] else own,
        }
    trainer = "fms-hf-tuning" if workload["trainer"] == "fms" else "the built-in Hugging Face Trainer"
    if args.get("peft_method") not in (None, "none"):
        trainer += f", with {args['peft_method']}"
    own_data = next((str(args[key]) for key in defaults.OWN_DATA if args.get(key)), None)
    return {"trainer": trainer, "model": model, "data": own_data or data}
