"""Every front end shows the same worst comparison and the same status."""

import json
from types import SimpleNamespace
from typing import get_args

import pytest

from fms_perf import report
from fms_perf.controller.status import Reporter
from fms_perf.nightly import summary
from fms_perf.result import cells, order, severity, table
from fms_perf.result.changes import MetricChange, Verdict
from fms_perf.result.model import Comparison, Result
from tests.fake_backend import command


def comparison(name, verdict="regression", **changes):
    metrics = {
        metric: MetricChange(
            baseline=1, candidate=1 + by, change=by, verdict=verdict if abs(by) > 0.05 else "unchanged"
        )
        for metric, by in changes.items()
    }
    outcomes = ("ok", "ok" if changes else "gpu-oom")
    return Comparison(baseline="old", candidate=name, verdict=verdict, pairs=3, metrics=metrics, outcomes=outcomes)


def status_of(result):
    written = []
    cluster = SimpleNamespace(namespace="n", patch=lambda *given: written.append(given[2]) or {}, create=lambda *_: {})
    Reporter(cluster, {"metadata": {"name": "b", "uid": "1", "generation": 1}}).finished(result, 6)
    return written[0]["status"]


@pytest.mark.parametrize("metric", ["step_time", "gpu_memory", "full_run_time"])
def test_the_report_the_status_and_the_webhook_lead_with_the_largest_regression(metric):
    worst = comparison("worst", **{"step_time": 0.001, metric: 3.01})
    result = Result.of([comparison("mild", step_time=0.099), worst, comparison("fast", "improvement", step_time=-0.9)])
    status = status_of(result)
    assert [each["candidate"] for each in status["comparisons"]] == ["worst", "mild", "fast"]
    for text in report.render(result, "table").splitlines()[0], status["message"], summary.sentence(result):
        assert "+301.0%" in text and "+9.9%" not in text


def test_a_failure_comes_before_any_change_and_a_gain_does_not_count_as_a_loss():
    mixed = comparison("mixed", step_time=0.1)
    gain = MetricChange(baseline=1, candidate=0.1, change=-0.9, verdict="improvement")
    mixed = mixed.model_copy(update={"metrics": mixed.metrics | {"gpu_memory": gain}})
    ranked = order.worst_first([mixed, comparison("slow", step_time=0.5), comparison("crashes")])
    assert [each.candidate for each in ranked] == ["crashes", "slow", "mixed"]


def test_a_pass_says_in_the_status_what_it_does_not_cover():
    passed = comparison("new", "unchanged", step_time=0.01).model_copy(update={"not_covered": ["evaluation"]})
    assert status_of(Result.of([passed, passed]))["message"].endswith("+1.0%. Not covered: evaluation.")


@pytest.mark.parametrize(
    ("verdict", "error", "status", "code"),
    [
        (None, None, "measured", 0),
        ("inconclusive", None, "inconclusive", 4),
        ("unchanged", "no GPU", "failed", 3),
        ("regression", "no GPU", "regression", 1),
    ],
)
def test_status_and_exit_code(verdict, error, status, code):
    result = Result(verdict=verdict, error=error)
    assert (result.status, result.exit_code, result.could_not_run) == (status, code, code == 3)


def test_every_status_has_its_own_rank():
    words = {*get_args(Verdict), *get_args(table.Status), *get_args(cells.Status)} - {"ran"}
    assert len({severity.rank(word) for word in words}) == len(words)


def test_json_keeps_the_findings_of_two_tables(tmp_path):
    for name, rows in ("a", "m,100\nm,101\nn,5"), ("b", "m,100\nn,5"):
        (tmp_path / f"{name}.csv").write_text(f"model,train_tokens_per_second\n{rows}\n")
    document = json.loads(command("compare", tmp_path / "a.csv", tmp_path / "b.csv", "-o=json").stdout)
    assert document["kind"] == "tables" and "repeats" in [finding["kind"] for finding in document["findings"]]
