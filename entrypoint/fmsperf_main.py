"""Runs one node of one trial: `fmsperf_main.py SETTINGS.json`. With `--fetch` first, only fills the cache."""

from __future__ import annotations

import ctypes
import errno
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import fmsperf_cache as cache
import fmsperf_command
import fmsperf_environment as environment
import fmsperf_gpu
import fmsperf_libraries
import fmsperf_pod
import fmsperf_workload
from fmsperf_output import Output
from fmsperf_processes import Group
from fmsperf_records import Failure, emit, phases, read_settings
from fmsperf_supervisor import Supervisor

# Not resolved: a ConfigMap's files are links into a folder that is replaced when it changes.
HERE = Path(__file__).absolute().parent
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Stopped(BaseException):
    """We were told to stop."""


def train(settings: dict[str, Any], folder: Path, output: Output) -> int:
    workload = settings["workload"]
    gpus = fmsperf_gpu.claim(workload["gpus"])
    emit("environment", environment={**environment.machine(), **(gpus[0].describe() if gpus else {})})
    overlays = [str(_lay_over(settings["packages"], folder))] if settings["packages"] else []
    _prepend("PATH", [f"{overlay}/bin" for overlay in overlays] + [str(Path(sys.executable).parent), *_user_programs()])
    _prepend("PYTHONPATH", [str(HERE), *overlays])
    if overlays:
        os.environ[fmsperf_libraries.OVERLAY] = overlays[0]
    for variable, entries in fmsperf_libraries.search_paths(folder).items():
        _prepend(variable, entries)
    packages = environment.packages(overlays + os.environ["PYTHONPATH"].split(os.pathsep) + sys.path)
    emit("packages", packages=packages)
    group = Group(workload, on_gpus=bool(gpus) or fmsperf_gpu.present())
    group.export()
    settings.update(
        on_gpus=group.on_gpus,
        compute_capability=_compute_capability(gpus[0]) if gpus else None,
        has_flash_attention="flash-attn" in packages,
    )
    processes = fmsperf_workload.prepare(settings, folder, group, output)
    # The processes inherit `env`, so its tokens need not be on a disk.
    (folder / "settings.json").write_text(json.dumps({**settings, "workload": {**workload, "env": {}}}))
    os.environ.update(FMS_PERF_SETTINGS=str(folder / "settings.json"), PYTHONUNBUFFERED="1")
    if settings.get("compared"):
        os.environ["FMS_PERF_COMPARED"] = "1"
    phases.end("dataset")
    emit("prepared", node=group.node, phases=phases.seconds)

    sampler = fmsperf_gpu.Sampler(gpus)
    supervisor = Supervisor(settings, sampler)
    try:
        for command, variables in processes:
            try:
                supervisor.start(command, {**os.environ, **variables, "FMS_PERF_STARTED": str(time.time())})
            except OSError as error:
                raise Failure(f"Cannot start the command {command[0]}: {error.strerror}.") from None
        sampler.start()
        code = supervisor.follow()
    except Stopped:
        if settings["gate"] is None or not supervisor.done:
            raise
        code = 0
    finally:
        supervisor.stop()
        sampler.stop()
    fmsperf_command.report_results(settings["output"])
    return code


def fetch(settings: dict[str, Any], folder: Path) -> int:
    if not os.environ.get("FMS_PERF_CACHE"):
        raise Failure("--fetch needs FMS_PERF_CACHE, the folder to fill.")
    cache.dataset(settings["workload"]["dataset"]["source"], folder)
    cache.fetch_model(settings["workload"])
    return 0


def _lay_over(requirements: list[str], folder: Path) -> Path:
    import fmsperf_overlay

    overlay = fmsperf_overlay.install(requirements, folder)
    phases.end("overlay")
    return overlay


def _user_programs() -> list[str]:
    """Where `pip install --user` put torchrun and accelerate, for an image that was built with another HOME."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    prefixes = (re.fullmatch(r"(.+)/lib(64)?/python[\d.]+/site-packages/?", entry) for entry in entries)
    return [f"{prefix[1]}/bin" for prefix in prefixes if prefix]


def _prepend(variable: str, entries: list[str]) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*entries, os.environ.get(variable)]))


def _compute_capability(gpu: fmsperf_gpu.Gpu) -> int | None:
    """Its major number. None for a slice under MIG, which only recent GPUs have."""
    major = ctypes.c_int()
    minor = gpu.nvml.number("nvmlDeviceGetCudaComputeCapability", gpu.handle, ctypes.byref(major))
    return None if minor is None else major.value


def _tidy(folder: Path, output: Output) -> None:
    """Removes what the trial wrote outside its scratch folder. A rehearsed save lists its folder before making it."""
    with suppress(OSError):
        for path in (folder / "to-remove").read_text().splitlines():
            if Path(path).name.startswith("fms-perf-"):
                shutil.rmtree(path, ignore_errors=True)
    output.leave()


def _stop(number: int, frame: object) -> None:
    _ignore_stop_signals()
    raise Stopped(number)


def _ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _watch_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _attempt(arguments: list[str], folder: Path, output: Output) -> int:
    try:
        settings = read_settings(arguments[-1])
        if "sides" in settings:
            import fmsperf_sides

            return fmsperf_sides.run(settings, folder)
        env = settings["workload"]["env"]
        # The image's libraries, or an overlay, are on the PYTHONPATH that we were given.
        _prepend("PYTHONPATH", [env.pop("PYTHONPATH", "")])
        os.environ.update(env)
        return fetch(settings, folder) if arguments[0] == "--fetch" else train(settings, folder, output)
    except Failure as failure:
        failure.report()
    except OSError as error:
        unwritable = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
        Failure(f"Cannot prepare the trial: {error}.", "storage" if unwritable else "error").report()
    except Exception:
        sys.excepthook(*sys.exc_info())
    return 1


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 + ("--fetch" in arguments[:1]):
        print(__doc__, file=sys.stderr)
        return 2
    emit("start", time=time.time())
    work = os.environ.get("FMS_PERF_WORK")
    if work:
        Path(work).mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="trial-", dir=work)).absolute()
    code, output, parent = None, Output(), os.environ.get("FMS_PERF_PARENT")
    try:
        for number in STOP_SIGNALS:
            signal.signal(number, _stop)
        if parent:
            threading.Thread(target=_watch_parent, args=(int(parent),), daemon=True).start()
        with fmsperf_pod.watching_heartbeat():
            code = _attempt(arguments, folder, output)
        held = code and os.environ.get("FMS_PERF_HOLD") == "1"
        if held:
            print(f"Held for debugging. The trial's files are in {folder}.", file=sys.stderr, flush=True)
        else:
            _ignore_stop_signals()
            _tidy(folder, output)  # Before the record on which the pod is deleted.
        emit("exit", code=code)
        while held:
            time.sleep(1)
    except Stopped as stopped:
        _tidy(folder, output)
        if code is None:
            code = 128 + stopped.args[0]
            emit("exit", code=code)
    shutil.rmtree(folder, ignore_errors=True)
    if work and parent and os.getppid() != int(parent):  # Nobody else is left to remove it.
        with suppress(OSError):
            Path(work, "gate").unlink(missing_ok=True)
            Path(work).rmdir()
    return code


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
