"""Verdicts on real training: identical variants, and planted faults.

python -m benchmarks.real_verdicts [--identical 30] [--jobs 1] [--truth 6] [--environment transformers==4.40.2]

For identical variants it also gives the bias by order. With `--truth`, each fault is compared so many times, in turn
with a pair of long runs without fms-perf, since its true size drifts with the machine.
$WORKERS is the number of loader workers where one of them is slow.
"""

import argparse
import math
import statistics
from collections import Counter, defaultdict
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
second_over_first, found, true = [], defaultdict(list), defaultdict(list)


def mean_of(values):
    return f"{statistics.fmean(values):+.2%} (standard error {statistics.stdev(values) / math.sqrt(len(values)):.2%})"


def compare(plant):
    result, trials = planted.run(options.environment, ["", plant])
    print(f"{plant or 'identical'}: {planted.describe(result)}", flush=True)
    if not plant:
        for number, pair in trials.sort_values("variant").groupby("pair"):
            before, after = pair["step_time"]
            second_over_first.append(math.log(after / before) * (-1) ** number)
    else:
        metric = "host_memory" if plant.startswith("memory") else "step_time"
        metrics = result["comparisons"][0]["metrics"]
        found[plant].append(metrics.get(metric.replace("host", "gpu"), metrics[metric])["change"])
        if options.truth and not plant.startswith("modes"):
            true[plant].append(planted.true_change(options.environment, plant, len(found[plant])))
    return plant or "identical", result["verdict"]


with ThreadPoolExecutor(options.jobs) as pool:
    print(Counter(pool.map(compare, [*options.plants * max(1, options.truth), *[""] * options.identical])))
for plant in true if options.truth > 1 else ():
    print(f"{plant}: found {mean_of(found[plant])}, in long runs {mean_of(true[plant])}")
if len(second_over_first) > 1:
    print(f"The second of a pair against the first: {mean_of(second_over_first)}, over {len(second_over_first)} pairs")
