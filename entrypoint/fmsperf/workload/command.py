"""Any command as the trainer."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from fmsperf import protocol
from fmsperf.channel import emit
from fmsperf.phases import phases
from fmsperf.protocol import Settings
from fmsperf.workload.arguments import as_flags
from fmsperf.workload.processes import Group, Process

_LAUNCHERS = re.compile(r"torch\.distributed\.\w+|accelerate\.commands\.\w+|deepspeed\.launcher\.\w+|.*launch\.py")


def processes(settings: Settings, group: Group) -> list[Process]:
    workload = settings.workload
    command = [*workload["command"], *as_flags(workload["args"])]
    if command[0] == "python":
        command[0] = sys.executable
    elif command[0].endswith(".py"):
        command.insert(0, sys.executable)
    values = {"output_dir": settings.output, "model": settings.model, "seed": str(settings.seed)}
    if not workload["origin"] and re.search("{dataset}|FMS_PERF_DATASET", json.dumps([command, workload["env"]])):
        values["dataset"] = _write_dataset(settings)
    os.environ.update({f"FMS_PERF_{name.upper()}": value for name, value in values.items()})

    if workload["origin"]:  # Its braces were written for a shell or for Python.
        values = {"output_dir": settings.output}

    def filled(text: str) -> str:
        return re.sub(r"(?<!\$){(\w+)}", lambda name: values.get(name[1], name[0]), text)

    os.environ.update({name: filled(value) for name, value in workload["env"].items() if filled(value) != value})
    command = [filled(word) for word in command]
    if workload["origin"]:  # A job's command is started once a pod.
        return [(command, {})]
    # A Python script is one rank. Anything else, such as torchrun or a shell script, starts the ranks itself.
    is_rank = Path(command[0]).name.startswith("python") and not any(map(_LAUNCHERS.fullmatch, command[1:4]))
    return group.one_for_each(command) if is_rank else [(command, {})]


def report_results(settings: Settings, folders: list[Path]) -> None:
    """The example scripts of transformers leave their figures in all_results.json."""
    began = Path(settings.folder, "settings.json")
    for file in (folder / "all_results.json" for folder in (Path(settings.output), *folders)):
        with suppress(OSError, ValueError, AttributeError):
            if file.stat().st_mtime >= began.stat().st_mtime:
                results = json.loads(file.read_bytes()).items()
                emit(protocol.Metrics({key: value for key, value in results if isinstance(value, (int, float))}))
                return


def _write_dataset(settings: Settings) -> str:
    from fmsperf.workload import cache
    from fmsperf.workload.data import Dataset

    spec, folder = settings.workload["dataset"], Path(settings.folder)
    dataset = Dataset({**spec, "source": cache.dataset(spec["source"], folder)})
    dataset.write(folder / "train.jsonl", convert=spec["source"] == "alpaca")
    phases.end("dataset")
    return str(folder / "train.jsonl")
