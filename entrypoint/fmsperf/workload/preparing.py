"""From a workload as it was given to the processes that train it."""

from __future__ import annotations

import copy
import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from fmsperf.channel import ROOT, Failure, note
from fmsperf.probe import ran
from fmsperf.protocol import Settings, Workload
from fmsperf.workload import cache, defaults, files, origin
from fmsperf.workload.command import processes as command_processes
from fmsperf.workload.data import GENERATED, replication
from fmsperf.workload.model import describe_default, write_default
from fmsperf.workload.output import Output, beside
from fmsperf.workload.processes import Group, Process

# For the default model. So small a one gains only noise from more threads. And glibc would give freed tensors back to
# the system or not by the luck of each process, where a GPU's allocator keeps them. Over 32 MiB it always does.
_STEADY_ON_A_CPU = {"OMP_NUM_THREADS": "1", "MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def prepare(settings: Settings, folder: Path, group: Group, output: Output) -> tuple[Settings, list[Process]]:
    """The settings with all that the training processes need, and those processes."""
    settings = copy.deepcopy(settings)
    workload = settings.workload
    is_command = workload["trainer"] == "command"
    given_env = dict(workload["env"])
    carried = files.unpack(workload, folder)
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
    is_default_model = not (is_command or workload["model"] or workload["modelConfig"])
    settings = replace(settings, realistic=group.on_gpus and is_default_model)
    if settings.realistic and not workload["dataset"]["length"]:
        workload["dataset"]["length"] = defaults.GPU_ROW_LENGTH.get(workload["dataset"]["source"])
    described = {part: files.as_named(text, carried) for part, text in _described(settings).items()}
    described["files"] = ", ".join(carried)

    seed = workload["args"].get("seed", settings.seed)
    settings = replace(settings, folder=str(folder), prefix=sys.prefix, entrypoint=os.getpid(), seed=seed)
    named = None if is_command else workload["args"].get("output_dir")
    if workload["origin"]:
        described["job"] = workload["origin"]
        workload["command"] = [origin.expanded(word) for word in workload["command"]]
    if named and workload["origin"]:  # Confinement sees to it.
        settings = replace(settings, output=named)
    else:
        own = output.create(beside(named) if named else folder, group.name)
        settings = replace(settings, output=str(own))
        output.keep_in = Path(named).absolute() if named and settings.steps is None else None
    settings = replace(settings, model=cache.model(workload) if workload["model"] else str(folder / "model"))
    if not workload["model"]:
        workload["randomWeights"] = True
        write_default(folder / "model", workload["modelConfig"], settings.realistic)
    if group.node == 0:
        ran.say(**described)
    return (settings, command_processes(settings, group)) if is_command else _trainer_processes(settings, group)


def _trainer_processes(settings: Settings, group: Group) -> tuple[Settings, list[Process]]:
    workload = settings.workload
    args = workload["args"]
    # YAML 1.1 reads 5e-5 as text.
    args.update({key: float(text) for key, text in args.items() if re.fullmatch(r"[\d.]+e-\d+", str(text))})
    if not workload["model"] and not group.on_gpus:
        for name, value in _STEADY_ON_A_CPU.items():
            os.environ.setdefault(name, value)
    workload["dataset"]["source"] = cache.dataset(workload["dataset"]["source"], Path(settings.folder))
    if workload["trainer"] == "builtin":
        return settings, group.one_for_each([sys.executable, str(ROOT / "fmsperf_trainer.py")])
    from fmsperf.workload import fms

    if (asked := (args.get("accelerate_launch_args") or {}).get("num_processes", group.size)) != group.size:
        note("process-count", f"accelerate_launch_args has {asked} processes, but gpus and nodes make {group.size}.")
    return fms.processes(settings, group)


def _take_config_of_pod(workload: Workload) -> None:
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


def _described(settings: Settings) -> dict[str, str]:
    workload = settings.workload
    args, dataset = workload["args"], workload["dataset"]
    words = json.dumps([workload["command"], args, workload["env"]])
    model = workload["model"] and workload["model"] + ", random weights" * workload["randomWeights"]
    model = model or describe_default(workload["modelConfig"], settings.realistic)
    data = dataset["source"]
    data += f", {dataset['rows']:,} rows" * (dataset["source"] == "synthetic")
    data += f" of length {dataset['length']}" * bool(dataset["length"] and dataset["source"] in GENERATED)
    data += f", replicated {dataset['replication']} times" * (float(dataset["replication"]) != 1)
    if workload["trainer"] == "command":
        # Without its options, which may hold secrets.
        program, *rest = workload["command"]
        words_given = " ".join(workload["command"])
        modules = re.findall(
            r"\b(?:python[\d.]*|torchrun) (?:-\S+ ){0,9}?(-m (?!pip\b|ensurepip\b)[\w.]+)", words_given
        )
        scripts = list(dict.fromkeys(modules + re.findall(r"(?<![^\s])[\w./-]+\.(?:py|sh)(?![^\s;])", " ".join(rest))))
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
