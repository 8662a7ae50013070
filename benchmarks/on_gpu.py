"""Checks fms-perf on this machine's GPU, with default settings and no network, and prints a table.

    python -m benchmarks.on_gpu PYTHON FOLDER [CHECK ...]

PYTHON has torch, transformers and accelerate. FOLDER keeps every run with its logs, and a trace for the tests.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from fms_perf.judge.measuring import figures
from fms_perf.trial import Trial

HERE = Path(__file__).parent.absolute()
GIB, MEMORY_OF_A_T4 = 2**30, 14.5
SANTACODER = {"model_type": "gpt_bigcode", "n_embd": 2048, "n_layer": 24, "n_head": 16, "n_positions": 2048}


def compare(name, envs, workload=None):
    """The comparison of the first of these environments with each other one, and all their trials."""
    variants = [{"name": side, "python": PYTHON, "env": env} for side, env in envs.items()]
    spec = json.dumps({"spec": {"variants": variants, "workload": workload or {}}})
    command = [sys.executable, "-m", "fms_perf", "run", "-f", "-", "-o", "json", "--results", FOLDER / name]
    with (FOLDER / f"{name}.log").open("w") as log:
        done = subprocess.run(command, input=spec, stdout=subprocess.PIPE, stderr=log, text=True)
    result = json.loads(done.stdout)
    trials = [Trial.model_validate_json(path.read_text()) for path in (FOLDER / name).glob("*/*/trials/*.json")]
    assert not result["error"], result["error"]
    return result["comparisons"], [trial for trial in trials if not trial.slot.stage]


def planted(name, faults, workload=None):
    path = {"PYTHONPATH": str(HERE / "plants")}
    return compare(name, {fault: path | {"GPU_PLANT": fault} for fault in ("none", *faults)}, workload)[0]


def changes(comparison):
    metrics = (name for name in ("step_time", "full_run_time", "gpu_memory") if name in comparison["metrics"])
    figures = ", ".join(f"{name} {comparison['metrics'][name]['change']:+.1%}" for name in metrics)
    return f"{comparison['verdict']} in {comparison['pairs']} pairs: {figures}"


def blames(comparison, source):
    """A row on whether it is a regression whose first cause holds this text."""
    cause = next(iter(comparison["causes"]), {"source": None, "summary": "no cause"})
    is_right = comparison["verdict"] == "regression" and source in (cause["source"] or "")
    return comparison["candidate"], is_right, f"{changes(comparison)}; {cause['summary']}"


def identical():
    [comparison], trials = compare("identical", {"one": {}, "other": {}})
    memory = comparison["metrics"]["gpu_memory"]["baseline"] / GIB
    busy = [figure["value"] for figure in comparison["gpu"] if figure["quantity"] == "utilisation"]
    yield "identical sides", comparison["verdict"] == "unchanged", changes(comparison)
    yield "default workload fits", memory < MEMORY_OF_A_T4, f"{memory:.1f} GiB"
    yield "default workload loads", min(busy, default=0) > 0.8, f"busy {min(busy, default=0):.0%}"
    turns, others = (
        [figures.of(trial).step_time for trial in trials if bool(trial.took_turns_from) == took]
        for took in (True, False)
    )
    ratio = statistics.median(turns) / statistics.median(others)
    yield "taking turns", abs(ratio - 1) < 0.025, f"steps of {statistics.median(turns) * 1000:.0f} ms, {ratio - 1:+.1%}"


def lines():
    math, logits, kept = planted("lines", ["math", "logits", "kept"])
    yield blames(math, "scaled_dot_product_attention")
    yield blames(logits, "# logits")
    yield blames(kept, "# kept")


def flush():
    workload = {
        "modelConfig": SANTACODER | {"vocab_size": 49280},
        "args": {"torch_dtype": "bfloat16", "per_device_train_batch_size": 4},
        "dataset": {"source": "random-tokens", "length": 512},
    }
    yield blames(*planted("flush", ["flush"], workload), "# flush")


def whole_run(loop="trainer"):
    command = [PYTHON, str(HERE / "planted_run.py"), loop, "1000"]
    [comparison], trials = compare(loop, {"none": {}, "callback": {"PLANT": "callback"}}, {"command": command})
    began, output = time.perf_counter(), {"FMS_PERF_OUTPUT_DIR": f"{os.environ.get('TMPDIR', '/tmp')}/{os.getpid()}"}
    printed = subprocess.run(command, env=os.environ | output, capture_output=True, text=True, check=True).stdout
    real, projected = time.perf_counter() - began, comparison["projected_run_time"][0]
    subprocess.run(["rm", "-r", *output.values()], check=True)
    yield (f"late callback, {loop}", *blames(comparison, "# callback")[1:])
    yield f"projection, {loop}", abs(projected / real - 1) < 0.05, f"{projected:.1f} s, and {real:.1f} s for real"
    bare = float(printed.rpartition("mean step")[2])
    probed = statistics.median(figures.of(trial).step_time for trial in trials if trial.slot.variant == "none")
    yield (
        f"probe's cost, {loop}",
        probed / bare < 1.03,
        f"steps of {probed * 1000:.1f} ms, {bare * 1000:.1f} ms without",
    )


def plain_loop():
    return whole_run("plain")


def same_training():
    expected = dict.fromkeys(["none", "eager", "other-masks", "other-order"], "the same")
    expected |= dict.fromkeys(["frozen", "cut-off", "ascent"], "worse")
    env = os.environ | {"DROPOUT": "0.1", "RATE": "1e-5", "STEPS": "3000", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "benchmarks.same_training", PYTHON, *expected, "--at-once", "8"]
    ran, *lines = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    yield "training in bfloat16", "bfloat16" in ran and ran.endswith("[]"), ran
    for line, (change, answer) in zip(lines, expected.items(), strict=True):
        yield f"training: {change}", answer in line, line.partition(": ")[2]


def trace():
    subprocess.run([PYTHON, HERE / "record_trace.py", FOLDER / "checkpointing.json.gz"], check=True)
    yield "trace", True, "recorded"


CHECKS = {check.__name__: check for check in (trace, same_training, identical, lines, flush, whole_run, plain_loop)}

if __name__ == "__main__":
    PYTHON, FOLDER, failed = sys.argv[1], Path(sys.argv[2]).absolute(), False
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[3:] or CHECKS:
        start, rows = time.perf_counter(), []
        try:
            rows.extend(CHECKS[name]())
        except Exception as error:
            rows.append((name, False, repr(error)))
        for check, passed, seen in rows:
            print(
                f"{check:26} {'ok' if passed else 'FAILED':6} {time.perf_counter() - start:4.0f} s  {seen}", flush=True
            )
            failed |= not passed
    sys.exit(failed)
