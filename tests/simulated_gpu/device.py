"""A simulated GPU, with the functions of `torch.cuda` that the probe uses. Tensors stay on the CPU.

Work is queued and ends later, reading a value waits for it, and backward passes have their own thread. The processes
that name one folder in SIMULATED_GPU share the device's time and its memory.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import torch

FOLDER, CAPACITY = Path(os.environ["SIMULATED_GPU"]), int(os.environ.get("SIMULATED_CAPACITY", 2**36))
CYCLES_A_SECOND = 1.4e9
state = SimpleNamespace(busy_until=0.0, allocated=0, reserved=0, stranded=0)


def _others(kind):
    for file in FOLDER.glob(f"*.{kind}"):
        if file.stem != str(os.getpid()) and Path("/proc", file.stem).exists():
            yield float(file.read_text() or 0)


def launch(seconds):
    state.busy_until = max(state.busy_until, time.time(), *_others("busy")) + seconds
    (FOLDER / f"{os.getpid()}.busy").write_text(str(state.busy_until))


def allocate(size):
    """A negative size frees. What has been freed stays reserved."""
    if (wanted := state.allocated + state.stranded + size) > state.reserved:
        if wanted + sum(_others("reserved")) > CAPACITY:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes. GPU 0 is full.")
        state.reserved = wanted
        (FOLDER / f"{os.getpid()}.reserved").write_text(str(wanted))
    state.allocated += size


class Event:
    def __init__(self, enable_timing=False):
        self.at = 0.0

    def record(self, stream=None):
        self.at = max(state.busy_until, time.time())

    def synchronize(self):
        time.sleep(max(0, self.at - time.time()))

    def elapsed_time(self, end):
        assert end.at <= time.time(), "the event has not happened yet"
        return 1000 * (end.at - self.at)


def synchronize(device=None):
    time.sleep(max(0, state.busy_until - time.time()))


def _sleep(cycles):
    launch(cycles / CYCLES_A_SECOND)


def current_stream(device=None):
    return SimpleNamespace(query=lambda: state.busy_until <= time.time())


def device_count():
    return 1


def get_device_properties(device):
    return SimpleNamespace(name="Simulated GPU", total_memory=CAPACITY)


def memory_reserved(device):
    return state.reserved


def memory_stats_as_nested_dict(device=None):
    return {
        "allocated_bytes": {"all": {"current": state.allocated, "peak": state.reserved - state.stranded}},
        "reserved_bytes": {"all": {"peak": state.reserved}},
        "inactive_split_bytes": {"all": {"current": state.stranded}},
    }


class Layer(torch.autograd.Function):
    """It takes so many seconds of the device in all, and holds so many bytes until its backward pass."""

    @staticmethod
    def forward(context, hidden, seconds, size):
        context.cost = seconds, size
        allocate(size)
        launch(seconds / 3)
        return hidden.clone()

    @staticmethod
    def backward(context, gradient):
        launch(context.cost[0] * 2 / 3)
        allocate(-context.cost[1])
        return gradient, None, None


def install():
    def waiting(read):
        return lambda tensor: synchronize() or read(tensor)

    def on_its_thread(*args, **kwargs):
        if not torch._C._is_multithreading_enabled():
            return run_backward(*args, **kwargs)
        return thread.submit(run_backward, *args, **kwargs).result()

    for name in "item", "__bool__", "__float__":
        setattr(torch.Tensor, name, waiting(getattr(torch.Tensor, name)))
    run_backward, thread = torch.autograd._engine_run_backward, ThreadPoolExecutor(1)
    torch.autograd._engine_run_backward = on_its_thread
    if "FMS_PERF_CHANNEL" in os.environ:
        from fmsperf.system import accelerator

        accelerator.module_of = lambda device: sys.modules[__name__]
