"""Verdicts on real training: identical variants, and planted faults.

python -m benchmarks.real_verdicts [--identical 30] [--jobs 1] [--truth 6] [--environment transformers==4.40.2]

For identical variants it also gives the bias by order. `--truth` measures each fault in so many pairs of long runs.
$WORKERS is the number of loader workers where one of them is slow.
"""

import argparse
import math
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks import planted

PLANTS = ("steps:0.1", "stall:1.5", "worker:2.6", "worker-computing:2.6", "memory:0.2", "modes:0.8")

parser = argparse.ArgumentParser()
parser.add_argument("--identical", type=int, default=30)
parser.add_argument("--plants", nargs="*", default=PLANTS)
parser.add_argument("--jobs", type=int, default=1)
parser.add_argument("--truth", type=int, default=0)
parser.add_argument("--environment", default=planted.DEFAULT_ENVIRONMENT)
options = parser.parse_args()
second_over_first = []


def compare(plant):
    result, trials = planted.run(options.environment, ["", plant])
    print(f"{plant or 'identical'}: {planted.describe(result)}", flush=True)
    if not plant:
        for number, pair in trials.sort_values("variant").groupby("pair"):
            before, after = pair["step_time"]
            second_over_first.append(math.log(after / before) * (-1) ** number)
    elif options.truth and not plant.startswith("modes"):
        change, error = planted.true_change(options.environment, plant, options.truth)
        print(f"  without fms-perf: {change:+.1%} (standard error {error:.1%})", flush=True)
    return plant or "identical", result["verdict"]


with ThreadPoolExecutor(options.jobs) as pool:
    print(Counter(pool.map(compare, [*options.plants, *[""] * options.identical])))
if len(second_over_first) > 1:
    error = statistics.stdev(second_over_first) / math.sqrt(len(second_over_first))
    bias = f"{statistics.fmean(second_over_first):+.2%} (standard error {error:.2%})"
    print(f"The second of a pair against the first: {bias}, over {len(second_over_first)} pairs")
