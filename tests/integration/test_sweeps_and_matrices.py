"""`sweep` and `run` as a user starts them, on this machine."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import yaml

STANDIN = Path(__file__).parents[1] / "standin_trainer" / "train.py"
COMMAND = [sys.executable, "-m", "fms_perf"]
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def fms_perf(folder, *arguments):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    return subprocess.run([*COMMAND, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def table(done):
    assert done.returncode == 0, done.stderr
    lines = [line for line in done.stdout.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return header, rows


def test_which_trainer_settings_are_fastest(tmp_path):
    slow = "--optim adamw_torch --gradient_accumulation_steps 1 --tf32 0"
    fast = "--optim adafactor --gradient_accumulation_steps 8 --bf16"
    base = f""" \\
    {Path(__file__).with_name("small_seq2seq.py")} --output_dir output_dir --do_train --label_smoothing 0.1 \\
    --logging_strategy no --save_strategy no --per_device_train_batch_size 1 --num_train_epochs 1 \\
    --overwrite_output_dir --learning_rate 1e-2 --report_to none --use_cpu \\
    """
    done = fms_perf(
        tmp_path,
        *("sweep", "--base-cmd", base, "--target-metric-key", "train_samples_per_second", "--repeat-times", "1"),
        *("--variations", f"{slow}|{fast}", "--report-metric-keys", "train_loss", "--base-variation", slow),
        *("--image", "transformers==4.37.2"),
    )
    header, (first, second) = table(done)
    assert header == ["Variation", "Train samples per second", "Diff %", "Train loss"]
    assert (first[0], first[2], second[0]) == (slow, "0", fast)
    assert abs(int(second[2]) - 100 * (float(second[1]) / float(first[1]) - 1)) < 1
    assert re.fullmatch(r"\d\.\d\d", first[3]) and first[3] != second[3]
    assert "transformers: 4.37.2" in done.stdout and "fms-perf sweep --base-cmd" in done.stdout


def test_several_dimensions_with_repeats_and_a_failure(tmp_path):
    (tmp_path / "train.py").write_bytes(STANDIN.read_bytes())
    done = fms_perf(
        tmp_path,
        *("sweep", "--variations", "--step 0.05|--step 0.002 --gradient_accumulation_steps 8", "|--fail_at 1"),
        *("--base-cmd", f"train.py --steps 4 --fail_at 9 --fail '{OOM}'", "--repeat-times", "2", "--verbose"),
        *("--output_dir", "kept"),
    )
    header, rows = table(done)
    assert header == [
        "Variation",
        "Train samples per second",
        "Diff %",
        "Interval",
        "Diff interval",
        "Runs",
        "Standing",
    ]
    assert [(row[2], row[5]) for row in (rows[0], rows[1], rows[3])] == [("0", "2"), ("-", "0"), ("-", "0")]
    assert (rows[1][1], rows[2][6]) == ("gpu-oom", "best")
    assert "the effective batch, from 4 to 32" in done.stdout and "Tried to allocate" in done.stdout
    assert "'train_runtime'" in done.stderr
    assert len(list(tmp_path.glob("kept/sweep/*/trials/*.json"))) == 6


def test_a_killed_sweep_resumes_without_repeating_a_finished_trial(tmp_path):
    (tmp_path / "train.py").write_text(
        "import json, os, sys, time\n"
        "print(sys.argv[-1], file=open('started', 'a'), flush=True)\n"
        "while len(open('started').readlines()) == 4 and not os.path.exists('killed'): time.sleep(0.01)\n"
        "json.dump({'speed': int(sys.argv[-1])}, open(sys.argv[2] + '/all_results.json', 'w'))\n"
    )
    arguments = ["sweep", "--base-cmd", "train.py", "--variations", "--n 1|--n 2|--n 3", "--repeat-times", "2"]
    arguments += ["--target-metric-key", "speed"]
    started = tmp_path / "started"
    with subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path) as process:
        while process.poll() is None and not (started.exists() and len(started.read_text().split()) == 4):
            time.sleep(0.02)
        process.kill()
    (tmp_path / "killed").touch()
    stored = {path: path.read_bytes() for path in tmp_path.glob("output_benchmark/*/*/trials/*.json")}
    assert len(stored) == 3

    _, rows = table(fms_perf(tmp_path, *arguments))
    assert [(row[2], row[5]) for row in rows] == [("0", "2"), ("100", "2"), ("200", "2")]
    assert started.read_text().split() == ["1", "2", "3", "3", "3", "2", "1"]  # only the one that was cut off, again
    assert all(path.read_bytes() == data for path, data in stored.items())


def test_one_more_experiment_runs_out_of_memory(tmp_path):
    (tmp_path / "moe").mkdir()
    (tmp_path / "moe" / "config.json").write_text('{"num_local_experts": 6}')

    def run(failing, *flags):
        configs = [{"name": "none", "set": {}}, *({"name": f"ep{n}", "set": {"args.fast_moe": [n]}} for n in (1, 2, 4))]
        next(config for config in configs if config["name"] == failing)["set"]["args.fail"] = OOM
        spec = {
            "variants": [{"name": "here", "python": sys.executable}],
            "workload": {"command": ["python", str(STANDIN)], "model": "./moe", "args": {"step": 0.001}},
            "matrix": {"framework_config": configs, "gpus": [1, 4]},
            "require": ["gpus == 1 or framework_config in ['ep2', 'ep4']"],
            "decision": {"steps": 5},
        }
        (tmp_path / "moe.yaml").write_text(yaml.safe_dump({"metadata": {"name": "moe"}, "spec": spec}))
        return fms_perf(tmp_path, "run", "-f", "moe.yaml", *flags)

    before = run("ep1", "-o", "csv")
    assert before.returncode == 0, before.stderr
    assert "8 cells: 3 to run, 3 invalid, 2 left out" in before.stderr
    assert "degree 4 does not divide the model's 6 experts" in before.stderr
    assert len(list(tmp_path.glob("fms-perf-results/moe/*/trials/*.json"))) == 3
    (tmp_path / "before.csv").write_text(before.stdout)
    [stored] = tmp_path.glob("fms-perf-results/moe/*")

    for reference in "before.csv", stored:
        after = run("none", "--reference", reference, "-o", "json")
        result = json.loads(after.stdout)
        assert (after.returncode, result["verdict"]) == (1, "regression")
        changed = {
            row["key"]["framework_config"]: row["status"] for row in result["rows"] if row["key"]["num_gpus"] == 1
        }
        assert (changed["none"], changed["ep1"]) == ("newly-failing", "fixed")
        assert len(result["rows"]) == 6
        assert [cell["status"] for cell in result["cells"]] == [
            *("out-of-memory", "left-out", "ran", "left-out"),
            *("invalid", "ran", "invalid", "invalid"),
        ]
