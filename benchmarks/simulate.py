"""Error rates and cost of the sequential rule, in seeded simulation.

python benchmarks/simulate.py [COMPARISONS]
"""

import math
import sys
from collections import Counter

import numpy as np

import fms_perf

NOISES = (0.005, 0.015, 0.037, 0.06, 0.10)


def simulate(slowdown, noise, *, heavy=False, count=1000, tests=1, seed=0):
    """Shares by verdict, mean pairs, and how often the last interval held the truth. `noise` is that of a pair."""
    random = np.random.default_rng([seed, round(slowdown * 1000), round(noise * 1000), heavy])
    # Student's t with 3 degrees of freedom, scaled to the same standard deviation, for each run of the pair.
    draws = random.standard_t(3, (count, 2, 30)) / math.sqrt(3) if heavy else random.standard_normal((count, 2, 30))
    verdicts, pairs, covered = Counter(), 0, 0
    for baseline, candidate in (np.exp(draws * noise / math.sqrt(2)) * [[1], [1 + slowdown]]).tolist():
        for n in range(1, 31):
            decision = fms_perf.decide(baseline[:n], candidate[:n], tests=tests)
            if decision.final:
                break
        verdicts[decision.verdict] += 1 / count
        pairs += n
        covered += decision.interval[0] <= slowdown <= decision.interval[1]
    return verdicts, pairs / count, covered / count


def main(count):
    print("tails   noise | false regressions, pairs | true 5%: unchanged, found, pairs | 68%: pairs | least coverage")
    for heavy in False, True:
        for noise in NOISES:
            same, slower, much = (simulate(change, noise, heavy=heavy, count=count) for change in (0, 0.05, 0.68))
            print(
                f"{'heavy' if heavy else 'normal':6} {noise:6.1%} | {same[0]['regression']:17.2%} {same[1]:6.1f} |"
                f" {slower[0]['unchanged']:18.1%} {slower[0]['regression']:6.1%} {slower[1]:6.1f} |"
                f" {much[1]:10.2f} | {min(same[2], slower[2], much[2]):.1%}"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
