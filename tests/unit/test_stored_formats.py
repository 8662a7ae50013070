"""What users have stored must keep opening, whole. These runs were stored by the first release."""

import json
from pathlib import Path

import pytest

import fms_perf
from fms_perf import report, store
from tests.fake_backend import command

STORED = Path(__file__).parents[1] / "data/format-1"
# Each run's kind, which that release did not store; its exit code; and something that its report must say.
RUNS = {
    "flush": ("comparison", 1, "cudaMalloc"),
    "profiled": ("comparison", 1, "Regression: new has step time +"),
    "failed": ("comparison", 3, "ValueError: bad"),
    "matrix": ("measurement", 0, "out-of-memory"),
    "together": ("concurrency", 4, "beside the other jobs"),
    "sweep": ("sweep", 0, "Highest train_samples_per_second: --step 0.01"),
    "bisection": ("bisection", 1, "v3"),
}


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then, strict=True))
    return now == then


@pytest.mark.parametrize("name", RUNS)
def test_format_1_opens_with_every_value(name):
    [run] = store.runs(STORED / name)
    records = {run.path / "result.json": run.result()} | {run.trial_folder / f"{t.name}.json": t for t in run.trials()}
    assert len(records) == 1 + len(list(run.trial_folder.iterdir())) > 2
    for path, record in records.items():
        assert holds(record.model_dump(mode="json"), json.loads(path.read_text())), path
    assert holds(run.benchmark().model_dump(mode="json"), json.loads((run.path / "benchmark.json").read_text()))
    assert run.result().kind == RUNS[name][0]
    assert RUNS[name][2] in report.render(run.result(), "html", run.trials())


@pytest.mark.parametrize("output", ["table", "json", "markdown", "csv", "junit"])
def test_format_1_is_reported_with_its_exit_code(output):
    for name, (_, code, _) in RUNS.items():
        done = command("report", name, f"--results={STORED}", f"-o={output}")
        assert done.stdout and "Skipping" not in done.stderr and done.code == code, name


def test_format_1_is_listed_loaded_and_compared():
    assert len(json.loads(command("history", f"--results={STORED}", "-o=json").stdout)) == len(RUNS)
    assert len(fms_perf.load(STORED)) == len(list(STORED.glob("*/*/trials/*.json")))
    [run] = store.runs(STORED / "profiled")
    assert command("compare", f"{run.path}:old", f"{run.path}:new").code == 1
