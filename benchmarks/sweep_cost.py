"""The device time that finding the fastest of 12 variations takes, as a share of repeating each ten times.

Run from the repository's root:
    python -m benchmarks.sweep_cost simulate    seeded, through the real plan; about a minute
    python -m benchmarks.sweep_cost real        `fms-perf sweep` on the stand-in trainer, both ways; about 90 s
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.sweeps import play, sweep_spec

SWEEPS = 200
FIELDS = {
    "precision x accumulation": [
        precision * accumulation for precision in (94, 210, 218, 224) for accumulation in (1, 1.12, 1.2)
    ],
    "steps of 3%": [100 * 1.03**step for step in range(12)],
    "one 5% ahead of eleven": [100] * 11 + [105.01],
    "all equal": [100] * 12,
}


def simulated(speeds, noise, seed):
    """A run's speed has noise of its own, and as much again that its whole round shares."""
    rng = random.Random(seed)
    speeds = rng.sample(speeds, len(speeds))
    shared = [rng.lognormvariate(0, noise) for _ in range(10)]

    def trainer(launch):
        return speeds[int(launch.variant.name)] * shared[launch.slot.pair] * rng.lognormvariate(0, noise)

    result, _ = play(sweep_spec(map(str, range(len(speeds)))), trainer)
    tenfold = sum(100 / (speed * factor) for speed in speeds for factor in shared)
    return result.device_seconds / tenfold, max(speeds) / speeds[int(result.ranking.best)]


def simulate():
    print(f"{SWEEPS} sweeps a row\n{'variations':<26}noise  device time  found the fastest  missed by over 5%")
    for name, speeds in FIELDS.items():
        for noise in 0.015, 0.03:
            costs, gaps = zip(*(simulated(speeds, noise, seed) for seed in range(SWEEPS)), strict=True)
            found, missed = gaps.count(1) / SWEEPS, sum(gap > 1.05 for gap in gaps) / SWEEPS
            print(f"{name:<26}{noise:>5.1%}{statistics.fmean(costs):>13.0%}{found:>19.1%}{missed:>19.1%}", flush=True)


def real():
    trainer = Path(__file__).parents[1] / "tests" / "standin_trainer" / "train.py"
    command = [sys.executable, "-m", "fms_perf", "sweep", "--base-cmd", f"{trainer} --steps 20 --noise 0.015"]
    command += ["--variations", "|".join(f"--step {step}" for step in (0.02, 0.014, 0.012, 0.01))]
    command += ["--stall 0.03|--stall 0.01|", "-o", "json"]
    spent = []
    for label, flags in ("until it is clear", []), ("ten times each", ["--repeat-times", "10"]):
        with tempfile.TemporaryDirectory() as folder:
            result = json.loads(subprocess.run([*command, *flags], cwd=folder, check=True, capture_output=True).stdout)
        runs = sum(len(variation["runs"]) for variation in result["ranking"]["variations"])
        spent.append(result["device_seconds"])
        print(f"{label:<18}{runs:>4} runs{spent[-1]:>7.1f} s of device time; fastest: {result['ranking']['best']}")
    print(f"share: {spent[0] / spent[1]:.0%} (target: at most 50%); the planted fastest is --step 0.01")


if __name__ == "__main__":
    {"simulate": simulate, "real": real}[sys.argv[1] if sys.argv[1:] else "simulate"]()
