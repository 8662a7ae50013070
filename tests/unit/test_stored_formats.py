"""What users have stored must keep opening, whole."""

import json
from pathlib import Path

import fms_perf
from fms_perf import report, store

STORED = Path(__file__).parents[1] / "data/format-1"


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_format_1_opens_with_every_value():
    [run] = store.runs(STORED)
    records = {run.path / "result.json": run.result()} | {run.trial_folder / f"{t.name}.json": t for t in run.trials()}
    assert len(records) == 1 + len(list(run.trial_folder.iterdir())) > 2
    for path, record in records.items():
        assert holds(record.model_dump(mode="json"), json.loads(path.read_text())), path
    assert run.benchmark().spec.workload.dataset.source == "random-tokens"
    assert "cudaMalloc" in report.render(run.result(), "html", run.trials())
    assert set(fms_perf.load(STORED).outcome) == {"ok"}
