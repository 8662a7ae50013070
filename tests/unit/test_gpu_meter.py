"""The probe's choice of a meter, and its reading of several GPUs. torch is made up."""

import sys
from types import SimpleNamespace

import pytest

from tests.entry import ENTRYPOINT

sys.path.append(str(ENTRYPOINT))
from fmsperf.probe import meters
from fmsperf.system import accelerator
from fmsperf.workload import model


class Device(str):
    type = property(str)


def meter_for(monkeypatch, **modules):
    torch = SimpleNamespace(empty=lambda size, device: SimpleNamespace(device=0), **modules)
    monkeypatch.setitem(sys.modules, "torch", torch)
    return meters.meter_for(Device(*modules))


def test_the_fullest_of_a_models_gpus_counts(monkeypatch):
    def statistics(index):
        sizes = {"all": dict.fromkeys(["peak", "current"], [100, 900, 0][index])}
        return {"allocated_bytes": sizes, "reserved_bytes": sizes}

    cuda = SimpleNamespace(Event=None, current_stream=None, synchronize=None, memory_stats_as_nested_dict=statistics)
    cuda.device_count, cuda.memory_reserved = lambda: 3, lambda index: index < 2
    assert meter_for(monkeypatch, cuda=cuda).peaks()["peak_gpu_memory"] == 900


def test_any_other_accelerator_is_waited_for_at_each_step(monkeypatch):
    waits = []
    meter_for(monkeypatch, mps=SimpleNamespace(synchronize=lambda: waits.append(1))).end_step()
    assert waits == [1]


def test_an_accelerator_that_cannot_be_waited_for_is_refused(monkeypatch):
    said = []
    monkeypatch.setattr(accelerator.Failure, "report", lambda failure: said.append(str(failure)))
    monkeypatch.setattr(accelerator.os, "_exit", sys.exit)
    with pytest.raises(SystemExit):
        meter_for(monkeypatch, xla=None)
    assert "`xla` device cannot be timed" in said[0]


def test_the_default_model_shares_no_keys_between_heads():
    heads = model.GPU_LLAMA["num_attention_heads"]
    assert model.GPU_LLAMA.get("num_key_value_heads", heads) == heads
