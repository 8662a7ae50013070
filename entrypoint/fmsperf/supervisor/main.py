"""Runs one node of one trial, or only fills the cache."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import signal
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from fmsperf import protocol
from fmsperf.channel import ROOT, Failure, emit
from fmsperf.confinement.trial import Confinement
from fmsperf.phases import phases
from fmsperf.protocol import Settings, Variable
from fmsperf.supervisor import heartbeat, leftovers
from fmsperf.supervisor.node import Supervisor
from fmsperf.system import environment, gpu, libraries
from fmsperf.workload import cache, preparing
from fmsperf.workload.command import report_results
from fmsperf.workload.output import Output
from fmsperf.workload.processes import Group

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Stopped(BaseException):
    """We were told to stop."""


def train(settings: Settings, folder: Path, tidying: ExitStack) -> int:
    workload = settings.workload
    confinement = tidying.enter_context(Confinement())
    gpus = gpu.claim(workload["gpus"])
    emit(protocol.Environment(environment={**environment.machine(), **(gpus[0].describe() if gpus else {})}))
    overlays = [str(_lay_over(settings.packages, folder))] if settings.packages else []
    _prepend("PATH", [f"{overlay}/bin" for overlay in overlays] + [str(Path(sys.executable).parent), *_user_programs()])
    _prepend("PYTHONPATH", [str(ROOT), *overlays])
    if overlays:
        os.environ[Variable.OVERLAY] = overlays[0]
    for variable, entries in libraries.search_paths(folder).items():
        _prepend(variable, entries)
    packages = environment.packages(overlays + os.environ["PYTHONPATH"].split(os.pathsep) + sys.path)
    emit(protocol.Packages(packages=packages))
    group = Group(workload, on_gpus=bool(gpus) or gpu.present())
    group.export()
    settings = replace(
        settings,
        on_gpus=group.on_gpus,
        compute_capability=_compute_capability(gpus[0]) if gpus else None,
        has_flash_attention="flash-attn" in packages,
    )
    output = Output()
    tidying.callback(output.leave)
    settings, processes = preparing.prepare(settings, folder, group, output)
    confinement.set_up(settings, processes, group)
    # The processes inherit `env`, so its tokens need not be on a disk.
    (folder / "settings.json").write_text(replace(settings, workload={**settings.workload, "env": {}}).to_json())
    os.environ.update({Variable.SETTINGS: str(folder / "settings.json"), "PYTHONUNBUFFERED": "1"})
    phases.end("dataset")
    emit(protocol.Prepared(node=group.node, phases=phases.seconds))

    sampler = gpu.Sampler(gpus)
    supervisor = Supervisor(settings, sampler)
    try:
        for command, variables in processes:
            try:
                env = {**os.environ, **variables, Variable.STARTED: str(time.time())}
                supervisor.start(command, env, confinement.join)
            except OSError as error:
                raise Failure(f"Cannot start the command {command[0]}: {error.strerror}.") from None
        sampler.start()
        code = supervisor.follow()
    except Stopped:
        if settings.gate is None or not supervisor.done:
            raise
        code = 0
    finally:
        supervisor.stop()
        sampler.stop()
    report_results(settings, confinement.named_folders())
    return code


def fetch(settings: Settings, folder: Path) -> int:
    if not os.environ.get(Variable.CACHE):
        raise Failure("--fetch needs FMS_PERF_CACHE, the folder to fill.")
    cache.dataset(settings.workload["dataset"]["source"], folder)
    cache.fetch_model(settings.workload)
    if settings.packages:
        _lay_over(settings.packages, folder)
    return 0


def _lay_over(requirements: list[str], folder: Path) -> Path:
    from fmsperf.workload import overlay

    installed = overlay.install(requirements, folder)
    phases.end("overlay")
    return installed


def _user_programs() -> list[str]:
    """Where `pip install --user` put torchrun and accelerate, for an image that was built with another HOME."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    prefixes = (re.fullmatch(r"(.+)/lib(64)?/python[\d.]+/site-packages/?", entry) for entry in entries)
    return [f"{prefix[1]}/bin" for prefix in prefixes if prefix]


def _prepend(variable: str, entries: list[str]) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*entries, os.environ.get(variable)]))


def _compute_capability(gpu: gpu.Gpu) -> int | None:
    """Its major number. None for a slice under MIG, which only recent GPUs have."""
    major = ctypes.c_int()
    minor = gpu.nvml.number("nvmlDeviceGetCudaComputeCapability", gpu.handle, ctypes.byref(major))
    return None if minor is None else major.value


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


def _attempt(arguments: list[str], folder: Path, tidying: ExitStack) -> int:
    try:
        settings = Settings.from_json(Path(arguments[-1]).read_bytes())
        if settings.sides:
            from fmsperf.supervisor import sides

            return sides.run(settings, folder)
        env = dict(settings.workload["env"])
        # The image's libraries, or an overlay, are on the PYTHONPATH that we were given.
        _prepend("PYTHONPATH", [env.pop("PYTHONPATH", "")])
        os.environ.update(env)
        settings = replace(settings, workload={**settings.workload, "env": env})
        return fetch(settings, folder) if arguments[0] == "--fetch" else train(settings, folder, tidying)
    except Failure as failure:
        failure.report()
    except OSError as error:
        unwritable = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
        Failure(f"Cannot prepare the trial: {error}.", "storage" if unwritable else "error").report()
    except Exception as error:
        emit(protocol.Detached(f"the supervisor raised {error!r}"))
        sys.excepthook(*sys.exc_info())
    return 1


def main(arguments: list[str]) -> int:
    emit(protocol.Start(time.time(), protocol.METHOD))
    work = os.environ.get(Variable.WORK)
    if work:
        Path(work).mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="trial-", dir=work)).absolute()
    code, tidying, parent = None, ExitStack(), os.environ.get(Variable.PARENT)
    held_until = time.monotonic() + float(os.environ.get(Variable.HOLD, 0))
    if parent:  # A pod's processes and scratch folder go with the pod.
        leftovers.remove_after_our_end(folder, int(parent))
    try:
        for number in STOP_SIGNALS:
            signal.signal(number, _stop)
        if parent:
            threading.Thread(target=_watch_parent, args=(int(parent),), daemon=True).start()
        with heartbeat.watching_heartbeat():
            code = _attempt(arguments, folder, tidying)
        held = code and Variable.HOLD in os.environ
        if held:
            print(f"Held for debugging. The trial's files are in {folder}.", file=sys.stderr, flush=True)
        else:
            _ignore_stop_signals()
            tidying.close()  # Before the record on which the pod is deleted.
        emit(protocol.Exit(code=code))
        while held and time.monotonic() < held_until:
            time.sleep(0.25)
        tidying.close()
    except Stopped as stopped:
        tidying.close()
        if code is None:
            code = 128 + stopped.args[0]
            emit(protocol.Exit(code=code))
    leftovers.remove(folder)
    return code
