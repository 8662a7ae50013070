"""What the probe costs a step of real training. The limit is 0.5% of a 50 ms step.

    python benchmarks/probe_cost.py [PYTHON]

PYTHON is an interpreter with torch and transformers; by default transformers 4.41.2 is installed. A GPU is used if
there is one. It takes about 25 s.

The cost is far below the noise between two runs, so it is timed in place: a clock outside each of the probe's hooks,
less a clock inside it, less the same difference around no hook at all. The caches are as cold as training leaves them.
The CPU time of the entrypoint, which passes the records on, counts too.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

STEPS, WARM_UP = 300, 20
LIMIT = 0.005 * 0.050


def train():
    """Runs as the trial's command."""
    import transformers

    from fmsperf.channel import read_settings
    from fmsperf.trainer.main import build

    trainer = build(read_settings())
    spent = {"probe": 0.0}

    def clock(owner, name, sign):
        function = getattr(owner, name)

        def clocked(*args, **kwargs):
            start = perf_counter()
            result = function(*args, **kwargs)
            spent["probe"] += sign * (perf_counter() - start)
            return result

        setattr(owner, name, clocked)

    def reading():
        scheduler = Path(f"/proc/{os.getppid()}/schedstat")
        entrypoint = int(scheduler.read_text().split()[0]) / 1e9 if scheduler.exists() else 0
        return {"probe": spent["probe"], "entrypoint": entrypoint, "step": perf_counter()}

    class Clocks(transformers.TrainerCallback):
        def on_train_begin(self, *args, **kwargs):
            clock(trainer, "training_step", +1)
            clock(trainer, "compute_loss", +1)
            clock(trainer.callback_handler.callbacks[-1], "on_step_end", +1)

        def on_step_end(self, args, state, *rest, **kwargs):
            if state.global_step == WARM_UP:
                self.first = reading()
            if state.global_step == WARM_UP + STEPS:
                print("cost", json.dumps({name: (last - self.first[name]) / STEPS for name, last in reading().items()}))

    for name in "training_step", "compute_loss":
        clock(trainer, name, +1)
        clock(trainer, name, -2)
    trainer.add_callback(Clocks())
    trainer.train()


def main():
    from fms_perf.backends import environments
    from fms_perf.plan.launch import Launch
    from fms_perf.spec.benchmark import Spec
    from fms_perf.trial import Slot

    variant = {"python": sys.argv[1]} if sys.argv[1:] else {"packages": ["transformers==4.41.2"]}
    workload = {"command": ["python", __file__, "--train"], "args": {"gradient_accumulation_steps": 2}}
    spec = Spec(variants=[{"name": "probed", **variant}], workload=workload)
    environment = environments.for_variant(spec.variants[0])
    launch = Launch(Slot(variant="probed"), spec, spec.variants[0], steps=WARM_UP + STEPS)
    with tempfile.NamedTemporaryFile("w") as settings:
        print(json.dumps(launch.settings() | {"packages": []}), file=settings, flush=True)
        command = [environment.python, Path(__file__).parents[1] / "entrypoint" / "fmsperf_main.py", settings.name]
        env = os.environ | {"PYTHONPATH": str(environment.overlay or ""), "OMP_NUM_THREADS": "1"}
        env["FMS_PERF_PARENT"] = str(os.getpid())
        with tempfile.TemporaryFile("w+") as log:
            subprocess.run(command, env=env, stdout=log, check=True)
            log.seek(0)
            cost = json.loads(next(line for line in log if line.startswith("cost "))[5:])
    total = cost["probe"] + cost["entrypoint"]
    print(f"{STEPS} steps of {cost['step'] * 1e3:.1f} ms, each of two micro-batches")
    print(f"in the trainer    {cost['probe'] * 1e6:4.0f} us a step")
    print(f"in the entrypoint {cost['entrypoint'] * 1e6:4.0f} us a step")
    print(f"together          {total / 0.050:.2%} of a 50 ms step (limit 0.5%)")
    return total > LIMIT


if __name__ == "__main__":
    sys.exit(train() if "--train" in sys.argv else main())
