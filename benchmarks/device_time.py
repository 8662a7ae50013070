"""Device seconds to a verdict against other methods, and the projection against full runs of 3,250 steps.

    python -m benchmarks.device_time [--repeats 3] [--full-runs 3] [--environment transformers==4.40.2]

The other methods are priced from measured runs: full runs of the baseline, stretched by the planted slowdown for the
candidate, and ten pairs at the mean cost of ours.
"""

import argparse
import statistics

from benchmarks import planted

parser = argparse.ArgumentParser()
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--full-runs", type=int, default=3)
parser.add_argument("--environment", default=planted.DEFAULT_ENVIRONMENT)
options = parser.parse_args()

SLOWDOWNS = {0: "unchanged", 0.1: "regression", 0.68: "regression"}
results = {slowdown: [] for slowdown in SLOWDOWNS}
full, training = [], []
for turn in range(max(options.repeats, options.full_runs)):
    if turn < options.full_runs:
        _, trials = planted.run(options.environment, [""], "--full")
        full.append(trials.device_seconds[0])
        training.append(trials.train_runtime[0])
        print(f"full run: {full[-1]:.1f} s, of which {training[-1]:.1f} s training", flush=True)
    for slowdown in SLOWDOWNS if turn < options.repeats else ():
        result, _ = planted.run(options.environment, ["", f"steps:{slowdown}" if slowdown else ""])
        results[slowdown].append(result)
        projected = result["comparisons"][0]["projected_run_time"][0]
        print(f"{slowdown:+.0%}: {planted.describe(result)}; projected {projected:.1f} s", flush=True)

whole = statistics.fmean(full)
print("candidate  right  pairs  seconds | times less than: 10 full a side  10 short pairs  1 full a side")
for slowdown, found in results.items():
    seconds = statistics.fmean(result["device_seconds"] for result in found)
    pairs = statistics.fmean(result["comparisons"][0]["pairs"] for result in found)
    right = sum(result["verdict"] == SLOWDOWNS[slowdown] for result in found)
    both = 2 * whole + slowdown * statistics.fmean(training)
    print(
        f"{slowdown:+9.0%} {right:4}/{len(found)} {pairs:6.1f} {seconds:8.0f} |"
        f" {10 * both / seconds:31.1f} {10 / pairs:15.1f} {both / seconds:14.1f}"
    )
errors = [r["comparisons"][0]["projected_run_time"][0] / whole - 1 for found in results.values() for r in found]
print(f"projection against full runs: mean {statistics.fmean(errors):+.1%}, {min(errors):+.1%} to {max(errors):+.1%}")
