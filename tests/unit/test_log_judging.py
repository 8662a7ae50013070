"""Recorded runs and our own tables: keys, the allowance for false alarms, and failures among good runs."""

import random

import pytest

from fms_perf import tables
from fms_perf.judge.recorded import matching, reference, rows, unpaired
from fms_perf.report import export
from fms_perf.result.cells import CellResult
from fms_perf.result.model import Result
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Measurement


def matrix(dimension, values, times, variant="new"):
    cells = [
        CellResult(key={dimension: value}, variant=variant, status="ran", outcome="ok", metrics={"step_time": time})
        for value, time in zip(values, times, strict=True)
    ]
    return Result(kind="measurement", cells=cells)


def saved(result, folder):
    (folder / "reference.csv").write_text(export.csv_text(result))
    return tables.read(folder / "reference.csv")


@pytest.mark.parametrize(
    "dimension",
    ["node", "host", "args.seed", "run", "index", "status", "memory", "runtime", "outcome", "variant", "step_time",
     "env.MODEL", "variants.0.args.peft_method"],
)  # fmt: skip
@pytest.mark.parametrize("values", [(1, 2, 3), ("sum", "mean", "failed"), ("1.1", "1.10", "A")], ids=str)
def test_our_own_csv_reads_back_with_its_own_keys(dimension, values, tmp_path):
    before, after = matrix(dimension, values, [1, 1, 1], "old"), matrix(dimension, values, [1, 1.25, 1])
    diffs = [
        reference.against(saved(before, tmp_path), after).table,
        reference.against(reference.table_of(before.cells, "earlier"), after).table,
        rows.compare(saved(before, tmp_path), saved(after, tmp_path)),
    ]

    for diff in diffs:
        assert [row["status"] for row in diff.rows] == ["regression", "unchanged", "unchanged"]
        assert list(map(str, diff.rows[0]["key"].values())) == [str(values[1])]


def test_a_dimension_that_only_later_cells_have_is_a_key_too(tmp_path):
    def nested(times):
        return Result(cells=[*matrix("group", ["a"], [1]).cells, *matrix("seed", [1, 2, 3], times).cells])

    assert (
        rows.compare(saved(nested([1, 1, 1]), tmp_path), saved(nested([1, 1.25, 1]), tmp_path)).verdict == "regression"
    )


def test_a_reference_takes_the_threshold():
    before, after = reference.table_of(matrix("gpus", [1], [1]).cells, "earlier"), matrix("gpus", [1], [1.07])

    assert reference.against(before, after, DecisionRule()).verdict == "unchanged"
    assert reference.against(before, after, DecisionRule(threshold=0.05)).verdict == "regression"


def run(seconds, outcome="ok"):
    return Measurement(outcome=outcome, metrics={"train_runtime": seconds, "train_steps_per_second": 100 / seconds})


def test_the_cells_of_a_matrix_share_the_allowance_for_false_alarms():
    luck = random.Random(6)

    def side():
        cells = {str(cell): {"v": [run(luck.lognormvariate(4, 0.03)) for _ in range(3)]} for cell in range(20)}
        return matching.Runs("runs", cells)

    # Judged each for itself, one such matrix in five has a false regression.
    assert sum(matching.compare(side(), side(), DecisionRule()).verdict == "regression" for _ in range(50)) <= 4


@pytest.mark.parametrize("outcome", ["gpu-oom", "diverged"])
@pytest.mark.parametrize(
    ("failures", "verdict"),
    [((0, 3), "regression"), ((0, 1), "inconclusive"), ((1, 2), "inconclusive"), ((1, 1), "unchanged")],
)
def test_a_candidate_that_fails_more_often_does_not_pass(outcome, failures, verdict):
    sides = [[run(100 + n / 10, outcome if n < failed else "ok") for n in range(6)] for failed in failures]

    assert unpaired.compare(("a", "b"), *sides).verdict == verdict
