"""The CPU time that planning and judging take over a whole comparison, as its trials grow in number and size."""

import random
import time

from fms_perf.plan import for_spec
from fms_perf.trial import Rank
from tests.made_trials import make, spec_of


def seconds(pairs, steps, ranks):
    luck = random.Random(0)
    plan = for_spec(spec_of("a", "b", decision={"maxRuns": pairs, "steps": steps, "threshold": "0.01%"}))
    trials, spent = [], 0
    while True:
        start = time.process_time()
        launches = plan.next_round(trials) or plan.result(trials)
        spent += time.process_time() - start
        if not isinstance(launches, tuple):
            return spent, len(trials) // 2
        pace = luck.lognormvariate(0, 0.04)
        trial = make(slot=launches[0].slot, seconds=[pace * luck.gauss(0.1, 0.003) for _ in range(steps)])
        own = dict(trial.ranks[0]) | {"sections": [[0, s / 2, s / 3, s / 6, 0] for s in trial.ranks[0].seconds]}
        trials.append(trial.model_copy(update={"ranks": [Rank(**own | {"rank": rank}) for rank in range(ranks)]}))


if __name__ == "__main__":
    for size in (3, 25, 1), (30, 25, 1), (300, 25, 1), (30, 1000, 8):
        spent, pairs = seconds(*size)
        print(f"{pairs} pairs of {size[1]} steps on {size[2]} ranks: {spent:.2f} s")
