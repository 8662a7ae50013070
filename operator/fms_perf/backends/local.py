"""Trials as processes on this machine, through the very entrypoint that pods run."""

import contextlib
import functools
import hashlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path
from typing import Any

from fms_perf.backends import environments, local_code, scratch
from fms_perf.backends.base import State
from fms_perf.backends.environments import Environment
from fms_perf.errors import RunError, UsageError
from fms_perf.plan.launch import Launch, Round
from fms_perf.spec import named_files
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import Placement

_MAIN = str(files("fms_perf") / "entrypoint" / "fmsperf_main.py")
_SECONDS_TO_STOP = 5
_COMPILED_CODE = ("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
"""Two releases that share one of these folders rebuild its contents in turn."""
_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_NOT_INHERITED = "DATASET_REPLICATION", "HIP_VISIBLE_DEVICES"  # ROCm reads CUDA_VISIBLE_DEVICES too


@functools.cache
def visible_gpus() -> list[str]:
    """This machine's GPUs, as CUDA_VISIBLE_DEVICES names them."""
    if (visible := os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))) is not None:
        return [gpu for gpu in visible.split(",") if gpu.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        amd = [node for node in _AMD_NODES.glob("*/gpu_id") if node.read_text().strip() != "0"]  # 0 is a CPU
        return list(map(str, range(len(amd))))
    done = subprocess.run(["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"], capture_output=True, text=True)
    return [] if done.returncode else done.stdout.split()


class LocalJob:
    def __init__(self, launch: Launch, log_path: Path, gpus: list[str], caches: Path) -> None:
        self.logs = [log_path]
        self._gpus = gpus
        environment = _environment(launch.spec, launch.variant)
        self._scratch = scratch.Scratch()
        self._work = self._scratch.path
        variables = {
            **{name: value for name, value in os.environ.items() if name not in _NOT_INHERITED},
            **_variables_of(environment, launch.variant, caches),
            "CUDA_VISIBLE_DEVICES": ",".join(gpus),
            "NODE_NAME": socket.gethostname(),
            "FMS_PERF_WORK": str(self._work),
            "FMS_PERF_GATE": str(self._work / "gate"),
            "FMS_PERF_PARENT": str(os.getpid()),
        }
        written: dict[str, Any] = launch.settings() | {"packages": []}  # they are in the overlay
        for own, side in zip(written.get("sides", ()), launch.sides, strict=True):
            its = _environment(launch.spec, side.variant)
            own |= {"packages": [], "python": str(its.python), "variables": _variables_of(its, side.variant, caches)}
        self._started, self._finished = time.time(), 0.0
        # The settings hold `env`. In a file without a name, they are gone with the processes, however those end.
        with log_path.open("wb") as output, tempfile.TemporaryFile("w") as settings:
            json.dump(written, settings)
            settings.seek(0)
            self._process = subprocess.Popen(
                [environment.python, _MAIN, f"/dev/fd/{settings.fileno()}"],
                pass_fds=(settings.fileno(), self._scratch.lock),
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C is ours to handle: the trial must not be stored as a failure
            )

    def state(self) -> State:
        code = self._process.poll()
        if code is None:
            return State("running")
        self._finished = self._finished or time.time()
        return State("ended", exit_code=code)

    def placement(self) -> Placement:
        return Placement(
            nodes=[socket.gethostname()],
            gpus=len(self._gpus),
            created=self._started,
            scheduled=self._started,
            started=self._started,
            finished=self._finished or time.time(),
        )

    def release(self, at: float) -> None:
        (self._work / "gate.new").write_text(str(at))
        (self._work / "gate.new").replace(self._work / "gate")

    def remove(self) -> None:
        if self._process.poll() is None:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_STOP)
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._scratch.remove()


class LocalBackend:
    """Without a GPU, each one that a trial asks for is a process on the CPU."""

    def __init__(self) -> None:
        self._caches = Path(tempfile.gettempdir(), f"fms-perf-compiled-{secrets.token_hex(8)}")
        """Of compiled code. They last for one run, so that all sides find them cold once and warm afterwards."""

    def prepare(self, spec: Spec) -> None:
        if spec.decision.parallel > 1:
            raise UsageError("decision.parallel needs a node for each pair, and this machine is one.")
        scratch.remove_abandoned()

    def resolve(self, spec: Spec, variant: Variant) -> Variant:
        _environment(spec, variant)
        return variant

    def check_fit(self, launches: Round) -> None:
        wanted, present = sum(launch.workload.gpus for launch in launches), len(visible_gpus())
        if 0 < present < wanted:
            raise RunError(f"{wanted} GPUs are needed at once, and this machine has {present}.")

    def start(self, name: str, launch: Launch, folder: Path) -> LocalJob:
        count = launch.workload.gpus
        first = launch.slot.job * count
        return LocalJob(launch, folder / f"{name}.0.log", visible_gpus()[first : first + count], self._caches)

    def remove(self, name: str) -> None:
        """A trial ends by itself once the process that started it is gone."""

    def left_behind(self) -> str | None:
        return None  # a trial's processes end with this one

    def close(self) -> None:
        shutil.rmtree(self._caches, ignore_errors=True)


def setting(spec: Spec) -> list[str]:
    """What a Benchmark names on this machine, as it is now: its packages, its code and its input files."""
    variants = spec.certain_variants
    used = {_environment(spec, variant) for variant in variants}
    files = [word for word in named_files.candidates(spec) if os.path.isfile(word)]  # noqa: PTH113
    folders = [str(Path(file).resolve().parent) for file in files if file.endswith((".py", ".sh"))]
    folders += ["."] * bool(spec.workload.command)  # for `python -m` and the like
    for env in os.environ, spec.workload.env, *(variant.env for variant in variants):
        folders += filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    for python in {each.python for each in used if not each.python.is_relative_to(environments.cache_folder())}:
        folders += local_code.import_places(python)
    if spec.workload.model and os.path.isdir(spec.workload.model):  # noqa: PTH112
        files += map(str, Path(spec.workload.model).iterdir())
    return [*sorted(each.contents() for each in used), local_code.mark(folders, files)]


def _variables_of(environment: Environment, variant: Variant, caches: Path) -> dict[str, str]:
    """All that depend on the variant, so that one side of a pair inherits none of the other's."""
    programs = [f"{environment.overlay}/bin"] if environment.overlay else []
    is_ours = environment.overlay and not variant.python  # compiling costs seconds a trial, so our cache keeps it
    software = hashlib.sha256(f"{environment} {variant.env.get('PYTHONPATH')}".encode()).hexdigest()[:12]
    return {
        **{name: str(caches / software / name.lower()) for name in _COMPILED_CODE},
        "PATH": os.pathsep.join([*programs, str(environment.python.parent), *os.get_exec_path()]),
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, [environment.overlay, os.environ.get("PYTHONPATH")]))),
        "FMS_PERF_OVERLAY": str(environment.overlay or ""),
        "PYTHONDONTWRITEBYTECODE": "" if is_ours else os.environ.get("PYTHONDONTWRITEBYTECODE", ""),
    }


def _environment(spec: Spec, variant: Variant) -> Environment:
    if spec.trainer == "command" and not (variant.python or variant.packages):
        return Environment(Path(sys.executable))
    # A bisection changes one package at a time, so its companions stay as they are at the good end.
    return environments.for_variant(variant, spec.certain_variants, like=spec.variants[0] if spec.bisect else None)
