"""Device seconds to a verdict, side by side with another installation of fms-perf.

    python -m benchmarks.against_release OTHER/.venv/bin/python [--repeats 10] [--busy]

The built-in trainer runs with default settings, apart from the profile. `--busy` adds bursts of load on every core.
"""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.planted import DEFAULT_ENVIRONMENT

CANDIDATES = {"unchanged": "", "10% slower": "steps:0.115", "much slower": "steps:0.78"}


def disturb(seed):
    luck = random.Random(seed)
    while True:
        time.sleep(luck.expovariate(1))
        end = time.monotonic() + luck.expovariate(1)
        while time.monotonic() < end:
            pass


def compare(program, plant):
    variants = [
        {"name": name, "packages": [DEFAULT_ENVIRONMENT], "env": {"PLANT": own}}
        for name, own in (("baseline", ""), ("candidate", plant))
    ]
    env = {"PYTHONPATH": str(Path(__file__).with_name("plants"))}
    spec = {"variants": variants, "workload": {"env": env}, "decision": {"profile": "never"}}
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "-m", "fms_perf", "run", "-f", "-", "-o", "json"]
        done = subprocess.run(command, input=json.dumps({"spec": spec}), capture_output=True, text=True, cwd=folder)
    return json.loads(done.stdout) if done.returncode in (0, 1, 4) else sys.exit(done.stdout + done.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--busy", action="store_true")
    options = parser.parse_args()
    for seed in range(os.cpu_count() * options.busy):
        multiprocessing.Process(target=disturb, args=(seed,), daemon=True).start()
    programs, seconds, pairs = {"this": sys.executable, "other": options.other}, Counter(), Counter()
    for repeat in range(options.repeats):
        for candidate, plant in CANDIDATES.items():
            for name in list(programs)[:: -1 if repeat % 2 else 1]:
                result = compare(programs[name], plant)
                [comparison] = result["comparisons"]
                seconds[name] += result["device_seconds"]
                pairs[name] += comparison["pairs"]
                change = comparison["metrics"]["step_time"]["change"]
                cost = f"{comparison['pairs']} pairs, {result['device_seconds']:.1f} s"
                print(f"{candidate}, {name}: {result['verdict']} ({change:+.1%}), {cost}", flush=True)
        ten_pairs = 10 * seconds["other"] / pairs["other"] * len(CANDIDATES) * (repeat + 1)
        ratios = seconds["this"] / seconds["other"], seconds["this"] / ten_pairs
        print(f"So far {ratios[0]:.2f} of the other's device time, and {ratios[1]:.2f} of ten of its pairs", flush=True)


if __name__ == "__main__":
    main()
