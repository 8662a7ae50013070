"""Verdicts on real training: identical variants, and planted faults.

python -m benchmarks.real_verdicts [--identical 30] [--jobs 1] [--environment transformers==4.40.2]
"""

import argparse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks import planted

PLANTS = ("steps:0.1", "stall:1.5", "worker:2.6", "memory:0.2")

parser = argparse.ArgumentParser()
parser.add_argument("--identical", type=int, default=30)
parser.add_argument("--plants", nargs="*", default=PLANTS)
parser.add_argument("--jobs", type=int, default=1)
parser.add_argument("--environment", default=planted.DEFAULT_ENVIRONMENT)
options = parser.parse_args()


def compare(plant):
    result, _ = planted.run(options.environment, ["", plant])
    print(f"{plant or 'identical'}: {planted.describe(result)}", flush=True)
    return plant or "identical", result["verdict"]


with ThreadPoolExecutor(options.jobs) as pool:
    print(Counter(pool.map(compare, [*options.plants, *[""] * options.identical])))
