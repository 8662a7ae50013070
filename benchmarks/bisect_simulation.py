"""How often a bisection names the right culprit, in seeded simulation through the real plan.

    python benchmarks/bisect_simulation.py [SEARCHES]

Each search is over 16 tags, with log-normal noise of 3% on every run. The default of 400 takes about two minutes.
"""

import random
import statistics
import sys

from packaging.requirements import Requirement

from fms_perf.plan.bisect.plan import BisectPlan
from fms_perf.spec.benchmark import Spec
from fms_perf.trial import Placement, Rank, Trial

TAGS = 16


def spec_of(*variants, **fields):
    variants = [{"name": variant, "image": variant} if isinstance(variant, str) else variant for variant in variants]
    fields = {"repository": "registry.invalid/tuning", "bisect": {}, "decision": {"profile": "never"}} | fields
    return Spec.model_validate({"variants": variants, **fields})


def laid(launch):
    """The versions that a launch lays over its image."""
    return {(wanted := Requirement(text)).name: str(wanted.specifier)[2:] for text in launch.variant.packages}


def trial(launch, slowness=1.0, memory=1.0, **fields):
    steps = launch.steps or 25
    rank = Rank(seconds=[0.1 * slowness] * steps, peak_host_memory=int(1e9 * memory))
    ran = {"ranks": [rank], "probed": True, "steps": steps, "planned_steps": 1000} if "outcome" not in fields else {}
    placement = Placement(nodes=list(launch.nodes or ["node"]), finished=5 + steps * 0.1)
    name = launch.job_name("simulated", "run")
    return Trial(name=name, slot=launch.slot, step_limit=launch.steps, placement=placement, **ran | fields)


def search(spec, world, sources=None):
    """The result and the trials of a bisection in which `world` turns each launch into its trial."""
    plan, trials = BisectPlan(spec, sources), []
    while launches := plan.next_round(trials):
        trials += map(world, launches)
    return plan.result(trials), trials


def simulate(searches, effect, noise=0.03):
    """The shares of searches that name the right culprit and a wrong one, and their mean number of runs."""
    spec = spec_of(*map(str, range(TAGS)))
    right = wrong = 0
    runs = []
    for seed in range(searches):
        luck = random.Random(f"{effect} {seed}")
        first_bad = luck.randrange(1, TAGS)

        def world(launch, luck=luck, first_bad=first_bad):
            return trial(launch, (1 + effect * (int(launch.variant.name) >= first_bad)) * luck.lognormvariate(0, noise))

        result, trials = search(spec, world)
        named = result.bisection
        if effect and (named.last_good, named.first_bad) == (str(first_bad - 1), str(first_bad)):
            right += 1
        elif named.first_bad:
            wrong += 1
        runs.append(len(trials))
    return right / searches, wrong / searches, statistics.fmean(runs)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    print(f"{count} searches a row\nregression   right   wrong    none   runs")
    for size in 0.0, 0.15, 0.68:
        right, wrong, runs = simulate(count, size)
        print(f"{size:10.0%} {right:7.1%} {wrong:7.1%} {1 - right - wrong:7.1%} {runs:6.1f}", flush=True)
