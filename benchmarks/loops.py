"""Verdicts on programs that use no Trainer: identical sides, a 10% slowdown and 20% more memory.

python -m benchmarks.loops [--programs torch accelerate lightning torchtune] [--plants identical steps:0.1 memory:0.2]

The programs know nothing of fms-perf or of the plants. It exits with 1 unless every verdict is right and every trial
stopped early. instructlab/training is missing because it needs CUDA.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from fms_perf import store
from fms_perf.backends import environments
from fms_perf.spec.variant import Variant

HERE = Path(__file__).with_name("loop_programs").absolute()
RECIPE = ["tune", "run", "full_finetune_single_device", "--config", f"{HERE}/torchtune.yaml"]
PROGRAMS = {
    "torch": (["transformers==4.38.2"], ["python", f"{HERE}/with_torch.py"]),
    "accelerate": (["transformers==5.17.0"], ["python", f"{HERE}/with_accelerate.py"]),
    "lightning": (["lightning==2.6.6"], ["python", f"{HERE}/with_lightning.py", "{output_dir}"]),
    "torchtune": (["torchtune==0.6.1", "torchao==0.9.0"], [*RECIPE, "output_dir={output_dir}"]),
}
FULL_RUN = 10_000
"""The steps of each program."""
METRICS = {"steps": "step_time", "memory": "host_memory"}


def write_torchtune_inputs(packages, folder):
    environment = environments.for_variant(Variant(name="torchtune", packages=tuple(packages)))
    command = [environment.python, HERE / "torchtune_inputs.py", folder]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(environment.overlay)}, check=True, capture_output=True)


def compare(program, plants, pace, folder):
    """The result and the trials of one run, in which all the plants share their baseline."""
    packages, command = PROGRAMS[program]
    if program == "torchtune":
        write_torchtune_inputs(packages, folder)
        command = [*command, f"inputs={folder}"]
    variants = [
        {"name": plant.partition(":")[0], "env": {"PLANT": plant, "PACE": str(pace)}, "packages": packages}
        for plant in ("baseline", *plants)
    ]
    env = {"PYTHONPATH": f"{HERE}/plant", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HOME": f"{folder}/hub"}
    spec = {"variants": variants, "workload": {"command": command, "env": env}, "decision": {"profile": "never"}}
    run = [sys.executable, "-m", "fms_perf", "run", "-f", "-", "-o", "json", "--results", f"{folder}/results"]
    done = subprocess.run(run, input=json.dumps({"spec": spec}), capture_output=True, text=True)
    if done.returncode not in (0, 1, 4):
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout), store.runs(Path(folder, "results"))[0].trials()


def is_right(plant, comparison):
    if metric := METRICS.get(plant.partition(":")[0]):
        return comparison["verdict"] == comparison["metrics"][metric]["verdict"] == "regression"
    return comparison["verdict"] == "unchanged"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--plants", nargs="+", default=["identical", "steps:0.1", "memory:0.2"])
    parser.add_argument("--pace", type=float, default=0, help="least seconds a step, which steadies a busy machine")
    options = parser.parse_args()
    checks = []
    for program in options.programs:
        with tempfile.TemporaryDirectory() as folder:
            result, trials = compare(program, options.plants, options.pace, folder)
        longest = max(trial.steps for trial in trials)
        checks.append(0 < longest < FULL_RUN)
        print(f"{program}: {len(trials)} trials of at most {longest} steps, {result['device_seconds']:.0f} s")
        for plant, comparison in zip(options.plants, result["comparisons"], strict=True):
            checks.append(is_right(plant, comparison))
            changes = ", ".join(f"{name} {metric['change']:+.1%}" for name, metric in comparison["metrics"].items())
            print(f"  {plant}: {comparison['verdict']} after {comparison['pairs']} pairs ({changes})", flush=True)
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
