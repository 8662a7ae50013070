"""This trial's GPUs, through NVML. DCGM samples every 30 s, which is longer than many trials."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from ctypes import byref, c_uint, c_ulonglong, c_void_p
from typing import Any

from fmsperf import protocol
from fmsperf.channel import Failure, emit

INTERVAL_SECONDS = 1.0
# Quantity: the function, its selector arguments, the C type of its answer, the field wanted, the factor to base units.
QUANTITIES: dict[str, tuple[str, tuple[int, ...], Any, int, float]] = {
    "utilisation": ("nvmlDeviceGetUtilizationRates", (), c_uint * 2, 0, 0.01),
    "memory": ("nvmlDeviceGetMemoryInfo", (), c_ulonglong * 3, 2, 1),
    "power": ("nvmlDeviceGetPowerUsage", (), c_uint * 1, 0, 1e-3),
    "energy": ("nvmlDeviceGetTotalEnergyConsumption", (), c_ulonglong * 1, 0, 1e-3),
    "temperature": ("nvmlDeviceGetTemperature", (0,), c_uint * 1, 0, 1),
    "clock": ("nvmlDeviceGetClockInfo", (1,), c_uint * 1, 0, 1e6),
    "throttle": ("nvmlDeviceGetCurrentClocksThrottleReasons", (), c_ulonglong * 1, 0, 1),
}
# MIG instances share their GPU's heat and clock, and NVML tells those only of the GPU. Its power is not theirs alone.
OF_THE_WHOLE_GPU = ("temperature", "clock", "throttle")
_LIST_PROCESSES, _MOST_PROCESSES = "nvmlDeviceGetComputeRunningProcesses_v3", 256


class _Process(ctypes.Structure):
    _fields_ = (("pid", c_uint), ("memory", ctypes.c_longlong), ("instances", c_uint * 2))


class Nvml:
    """Every answer is None where there is no driver, or the device cannot give it."""

    def __init__(self) -> None:
        try:
            self._library: Any = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            self._library = None
        if not self.call("nvmlInit_v2"):
            self._library = None

    def call(self, name: str, *arguments: Any) -> bool:
        function = getattr(self._library, name, None)
        return function is not None and function(*arguments) == 0

    def number(self, name: str, *arguments: Any, shape: Any = c_uint * 1, field: int = 0) -> int | None:
        answer = shape()
        return int(answer[field]) if self.call(name, *arguments, byref(answer)) else None

    def text(self, name: str, *arguments: Any) -> str | None:
        answer = ctypes.create_string_buffer(96)
        return answer.value.decode() if self.call(name, *arguments, answer, c_uint(len(answer))) else None

    def handles(self, count: str, fetch: str, *parent: Any) -> list[c_void_p]:
        handles = [c_void_p() for _ in range(self.number(count, *parent) or 0)]
        return [handle for index, handle in enumerate(handles) if self.call(fetch, *parent, index, byref(handle))]


class Gpu:
    def __init__(self, nvml: Nvml, index: int, handle: c_void_p, parent: Gpu | None = None) -> None:
        self.nvml, self.handle = nvml, handle
        self.whole: Gpu = parent or self
        self.uuid = nvml.text("nvmlDeviceGetUUID", handle) or str(index)
        self.selector = self.uuid if parent else str(index)
        """Its name in CUDA_VISIBLE_DEVICES."""
        self.label = f"{parent.uuid}/{nvml.number('nvmlDeviceGetGpuInstanceId', handle)}" if parent else self.uuid

    def is_named(self, name: str) -> bool:
        """By its index, or the start of its UUID."""
        return name == self.selector or (not name.isdigit() and self.uuid.startswith(name))

    def read(self) -> dict[str, float]:
        values = {}
        for quantity, (function, selectors, shape, field, factor) in QUANTITIES.items():
            handle = self.whole.handle if quantity in OF_THE_WHOLE_GPU else self.handle
            value = self.nvml.number(function, handle, *selectors, shape=shape, field=field)
            if value is not None:
                values[quantity] = round(value * factor, 3)
        return values

    def describe(self) -> dict[str, Any]:
        return {
            "driver": self.nvml.text("nvmlSystemGetDriverVersion"),
            "gpu": self.nvml.text("nvmlDeviceGetName", self.handle),
            "gpu_memory": self.nvml.number("nvmlDeviceGetMemoryInfo", self.handle, shape=c_ulonglong * 3),
        }


def claim(count: int) -> list[Gpu]:
    """Leaves only the first `count` visible GPUs visible, and returns them. Empty on a machine without any."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not count or chosen == "":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return []
    gpus = _discover(Nvml())
    if chosen is not None:
        names = [name.strip() for name in chosen.split(",") if name.strip()]
        # The name of a GPU that is split stands for its first instance.
        named = ([gpu for gpu in gpus if gpu.is_named(name) or gpu.whole.is_named(name)] for name in names)
        gpus = [matches[0] for matches in named if matches]
    if 0 < len(gpus) < count:
        raise Failure(f"The trial needs {count} GPUs on this node, and sees {len(gpus)}. Lower `gpus`.")
    if gpus:
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # The order of NVML and nvidia-smi.
    if len(gpus) > count:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.selector for gpu in gpus[:count])
    return gpus[:count]


def present() -> bool:
    """Whether training can use a GPU, also where the container was given no NVML."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") != "" and any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))


def held_by_this_process(uuid: str) -> int | None:
    """Its memory on the GPU with this UUID. None if it cannot be told from other processes'."""
    nvml, count, listed = Nvml(), c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
    for gpu in _discover(nvml):
        if uuid and uuid in gpu.uuid and nvml.call(_LIST_PROCESSES, gpu.handle, byref(count), listed):
            # In a container, a driver may give the host's process ids.
            ours = [each for each in listed[: count.value] if each.pid == os.getpid() or count.value == 1]
            return int(ours[0].memory) if ours and ours[0].memory > 0 else None
    return None


def _discover(nvml: Nvml) -> list[Gpu]:
    gpus = []
    for index, handle in enumerate(nvml.handles("nvmlDeviceGetCount_v2", "nvmlDeviceGetHandleByIndex_v2")):
        whole = Gpu(nvml, index, handle)
        slices = nvml.handles("nvmlDeviceGetMaxMigDeviceCount", "nvmlDeviceGetMigDeviceHandleByIndex", handle)
        # In MIG mode a GPU runs nothing itself, even if it has no instance that we may use.
        mode = c_uint()
        nvml.number("nvmlDeviceGetMigMode", handle, byref(mode))  # Its last answer is the mode after the next reset.
        gpus += [Gpu(nvml, index, part, whole) for part in slices] if mode.value else [whole]
    return gpus


class Sampler:
    def __init__(self, gpus: list[Gpu]) -> None:
        self.gpus = gpus
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        if self.gpus:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join(INTERVAL_SECONDS)

    def sample(self) -> None:
        for gpu in self.gpus:
            emit(protocol.Gpu(gpu=gpu.label, time=time.time(), values=gpu.read()))

    def _run(self) -> None:
        while not self._stopped.wait(INTERVAL_SECONDS):
            self.sample()
