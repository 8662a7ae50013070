"""One short trial of each change in `planted_training.py` against one of the unchanged program.

    python -m benchmarks.same_training PYTHON none frozen ascent             # the signs that each shows
    python -m benchmarks.same_training PYTHON unsynchronised --ranks 2
    python -m benchmarks.same_training PYTHON none --candidate OTHER_PYTHON  # an upgrade
    PYTHON benchmarks/planted_training.py none frozen ascent                 # the full runs

PYTHON has torch, transformers and accelerate. The program's own variables, such as LORA and DROPOUT, are passed on.
"""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.training import sameness
from fms_perf.trial import Slot, Trial
from tests.entry import Node

PLANTED = Path(__file__).with_name("planted_training.py").absolute()


def trial(python, env, ranks=1, program=PLANTED):
    launcher = ["-m", "torch.distributed.run"] * (ranks > 1)
    workload = {"trainer": "command", "command": [python, *launcher, str(program)], "gpus": ranks, "env": env}
    with tempfile.TemporaryDirectory() as folder:
        visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
        measured = Node(Path(folder), workload, python=python, env=visible, steps=25).ok()
    assert measured.training, measured.notes
    return Trial(**dict(measured), name="trial", slot=Slot(variant="side"))


def describe(baseline, candidate):
    found = sameness.between([Pair(baseline, candidate)])
    return "; ".join(f"{own.standing}: {own.message}" for own in found) or "the same"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("faults", nargs="+")
    parser.add_argument("--candidate", help="the candidate's Python, if it is another")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=1, help="trials, which are not timed")
    options = parser.parse_args()
    sides = [(options.python, "none"), *((options.candidate or options.python, fault) for fault in options.faults)]
    with ThreadPoolExecutor(options.at_once) as pool:
        trials = pool.map(lambda side: trial(side[0], {"FAULT": side[1]}, options.ranks), sides)
        baseline = next(trials)
        print(f"On {baseline.ranks[0].device}:", baseline.ran, [note.message for note in baseline.notes], flush=True)
        for fault, candidate in zip(options.faults, trials, strict=True):
            print(f"{fault}: {describe(baseline, candidate)}", flush=True)


if __name__ == "__main__":
    main()
