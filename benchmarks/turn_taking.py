"""Would it pay to keep both sides of a pair alive, taking turns step by step? fms-perf does not; this is why.

    python -m benchmarks.turn_taking [PAIRS]

It keeps the machine busy in bursts, and measures pairs both ways: identical, and with a slow data-loader worker.
"""

import math
import os
import random
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS, WARM_UP = 45, 5


def train(wait, pass_on):
    """Runs the planted trainer, and prints the time that its measured steps took, apart from waiting for a turn."""
    from transformers import Trainer, TrainerCallback

    class Turns(TrainerCallback):
        total = 0

        def on_step_end(self, args, state, control, **_):
            if state.global_step > WARM_UP:
                self.total += time.perf_counter() - self.began
            if wait >= 0:
                os.write(pass_on, b".")
                state.global_step < STEPS and os.read(wait, 1)
            self.began = time.perf_counter()
            control.should_training_stop = state.global_step == STEPS

        def on_train_begin(self, *_, **__):
            wait >= 0 and os.read(wait, 1)

    turns, original = Turns(), Trainer.train
    Trainer.train = lambda trainer: trainer.add_callback(turns) or original(trainer)
    with tempfile.TemporaryDirectory() as output:
        sys.argv[1:] = [output, "1"]
        runpy.run_path(str(Path(__file__).with_name("planted_trainer.py")))
    print(turns.total)


def load():
    while True:
        until = time.time() + random.uniform(0.2, 2)
        while time.time() < until:
            pass
        time.sleep(random.uniform(0.2, 2))


def pair(environment, plant, taking_turns):
    """The log ratio, and the seconds that it took."""
    began = time.time()
    (first_waits, to_first), (second_waits, to_second) = pipes = os.pipe(), os.pipe()
    os.write(to_first, b".")
    sides = []
    for own, ends in ("", (first_waits, to_second)), (plant, (second_waits, to_first)):
        variables = {"PYTHONPATH": str(environment.overlay), "PLANT": own, "WORKERS": "2" if plant else "0"}
        command = [environment.python, __file__, "train", *map(str, ends if taking_turns else (-1, -1))]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "pass_fds": ends}
        sides.append(subprocess.Popen(command, env=os.environ | variables, **options))
        taking_turns or sides[-1].wait()
    before, after = (float(side.communicate()[0].split()[-1]) for side in sides)
    for end in (*pipes[0], *pipes[1]):
        os.close(end)
    return math.log(after / before), time.time() - began


def main(pairs):
    from benchmarks.planted import DEFAULT_ENVIRONMENT
    from fms_perf.backends.environments import for_variant
    from fms_perf.spec.variant import Variant

    environment = for_variant(Variant(name="v", packages=[DEFAULT_ENVIRONMENT]))
    busy = [subprocess.Popen([sys.executable, __file__, "load"]) for _ in range(os.cpu_count())]
    try:
        for plant, count in ("", pairs), ("worker:2.6", 3):
            found = [[pair(environment, plant, way) for way in (False, True)] for _ in range(count)]
            for way, runs in zip(("back to back", "taking turns"), zip(*found, strict=True), strict=True):
                ratios, seconds = zip(*runs, strict=True)
                print(
                    f"{plant or 'identical':10} {way}: change {math.expm1(statistics.fmean(ratios)):+.1%}, "
                    f"deviation {statistics.stdev(ratios):.1%}, {statistics.fmean(seconds):.1f} s a pair",
                    flush=True,
                )
    finally:
        for process in busy:
            process.kill()


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"]:
        train(*map(int, sys.argv[2:]))
    elif sys.argv[1:] == ["load"]:
        load()
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 8)
