"""Runs a real SweepPlan against a made-up trainer."""

from fms_perf.plan.sweep import SweepPlan
from fms_perf.spec.benchmark import Spec
from fms_perf.trial import Placement, Trial

TARGET = "train_samples_per_second"


def sweep_spec(names, *, max_runs=10, **sweep):
    return Spec.model_validate(
        {
            "variants": [{"name": name} for name in names],
            "workload": {"command": ["python", "train.py"]},
            "decision": {"maxRuns": max_runs},
            "sweep": sweep,
        }
    )


def play(spec, trainer, trials=()):
    """`trainer(launch)` gives the target's value, or the fields of the trial. A run lasts 100 / value seconds."""
    plan, trials = SweepPlan(spec), list(trials)
    while launches := plan.next_round(trials):
        [launch] = launches
        fields = trainer(launch)
        if not isinstance(fields, dict):
            fields = {"metrics": {TARGET: fields}, "placement": Placement(finished=100 / (fields or 1))}
        trials.append(Trial(name=str(len(trials)), slot=launch.slot, **fields))
    return plan.result(trials), trials
