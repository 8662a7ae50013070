"""Any command as the trainer."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fmsperf import protocol
from fmsperf.channel import emit
from fmsperf.phases import phases
from fmsperf.protocol import Settings, Workload
from fmsperf.workload.arguments import as_flags
from fmsperf.workload.processes import Group, Process

_LAUNCHERS = re.compile(r"torch\.distributed\.\w+|accelerate\.commands\.\w+|deepspeed\.launcher\.\w+|.*launch\.py")


def processes(settings: Settings, group: Group) -> list[Process]:
    workload = settings.workload
    command = _with_fresh_output([*workload["command"], *as_flags(workload["args"])], settings.output)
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


def report_results(output: str) -> None:
    """The example scripts of transformers leave their figures in all_results.json."""
    with suppress(OSError, ValueError, AttributeError):
        results = json.loads(Path(output, "all_results.json").read_bytes())
        emit(
            protocol.Metrics(metrics={key: value for key, value in results.items() if isinstance(value, (int, float))})
        )


def named_output(workload: Workload) -> str | None:
    """The folder that the command was given to write to."""
    outputs = _outputs([*workload["command"], *as_flags(workload["args"])])
    return next((folder for _, _, folder in outputs), None)


def _with_fresh_output(command: list[str], fresh: str) -> list[str]:
    """An output folder that is used twice holds stale results, and checkpoints to resume from."""
    for index, flag, _ in list(_outputs(command)):
        command[index] = flag + fresh
    return command


def _outputs(command: list[str]) -> Iterator[tuple[int, str, str]]:
    """For each word that names an output folder: its place, any flag that it begins with, and the folder."""
    for index, word in enumerate(command):
        if "{output_dir}" in word:
            continue
        if index and re.fullmatch("--output[_-]dir", command[index - 1]):
            yield index, "", word
        elif flag := re.match("--output[_-]dir=", word):
            yield index, flag[0], word[flag.end() :]


def _write_dataset(settings: Settings) -> str:
    from fmsperf.workload import cache
    from fmsperf.workload.data import Dataset

    spec, folder = settings.workload["dataset"], Path(settings.folder)
    dataset = Dataset({**spec, "source": cache.dataset(spec["source"], folder)})
    dataset.write(folder / "train.jsonl", convert=spec["source"] == "alpaca")
    phases.end("dataset")
    return str(folder / "train.jsonl")
