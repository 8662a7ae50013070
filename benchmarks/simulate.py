"""Error rates and cost of whole comparisons: the real plan and judge, on seeded trials that are made up.

python -m benchmarks.simulate [COMPARISONS] [first|history|calm|erratic ...]

`first` has no history. `history` follows four nights on the same machine, and `calm` four on one whose runs are three
times calmer, though its steps are not. In `erratic`, a fault in half of the runs lasts for ten nights.
"""

import functools
import math
import random
import statistics
import sys
from dataclasses import dataclass, replace

from fms_perf.protocol import PARTS
from fms_perf.trial import Part
from tests.made_trials import MIB, play, spec_of

STEP, STEP_NOISE, STARTUP, PLANNED = 0.1, 0.03, 5, 3250
PART_SECONDS = {"checkpoints": 4, "evaluation": 10}
EARLIER_NIGHTS, HISTORIES = 4, 20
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
    for noise, busy in ((0.005, False), (0.015, False), (0.037, False), (0.037, True), (0.1, True))
]


def trainer(machine, slowdown, seed, fault=None):
    """Half of the candidate's runs have the `fault`."""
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
        is_faulty = fault and launch.slot.variant == "b" and luck.random() < 0.5
        step *= 1.5 if is_faulty and fault == "slow" else 1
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
            "outcome": "error" if is_faulty and fault == "fails" else "ok",
            "planned": PLANNED,
            "startup": STARTUP * level * draw(0.1) * (1 + is_cold),
            "memory": int(500 * MIB * luck.lognormvariate(0, 0.005)),
            "loss": 2 * luck.lognormvariate(0, 0.002),
            "took_turns_from": turns,
            "rank": {"parts": parts, "spare_host_memory": 8000 * MIB},
        }

    return behave


def night(machine, slowdown, seed, history, fault=None):
    """Whether it passed, whether it was a regression, its pairs and its device seconds."""
    variants = [{"name": name, "image": "one" if machine.turns else name} for name in "ab"]
    spec = spec_of(variants=variants, decision={"profile": "never"})
    behave = trainer(machine, slowdown, f"{machine} {slowdown} {seed}", fault)
    result, trials, _ = play(spec, behave, noise=0, history=history)
    seconds = sum(trial.device_seconds for trial in trials)
    return result.exit_code == 0, result.verdict == "regression", len(trials) / 2, seconds


@functools.cache
def history_of(machine, number):
    history = []
    for earlier in range(EARLIER_NIGHTS):
        night(machine, 0, f"before {number} {earlier}", history)
    return history


def means(nights):
    return [statistics.fmean(column) for column in zip(*nights, strict=True)]


def rates(kind, machine, count):
    past = replace(machine, noise=machine.noise / 3) if kind == "calm" else machine
    count //= 4 if machine.noise >= 0.1 else 1  # these take up to 30 pairs each
    for slowdown in (0, 0.05, 0.1) if machine.noise < 0.02 and kind != "calm" else (0, 0.05):
        histories = (None if kind == "first" else list(history_of(past, n % HISTORIES)) for n in range(count))
        nights = [night(machine, slowdown, number, history) for number, history in enumerate(histories)]
        passed, regression, pairs, seconds = means(nights)
        yield f"{passed:6.1%} {regression:6.1%} {pairs:5.1f} {seconds:4.0f}"


def erratic_rates(machine, count):
    for fault in "slow", "fails":
        alone = [night(machine, 0, number, None, fault)[0] for number in range(count)]
        histories = [list(history_of(machine, number % HISTORIES)) for number in range(count)]
        first = [night(machine, 0, number, history, fault)[0] for number, history in enumerate(histories)]
        later = [
            night(machine, 0, f"{number} {n}", history, fault)[0]
            for number, history in enumerate(histories[: max(1, count // 5)])
            for n in range(9)
        ]
        shares = [statistics.fmean(passes) for passes in (alone, first, later)]
        yield f"{shares[0]:6.1%} {shares[1]:6.1%} {(shares[1] + 9 * shares[2]) / 10:6.1%}"


def main(count, kinds):
    for kind in kinds:
        if kind == "erratic":
            print("erratic: slow by half, then failing. Passed: without a history, on the first night, over ten nights")
        else:
            print(f"{kind}: identical, then 5% and 10% slower. Passed, regression, pairs, seconds")
        for machine in MACHINES:
            if kind == "erratic" and machine.noise > 0.02:
                continue
            cells = erratic_rates(machine, count) if kind == "erratic" else rates(kind, machine, count)
            name = f"{'turns' * machine.turns:5} {machine.noise:5.1%} {'busy' * machine.busy:4}"
            print(name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000, sys.argv[2:] or ["first", "history", "calm", "erratic"])
