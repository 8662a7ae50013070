"""Whether the guilty line or setting comes first, and what finding it costs, in whole comparisons of real training.

    python benchmarks/planted_causes.py [FAULT ...]

Each fault of faulty_trainer.py takes one to two minutes on one core. `nothing` compares identical sides.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from fms_perf.trial import Trial

TRAINER = Path(__file__).with_name("faulty_trainer.py")
FAULTS = {
    **dict.fromkeys(["entropy", "more-forward-passes", "collator", "setting", "slowing"], ()),
    **dict.fromkeys(["kept-copy", "start-up-memory", "tensor-leak", "python-leak", "out-of-memory"], ()),
    **dict.fromkeys(["slow-worker", "hungry-worker"], ("--set=env.WORKERS='1'",)),
    **dict.fromkeys(["checkpoint", "evaluation", "start-up"], ()),
    "data-preparation": ("--set=env.MAPPED=rows",),
    "nothing": ("--max-runs=4",),
}


def compare(fault):
    """The result, and the device time of the profile as a share of the verdict's."""
    packages = "transformers==4.37.2" + ",datasets==2.16.1" * (fault == "data-preparation")
    flags = ["--command", shlex.join(["python", str(TRAINER)]), f"--set=variants.1.env.FAULT={fault}", *FAULTS[fault]]
    with tempfile.TemporaryDirectory() as results:
        command = [sys.executable, "-m", "fms_perf", "compare-images", packages, packages, *flags]
        done = subprocess.run([*command, "--results", results, "-o", "json"], capture_output=True, text=True)
        assert done.stdout, done.stderr
        seconds = {"": 0, "profile": 0}
        for path in Path(results).glob("*/*/trials/*.json"):
            trial = Trial.model_validate_json(path.read_text())
            if trial.slot.stage in seconds:
                seconds[trial.slot.stage] += trial.device_seconds
    return json.loads(done.stdout)["comparisons"][0], seconds["profile"] / seconds[""]


def is_right(fault, causes):
    if fault == "nothing" or not causes:
        return fault == "nothing" and not causes
    if fault == "setting":
        return (causes[0]["setting"], causes[0]["confirmed"]) == ("debug", True)
    line = causes[0]["line"] if causes[0]["file"] == TRAINER.name else None
    return bool(line) and TRAINER.read_text().splitlines()[line - 1].endswith(f"# {fault}")


if __name__ == "__main__":
    faults, right = sys.argv[1:] or FAULTS, 0
    for fault in faults:
        comparison, cost = compare(fault)
        causes = comparison["causes"]
        right += is_right(fault, causes)
        answer = "right" if is_right(fault, causes) else "WRONG"
        print(f"{fault:20} {answer} {comparison['verdict']:12} {comparison['pairs']:2} pairs, profile {cost:4.0%}")
        print(*(f"    {cause['metric']}: {cause['summary']}" for cause in causes[:2]), sep="\n", flush=True)
    print(f"{right} of {len(faults)} right")
