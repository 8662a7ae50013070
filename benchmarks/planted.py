"""Comparisons of `planted_trainer.py` with itself, through the command line."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import fms_perf
from fms_perf.backends import environments
from fms_perf.spec.variant import Variant

TRAINER = Path(__file__).with_name("planted_trainer.py")
DEFAULT_ENVIRONMENT = "transformers==4.40.2"
LONG_RUN = 400


def run(environment, plants, *flags, program=sys.executable):
    """The result and the trials, for variants with these plants. `environment` is a package pin or a path."""
    spec = {
        "variants": [{"name": f"v{n}", "env": {"PLANT": p}, **_where(environment)} for n, p in enumerate(plants)],
        "workload": {"command": ["python", str(TRAINER), "{output_dir}", "{seed}"], "env": _workers(plants)},
        "decision": {"profile": "never"},
    }
    with tempfile.TemporaryDirectory() as results:
        command = [program, "-m", "fms_perf", "run", "-f", "-", "-o", "json", "--results", results, *flags]
        done = subprocess.run(command, input=json.dumps({"spec": spec}), capture_output=True, text=True)
        if done.returncode not in (0, 1, 4):
            sys.exit(done.stdout + done.stderr)
        return json.loads(done.stdout), fms_perf.load(results)


def true_change(environment, plant, seed):
    """What the plant adds in a pair of long runs without fms-perf."""
    made = environments.for_variant(Variant(name="plain", **_where(environment)))
    env = os.environ | _workers([plant]) | {"PYTHONPATH": str(made.overlay or ""), "STEPS": str(LONG_RUN)}

    def measure(own):
        with tempfile.TemporaryDirectory() as output:
            command = [made.python, TRAINER, output, str(seed)]
            done = subprocess.run(command, env=env | {"PLANT": own}, capture_output=True, text=True, check=True)
        figures = json.loads(done.stdout.partition("truth ")[2].splitlines()[0])
        return figures["memory" if plant.startswith("memory") else "step_time"]

    took = {own: measure(own) for own in ["", plant][:: -1 if seed % 2 else 1]}
    return took[plant] / took[""] - 1


def _where(environment):
    return {"packages": [environment]} if "==" in environment else {"python": environment}


def _workers(plants):
    return {"WORKERS": os.environ.get("WORKERS", "2") if any(plant.startswith("worker") for plant in plants) else "0"}


def describe(result):
    [comparison] = result["comparisons"]
    metrics = ", ".join(f"{name} {m['change']:+.1%} {m['verdict']}" for name, m in comparison["metrics"].items())
    findings = sorted({finding["kind"] for finding in comparison["findings"]})
    return f"{result['verdict']}, {comparison['pairs']} pairs, {result['device_seconds']:.0f} s: {metrics} {findings}"
