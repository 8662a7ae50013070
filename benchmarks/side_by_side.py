"""Two installations of fms-perf make the same comparisons in turn, and their device seconds are summed."""

import argparse
import json
import sys
from collections import Counter, defaultdict

SLOWDOWNS = {"unchanged": 0, "10% slower": 0.1, "much slower": 0.68}


def parser(description):
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("other", help="the Python of the other installation")
    made.add_argument("--repeats", type=int, default=10)
    return made


def result_of(done):
    return json.loads(done.stdout) if done.returncode in (0, 1, 4) else sys.exit(done.stdout + done.stderr)


def measure(compare, options, each=map):
    """`compare(python, slowdown)` gives a result. `each` applies a function to a list, as `map` does."""
    programs = {"this": sys.executable, "other": options.other}
    results = defaultdict(list)

    def one(case):
        candidate, name = case
        result = compare(programs[name], SLOWDOWNS[candidate])
        results[case].append(result)
        [comparison] = result["comparisons"]
        change = comparison["metrics"]["step_time"]["change"]
        cost = f"{comparison['pairs']} pairs, {result['device_seconds']:.1f} s"
        print(f"{candidate}, {name}: {result['verdict']} ({change:+.1%}), {cost}", flush=True)

    turns = [list(programs)[:: -1 if repeat % 2 else 1] for repeat in range(options.repeats)]
    list(each(one, [(candidate, name) for names in turns for candidate in SLOWDOWNS for name in names]))
    summarise(results)


def summarise(results):
    totals = Counter()
    for (candidate, name), own in sorted(results.items()):
        seconds = [result["device_seconds"] for result in own]
        totals[name] += sum(seconds)
        spread = f"{sum(seconds) / len(own):.1f} s ({min(seconds):.0f} to {max(seconds):.0f})"
        print(f"{candidate:12} {name:6} {spread} {dict(Counter(result['verdict'] for result in own))}")
    # Without a regression there is no profile, so all of the time went into pairs.
    plain = results["unchanged", "other"]
    a_pair = sum(r["device_seconds"] for r in plain) / sum(r["comparisons"][0]["pairs"] for r in plain)
    ten_pairs = 10 * a_pair * len(plain) * len(SLOWDOWNS)
    print(f"{totals['this'] / totals['other']:.2f} of the other's device time")
    print(f"{ten_pairs / totals['this']:.1f} times less than ten of its pairs, at {a_pair:.1f} s each")
