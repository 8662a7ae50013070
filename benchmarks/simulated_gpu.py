"""Default comparisons on the tests' simulated GPU: `python -m benchmarks.simulated_gpu PYTHON [trainer] [plain]`.

Sides take turns only if both fit into the device, so each case runs on a large and on a small one.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

TRAIN = Path(__file__).parents[1].absolute() / "tests/simulated_gpu/train.py"
CASES = {
    "identical": ({}, {}),
    "GPU 10% slower": ({}, {"GPU_SECONDS": "0.066"}),
    "host 10% slower": ({"GPU_SECONDS": "0.01", "FORWARD_SECONDS": "0.06"}, {"FORWARD_SECONDS": "0.0665"}),
}


def compare(python, loop, shared, own, capacity):
    with tempfile.TemporaryDirectory() as device, tempfile.TemporaryDirectory() as results:
        env = shared | {"SIMULATED_GPU": device, "FMS_PERF_ALLOW": device, "SIMULATED_CAPACITY": str(capacity)}
        variants = [{"name": "old", "python": python}, {"name": "new", "python": python, "env": own}]
        spec = {"variants": variants, "workload": {"command": ["python", str(TRAIN), loop], "env": env}}
        command = [sys.executable, "-m", "fms_perf", "run", "-f", "-", "-o", "json", "--results", results]
        done = subprocess.run(command, input=json.dumps({"spec": spec}), capture_output=True, text=True)
        turns = any(json.loads(path.read_text())["took_turns_from"] for path in Path(results).glob("*/*/trials/*.json"))
    return json.loads(done.stdout or sys.exit(done.stderr))["comparisons"][0], turns


if __name__ == "__main__":
    for loop in sys.argv[2:] or ("trainer", "plain"):
        for case, envs in CASES.items():
            for capacity in 2**36, 3 * 2**29:
                comparison, turns = compare(sys.argv[1], loop, *envs, capacity)
                step = comparison["metrics"].get("step_time", {"change": float("nan")})
                way = f"{comparison['pairs']} pairs {'with' if turns else 'without'} turns"
                print(f"{loop}, {case}: {comparison['verdict']}, {step['change']:+.1%} in {way}", flush=True)
