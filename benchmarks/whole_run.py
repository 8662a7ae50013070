"""Faults that only a whole run shows, under default settings, and the projection against real full runs.

The run has 2,000 steps, two loader workers, one long row, and a checkpoint and an evaluation every 500 steps.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import fms_perf

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "entrypoint"))
from fmsperf.workload.model import write_default  # noqa: E402
from fmsperf.workload.vocabulary import WORDS  # noqa: E402

ENVIRONMENT = "fms-hf-tuning==0.2.0"
ARGUMENTS = {
    "num_train_epochs": 1,
    "per_device_train_batch_size": 4,
    "gradient_accumulation_steps": 1,
    "dataloader_num_workers": 2,
    **{"save_strategy": "steps", "save_steps": 500, "evaluation_strategy": "steps", "eval_steps": 500},
    **{"report_to": "none", "disable_tqdm": True},
}
# What is planted in the baseline and in the candidate.
CASES = {
    "identical": ("", ""),
    "checkpoints": ("", "checkpoints:3"),
    "evaluation": ("", "evaluation:0.075"),
    "slowing": ("", "slowing:0.000015"),
    "leak": ("", "leak:0.5"),
    "quadratic": ("", "quadratic:3000"),
    "workers": ("", "workers:300"),
    "tokenising": ("", "tokenising:0.001"),
    "shapes": ("shapes:0.06", "shapes:0.06,steps:0.125"),
    "cache": ("", "cache:60"),
    "one-write": ("", "one-write:5"),
    "compile": ("", ""),
    "filter": ("", ""),
}


def write_rows(path, count, long_row=False):
    luck = random.Random(count)
    lengths = [round(40 * luck.lognormvariate(0, 0.3)) for _ in range(count)]
    if long_row:
        lengths[count // 3] = 400
    texts = (f"### Input: say\n### Label: {' '.join(luck.choices(WORDS, k=length))}" for length in lengths)
    path.write_text("".join(json.dumps({"output": text}) + "\n" for text in texts))
    return str(path)


def spec_of(case, trainer, folder):
    model = str(folder / "model")
    write_default(Path(model), {})
    train = write_rows(folder / "train.jsonl", 100_000 if case == "filter" else 8000, long_row=True)
    test = write_rows(folder / "test.jsonl", 320)
    env = {"PYTHONPATH": str(HERE / "plants"), "PLANT_FOLDER": str(folder), "OMP_NUM_THREADS": "1"}
    env |= {"HF_DATASETS_CACHE": str(folder / "datasets"), "TOKENIZERS_PARALLELISM": "false"}
    workload = {"model": model, "randomWeights": True, "env": env, "args": dict(ARGUMENTS)}
    plants, packages = CASES[case], [[ENVIRONMENT]] * 2
    if trainer == "script":
        script = ["python", str(HERE / "checkpointing_trainer.py"), "{model}", train, test]
        workload["command"] = [*script, "--output_dir", "{output_dir}", "--seed", "{seed}"]
    else:
        workload |= {"trainer": trainer, "dataset": {"source": train}}
    if trainer == "fms":
        workload["args"]["validation_data_path"] = test
    if trainer == "builtin" and case == "evaluation":  # which is over a single batch
        plants = "", "evaluation:3"
    if case == "compile":
        workload["args"]["torch_compile"] = True
    if case == "filter":
        workload["args"]["max_steps"], env["FILTER"] = 2000, "1"
        packages = [["transformers==4.41.2", f"datasets=={release}"] for release in ("3.2.0", "3.3.0")]
    variants = [
        {"name": name, "packages": pins, "env": {"PLANT": plant}}
        for name, pins, plant in zip(("baseline", "candidate"), packages, plants, strict=True)
    ]
    return {"variants": variants, "workload": workload, "decision": {"profile": "never"}}


def measure(case, trainer, *flags, program=sys.executable, sides=slice(None)):
    with tempfile.TemporaryDirectory() as folder:
        spec = spec_of(case, trainer, Path(folder))
        spec["variants"] = spec["variants"][sides]
        command = [program, "-m", "fms_perf", "run", "-f", "-", "-o", "json", "--results", f"{folder}/results", *flags]
        done = subprocess.run(command, input=json.dumps({"spec": spec}), capture_output=True, text=True, cwd=folder)
        if done.returncode not in (0, 1, 4):
            sys.exit(done.stdout + done.stderr)
        return json.loads(done.stdout), fms_perf.load(f"{folder}/results")


def describe(result, trials):
    [comparison] = result["comparisons"]
    metrics = comparison["metrics"]
    changes = ", ".join(f"{name} {m['change']:+.1%}" for name, m in metrics.items() if m["verdict"] != "unchanged")
    kinds = sorted({finding["kind"] for finding in comparison["findings"]})
    projected = "/".join(f"{seconds:.1f}" for seconds in comparison["projected_run_time"] or ())
    grew = (comparison.get("full_run") or {}).get("grew")
    cost = f"{result['device_seconds']:.0f} s, steps {trials.steps[::2].tolist()}"
    return f"{result['verdict']} in {cost}; {changes}; projected {projected} s, most added by {grew}; {kinds}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--trainer", default="script", choices=["script", "builtin", "fms"])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--truth", action="store_true", help="also time a full run, start to exit")
    parser.add_argument("--against", metavar="PYTHON", help="also compare with the fms-perf of this environment")
    options, flags = parser.parse_known_args()  # the rest go to fms-perf
    for case in options.cases:
        for _ in range(options.repeats):
            print(f"{case} ({options.trainer}):", describe(*measure(case, options.trainer, *flags)), flush=True)
            if options.against:
                print(
                    "  the other:",
                    describe(*measure(case, options.trainer, *flags, program=options.against)),
                    flush=True,
                )
        if options.truth:
            # Most cases share the baseline of `identical`.
            sides = slice(None) if CASES[case][0] or case == "filter" else slice(1, None)
            trials = measure(case, options.trainer, "--full", "--max-runs=1", sides=sides)[1]
            runs = [f"{run.device_seconds:.1f} s and {run.host_memory / 2**20:.0f} MiB" for run in trials.itertuples()]
            print("  full runs:", ", then ".join(runs), flush=True)


if __name__ == "__main__":
    main()
