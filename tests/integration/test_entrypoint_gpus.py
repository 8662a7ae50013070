"""The sampler and the launcher's config, on a machine whose NVML is a small imitation."""

import json
import shutil
import subprocess
import sys

import pytest

from fms_perf.backends import environments
from fms_perf.spec.variant import Variant
from tests.entry import ENTRYPOINT, Node, script

# Four GPUs, of which none counts energy. The third is split into MIG instances, which answer for their memory only.
# The last is in MIG mode, and has no instance.
NVML = r"""
#include <stdio.h>
#include <stdlib.h>
typedef unsigned long long big;
#define WHOLE if (gpu > 3 && gpu < 9) return 3;
int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "570.1"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { *gpu = index < 3 ? index + 1 : 9; return 0; }
int nvmlDeviceGetMigMode(long gpu, unsigned *now, unsigned *pending) { *now = gpu > 2; *pending = 1; return 0; }
int nvmlDeviceGetMaxMigDeviceCount(long gpu, unsigned *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(long gpu, unsigned at, long *mig) { *mig = 4 + at; return gpu != 3 || at > 1; }
int nvmlDeviceGetGpuInstanceId(long gpu, unsigned *id) { *id = gpu + 5; return 0; }
int nvmlDeviceGetName(long gpu, char *text, unsigned size) { snprintf(text, size, "Model X"); return 0; }
int nvmlDeviceGetUUID(long gpu, char *text, unsigned size) {
  snprintf(text, size, "%s-%ld", gpu > 3 ? "MIG" : "GPU", gpu - 1); return 0; }
int nvmlDeviceGetMemoryInfo(long gpu, big *out) { out[0] = 80ULL << 30; out[1] = 1; out[2] = 6ULL << 30; return 0; }
int nvmlDeviceGetUtilizationRates(long gpu, unsigned *out) { WHOLE out[0] = 10 * gpu; out[1] = 99; return 0; }
int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) { WHOLE *milliwatts = 250500; return 0; }
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned *out) { WHOLE *out = 61; return sensor; }
int nvmlDeviceGetClockInfo(long gpu, int clock, unsigned *megahertz) { WHOLE *megahertz = 1410; return clock != 1; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long gpu, big *mask) { WHOLE *mask = 0x40; return 0; }
int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, big (*out)[3]) {
  char *pids = getenv("PIDS");
  for (*count = 0; pids && *pids; ++*count) {
    out[*count][0] = strtol(pids, &pids, 10); out[*count][1] = 700 + 100 * *count; }
  return 0; }
"""
LAUNCHER = """
import json, os
config = json.load(open(os.environ["SFT_TRAINER_CONFIG_JSON_PATH"]))
rows = [json.loads(line) for line in open(config["training_data_path"])]
json.dump({"config": config, "rows": rows, "env": dict(os.environ)}, open("seen.json", "w"))
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    folder = tmp_path_factory.mktemp("nvml")
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(build, input=NVML, text=True, check=True)
    return {"LD_LIBRARY_PATH": folder, "CUDA_VISIBLE_DEVICES": None}


def test_only_the_trials_gpus_are_sampled_in_base_units(tmp_path, machine):
    measured = Node(tmp_path, {"args": {"step": 0.3}}, env=machine | {"CUDA_VISIBLE_DEVICES": "1,0"}).ok()
    assert {(series.gpu, series.source) for series in measured.gpu} == {("GPU-1", "sampler")}
    assert all(len(series.times) == len(series.values) >= 2 for series in measured.gpu)
    expected = {"utilisation": 0.2, "memory": 6 << 30, "power": 250.5, "temperature": 61, "clock": 1.41e9}
    assert {series.quantity: series.values[0] for series in measured.gpu} == expected | {"throttle": 0x40}
    described = measured.environment
    assert (described.driver, described.gpu, described.gpu_memory) == ("570.1", "Model X", 80 << 30)


@pytest.mark.parametrize(("visible", "instance"), [("MIG-4", "GPU-2/10"), ("2", "GPU-2/9")])
def test_a_mig_instance_has_its_own_memory_and_its_gpus_heat(tmp_path, machine, visible, instance):
    measured = Node(tmp_path, env=machine | {"CUDA_VISIBLE_DEVICES": visible}).ok()
    expected = {(instance, quantity) for quantity in ("memory", "temperature", "clock", "throttle")}
    assert {(series.gpu, series.quantity) for series in measured.gpu} == expected


@pytest.mark.parametrize(("gpus", "visible"), [(0, ""), (1, "0"), (2, "0,1")])
def test_a_trainer_sees_no_more_gpus_than_it_asked_for(tmp_path, machine, gpus, visible):
    node = Node(tmp_path, {"gpus": gpus, "command": ["sh", "-c", 'echo "[$CUDA_VISIBLE_DEVICES]"']}, env=machine)
    node.wait()
    assert f"[{visible}]" in node.text


def test_too_few_gpus_are_refused(tmp_path, machine):
    measured = Node(tmp_path, {"gpus": 5}, env=machine).wait()
    assert (measured.outcome, "needs 5 GPUs on this node, and sees 4" in measured.evidence) == ("invalid-config", True)


def launched(folder, workload, env, **settings):
    env = env | {"FMS_PERF_LAUNCHER": script(folder, LAUNCHER)[1], "SFT_TRAINER_CONFIG_JSON_ENV_VAR": "e30="}
    assert Node(folder, {"trainer": "fms", "model": "org/model", **workload}, env=env, **settings).process.wait() == 0
    return json.loads((folder / "seen.json").read_text())


def test_the_launcher_is_told_of_all_nodes(tmp_path, machine):
    job = {"PET_NODE_RANK": 2, "PET_MASTER_ADDR": "job-master-0", "PET_MASTER_PORT": 23456}
    args = {"accelerate_launch_args": {"use_fsdp": False, "quiet": True}, "learning_rate": "5e-5"}
    seen = launched(tmp_path, {"gpus": 2, "nodes": 3, "args": args}, machine | job)
    assert seen["config"]["accelerate_launch_args"] == {
        "quiet": True,
        "num_processes": 6,
        "num_machines": 3,
        "machine_rank": 2,
        "main_process_ip": "job-master-0",
        "main_process_port": 23456,
    }
    assert (seen["config"]["learning_rate"], "torch_dtype" in seen["config"]) == (5e-5, False)
    assert seen["env"]["SET_NUM_PROCESSES_TO_NUM_GPUS"] == "False"
    assert "SFT_TRAINER_CONFIG_JSON_ENV_VAR" not in seen["env"]


@pytest.mark.parametrize(
    ("args", "steps", "rows", "max_steps"),
    [({}, 5, 112, 325), ({}, None, 5200, 325), ({"packing": True}, 5, 5200, None)],
)
def test_a_short_trial_gets_few_rows_and_the_plan_of_all(tmp_path, args, steps, rows, max_steps):
    seen = launched(tmp_path, {"dataset": {"replication": 0.1}, "args": args}, {}, steps=steps)
    assert (len(seen["rows"]), seen["config"].get("max_steps")) == (rows, max_steps)
    assert len({row["output"] for row in seen["rows"]}) == rows


def test_a_torch_that_cannot_use_the_gpu_fails_at_once(tmp_path, machine):
    python = environments.for_variant(Variant(name="any", packages=["transformers==4.41.2"]))
    text = "import torch\noptimizer = torch.optim.SGD([torch.ones(1)])\nwhile True: optimizer.step()"
    measured = Node(tmp_path, {"command": script(tmp_path, text)}, python=python.python, env=machine).wait()
    assert (measured.outcome, measured.steps) == ("error", 0) and "--gpus 0" in measured.evidence


@pytest.mark.parametrize(("pids", "held"), [("1", 700), ("1 OWN", 800), ("1 2", None)])
def test_a_neighbours_gpu_memory_is_never_taken_for_ours(machine, pids, held):
    text = f"os.environ['PIDS'] = '{pids}'.replace('OWN', str(os.getpid())); print(gpu.held_by_this_process('0'))"
    command = [sys.executable, "-c", f"import os; from fmsperf.system import gpu; {text}"]
    env = {"LD_LIBRARY_PATH": machine["LD_LIBRARY_PATH"], "PYTHONPATH": ENTRYPOINT}
    assert subprocess.run(command, env=env, capture_output=True, text=True).stdout == f"{held}\n"
