"""How long it takes to plan a matrix of 10,000 cells, beside validating one spec for each cell.

Run: python benchmarks/planning.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from fms_perf.plan import for_spec
from fms_perf.spec.benchmark import Spec

SPEC = {
    "variants": [{"name": name, "image": f"registry.example/tuning:{name}"} for name in ("old", "new")],
    "workload": {"modelConfig": {"num_local_experts": 40}, "args": {"learning_rate": 5e-5, "packing": False}},
    "matrix": {
        "model": [f"org/model-{number}" for number in range(10)],
        "gpus": [1, 2, 4, 8, 16],
        "args.fast_moe": [1, 2, 4, 8, 16],
        "effectiveBatch": [8, 32, 128, 512],
        "args.max_seq_length": [512 * number for number in range(1, 11)],
    },
    "require": ["effectiveBatch / gpus * args.max_seq_length <= 500000", "gpus > 1 or model != 'org/model-9'"],
}


def seconds(work):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    spec = Spec.model_validate(SPEC)
    plan = for_spec(spec)
    print(f"{len(plan.cells):,} cells, of which {len(plan.running):,} run; medians of 5")
    planning = seconds(lambda: for_spec(spec).next_round([]))
    floor = seconds(lambda: [Spec.model_validate(SPEC | {"matrix": {}}) for _ in plan.cells])
    print(f"expanding, checking and planning the first round  {planning:.2f} s (target: under 2 s)")
    print(f"validating a spec for each cell, and no more      {floor:.2f} s ({planning / floor:.1f} times)")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "matrix.yaml")
        file.write_text(yaml.safe_dump({"spec": SPEC}, sort_keys=False))
        command = [sys.executable, "-m", "fms_perf", "run", "-f", file, "--dry-run"]
        whole = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    print(f"the whole of `fms-perf run --dry-run`             {whole:.2f} s")


if __name__ == "__main__":
    main()
