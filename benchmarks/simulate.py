"""Error rates and cost of whole comparisons: the real plan and judge, on seeded trials that are made up.

python -m benchmarks.simulate [COMPARISONS]
"""

import math
import random
import sys
from collections import Counter
from dataclasses import dataclass

from fms_perf.protocol import PARTS
from fms_perf.trial import Part
from tests.made_trials import MIB, play, spec_of

STEP, STEP_NOISE, STARTUP, PLANNED = 0.1, 0.03, 5, 3250
PART_SECONDS = {"checkpoints": 4, "evaluation": 10}
LEFT_IN_TURNS = 0.25
"""The share of a run's noise that the other side does not meet too, when they take turns."""


@dataclass(frozen=True)
class Machine:
    noise: float
    """The standard deviation of the ratio of two runs that take no turns, however long they are."""
    busy: bool = False
    """The noise has heavy tails, one pair in ten is slowed by half or more, and one step in 200 stalls."""
    turns: bool = False


MACHINES = [
    Machine(noise, busy, turns)
    for turns in (False, True)
    for noise, busy in ((0.015, False), (0.037, False), (0.037, True), (0.1, True))
]


def trainer(machine, slowdown, seed):
    luck = random.Random(seed)

    def draw(deviation):
        # Student's t with 3 degrees of freedom, scaled to the same standard deviation.
        scale = math.sqrt(luck.gammavariate(1.5, 2)) if machine.busy else 1
        return math.exp(deviation * luck.gauss() / scale)

    def behave(launch):
        of_pair = random.Random(f"{seed} {launch.slot.pair}")
        level = of_pair.lognormvariate(0, machine.noise)
        level *= of_pair.uniform(1.5, 2.5) if machine.busy and of_pair.random() < 0.1 else 1
        turns = launch.sides[0].pauses[0] if launch.sides else 0
        step = STEP * level * draw(machine.noise / math.sqrt(2) * (LEFT_IN_TURNS if turns else 1))
        step *= 1 + slowdown * (launch.slot.variant == "b")
        seconds = [step * luck.lognormvariate(0, STEP_NOISE) for _ in range(launch.steps)]
        seconds = [each * (2 if machine.busy and luck.random() < 0.005 else 1) for each in seconds]
        seconds[:2] = 5 * step, 1.5 * step
        costs = {name: PART_SECONDS.get(name, 0) * level * draw(0.1) for name in PARTS}
        # Four windows of four steps, each of which finds the machine as a trial of its own would.
        drift = math.hypot(machine.noise / math.sqrt(2) * (LEFT_IN_TURNS if turns else 1), STEP_NOISE / 2) / 2
        costs["later_steps"] = step * PLANNED * (draw(drift) - 1)
        parts = {name: Part(count=4, seconds=seconds) for name, seconds in costs.items() if launch.whole_run}
        is_cold = (launch.slot.variant, launch.slot.pair) == ("a", 0)
        return {
            "seconds": seconds,
            "planned": PLANNED,
            "startup": STARTUP * level * draw(0.1) * (1 + is_cold),
            "memory": int(500 * MIB * luck.lognormvariate(0, 0.005)),
            "loss": 2 * luck.lognormvariate(0, 0.002),
            "took_turns_from": turns,
            "rank": {"parts": parts, "spare_host_memory": 8000 * MIB},
        }

    return behave


def simulate(machine, slowdown, count):
    """The comparisons by verdict, and their mean pairs and device seconds."""
    variants = [{"name": name, "image": "one" if machine.turns else name} for name in "ab"]
    spec = spec_of(variants=variants, decision={"profile": "never"})
    verdicts, pairs, seconds = Counter(), 0, 0
    for number in range(count):
        result, trials, _ = play(spec, trainer(machine, slowdown, f"{machine} {slowdown} {number}"), noise=0)
        verdicts[result.verdict] += 1
        pairs += len(trials) / 2
        seconds += sum(trial.device_seconds for trial in trials)
    return verdicts, pairs / count, seconds / count


def main(count):
    print("turns noise busy | same: regression, passed, pairs, seconds | 5% slower: passed, regression, pairs, seconds")
    for machine in MACHINES:
        cells = []
        for slowdown in 0, 0.05:
            verdicts, pairs, seconds = simulate(machine, slowdown, count)
            outcomes = verdicts["regression"], verdicts["unchanged"] + verdicts["improvement"]
            wrong, right = outcomes[:: -1 if slowdown else 1]
            cells.append(f"{wrong / count:6.1%} {right / count:6.1%} {pairs:5.1f} {seconds:5.0f}")
        print(f"{machine.turns!s:5} {machine.noise:5.1%} {machine.busy!s:5}|", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
