"""Comparisons of `planted_trainer.py` with itself, through the command line."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import fms_perf

TRAINER = Path(__file__).with_name("planted_trainer.py")
DEFAULT_ENVIRONMENT = "transformers==4.40.2"


def run(environment, plants, *flags, program=sys.executable):
    """The result and the trials, for variants with these plants. `environment` is a package pin or a path."""
    where = {"packages": [environment]} if "==" in environment else {"python": environment}
    workers = "2" if any(plant.startswith("worker") for plant in plants) else "0"
    spec = {
        "variants": [{"name": f"v{n}", "env": {"PLANT": plant}, **where} for n, plant in enumerate(plants)],
        "workload": {"command": ["python", str(TRAINER), "{output_dir}", "{seed}"], "env": {"WORKERS": workers}},
        "decision": {"profile": "never"},
    }
    with tempfile.TemporaryDirectory() as results:
        command = [program, "-m", "fms_perf", "run", "-f", "-", "-o", "json", "--results", results, *flags]
        done = subprocess.run(command, input=json.dumps({"spec": spec}), capture_output=True, text=True)
        if done.returncode not in (0, 1, 4):
            sys.exit(done.stdout + done.stderr)
        return json.loads(done.stdout), fms_perf.load(results)


def describe(result):
    [comparison] = result["comparisons"]
    metrics = ", ".join(f"{name} {m['change']:+.1%} {m['verdict']}" for name, m in comparison["metrics"].items())
    findings = sorted({finding["kind"] for finding in comparison["findings"]})
    return f"{result['verdict']}, {comparison['pairs']} pairs, {result['device_seconds']:.0f} s: {metrics} {findings}"
