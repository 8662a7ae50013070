"""`history` as numbers, and its pictures."""

import csv
import io
import json

import pytest

from fms_perf import store
from fms_perf.cli import app
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison, Result
from tests.made_trials import play, spec_of
from tests.nights import NIGHTS, keep


@pytest.fixture
def history(tmp_path, capsys):
    def run(results, output):
        if not store.runs(tmp_path):
            keep(tmp_path, results)
        assert app.execute(["history", f"--results={tmp_path}", "-o", output]) == 0
        printed = capsys.readouterr().out
        return list(csv.DictReader(io.StringIO(printed))) if output == "csv" else printed

    return run


def test_csv_has_every_metric_in_base_units_and_the_runs_that_failed(history):
    rows = history(NIGHTS, "csv")
    assert [row["status"] for row in rows if not row["metric"]] == ["failed"]
    first = {row["metric"]: row for row in rows if row["run"] == rows[0]["run"]}
    for name, metric in NIGHTS[0].comparisons[0].metrics.items():
        numbers = [float(first[name][key]) for key in ("baseline_value", "value", "change", "low", "high")]
        assert numbers == [metric.baseline, metric.candidate, metric.change, *metric.interval]


def test_json_keeps_each_result_and_adds_what_changed_since_the_run_before(history):
    documents = json.loads(history(NIGHTS, "json"))
    assert documents[0]["comparisons"] == NIGHTS[0].document()["comparisons"]
    firsts = [document["trend"][0] for document in documents]
    assert [record["packages"] for record in firsts] == [
        {},
        {"peft": ["1", "2"]},
        {},
        {"transformers": ["1", "2"], "peft": ["2", "1"]},
        {},
        {"torch": ["1", "2"]},
    ]
    assert [record["new_baseline"] for record in firsts] == [False, False, None, False, False, True]


def test_the_page_names_the_step_at_which_a_metric_rose(history):
    page = history(NIGHTS, "html")
    assert page.count("Rose most on 2027-01-18 08:00, with transformers 1 to 2, peft 2 to 1.") == 2


def test_a_regression_in_memory_is_listed_as_one(history):
    metrics = {
        "step_time": MetricChange(baseline=1, candidate=1, change=0, verdict="unchanged"),
        "gpu_memory": MetricChange(baseline=2**30, candidate=2**31, change=1, verdict="regression"),
    }
    result = Result.of([Comparison(baseline="a", candidate="b", verdict="regression", pairs=3, metrics=metrics)])
    assert "GPU memory 2.00 GiB +100.0%" in " ".join(history([result], "table").split())


@pytest.mark.parametrize("spec", [{"matrix": {"gpus": [1, 2]}}, {"concurrency": 2}])
def test_one_variant_has_a_trend_too(history, spec):
    result, *_ = play(spec_of("only", **spec), lambda _: {"step": 0.1}, noise=0)
    values = [float(row["value"]) for row in history([result] * 2, "csv") if row["metric"] == "step_time"]
    assert len(values) >= 2 and values == pytest.approx([0.1] * len(values))
    assert "Step time" in history([], "html")
