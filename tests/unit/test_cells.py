import os
from pathlib import Path

import pytest

from fms_perf import report, tables
from fms_perf.cli import preview
from fms_perf.cli.options import BenchmarkFlags
from fms_perf.errors import UsageError
from fms_perf.judge.cells import account
from fms_perf.judge.recorded import reference
from fms_perf.report import cells as cell_report
from fms_perf.report.blocks import Table
from fms_perf.result.model import Result
from fms_perf.spec import files
from fms_perf.spec.matrix import expand
from fms_perf.trial import Environment, Rank, Slot, Trial

GIB = 2**30
BATCH = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}


def benchmark(matrix, **spec):
    return files.validate({"spec": {"variants": [{"name": "a"}], "matrix": matrix} | spec})


def trial(cell, outcome="ok", step=0.5, variant="a", ranks=2, **slot):
    steps = {"seconds": [step] * 25, "tokens": [80] * 25, "padded_tokens": [100] * 25}
    rank = Rank(**steps, peak_gpu_memory=40 * GIB, peak_gpu_reserved=60 * GIB)
    return Trial(
        name="t",
        slot=Slot(variant=variant, cell=cell, **slot),
        outcome=outcome,
        probed=True,
        ranks=[rank] * ranks,
        arguments=BATCH,
        environment=Environment(gpu_memory=80 * GIB),
    )


def result_of(*outcomes):
    cells = expand(benchmark({"args.size": list(range(len(outcomes)))}).spec)
    trials = [trial(i, step=o) if isinstance(o, float) else trial(i, o) for i, o in enumerate(outcomes) if o]
    return Result(cells=account(cells, trials))


def test_every_cell_is_accounted_for():
    matrix = {"args.fast_moe": [1, 3], "args.size": [0, 1, 2, 3, 4]}
    cells = expand(benchmark(matrix, require=["args.size != 4"], workload={"gpus": 2}).spec)
    trials = [trial(0), trial(0, step=9, stage="profile"), trial(1, "gpu-oom"), trial(2, "error"), trial(3, "evicted")]
    found = account(cells, trials)
    statuses = ["ran", "out-of-memory", "failed", "not-run", "left-out", *["invalid"] * 4, "left-out"]
    assert [cell.status for cell in found] == statuses
    assert found[0].metrics == {
        "step_time": 0.5,
        "samples_per_second": 32,
        "tokens_per_second": 320,
        "padded_tokens_per_second": 400,
        "gpu_memory": 40 * GIB,
        "gpu_headroom": 0.25,
    }
    assert found[0].row()["train_tokens_per_second"] == 200
    text = report.render(Result(cells=found), "table")
    assert "10 cells: 1 ran, 1 out of memory, 4 invalid, 2 left out, 1 failed otherwise, 1 not run." in text
    assert "does not divide 2 GPUs" in text and "25%" in text


def test_two_hundred_cells_come_in_parts_without_their_shared_columns():
    cells = expand(benchmark({"model": list("abcde"), "nodes": [1], "args.size": list(range(40))}).spec)
    blocks = cell_report.blocks(Result(cells=account(cells, [trial(cell.index) for cell in cells])))
    parts = [block for block in blocks if isinstance(block, Table)]
    assert [(part.header[:2], len(part.rows)) for part in parts] == [(["size", "step time"], 40)] * 5


def test_the_preview_lists_cells_reasons_and_cost(capsys):
    variants = [{"name": "a"}, {"name": "b"}]
    preview.show(benchmark({"gpus": [1, 2, 4], "args.fast_moe": [2]}, variants=variants, require=["gpus < 4"]))
    printed = capsys.readouterr()
    text = " ".join(printed.err.split())
    assert not printed.out
    assert "does not divide 1 GPU" in text and "left out by gpus < 4" in text
    assert "3 cells: 1 to run, 1 invalid, 1 left out. Measuring takes 6 to 60 trials" in text
    with pytest.raises(UsageError, match="does not divide 1 GPU"):
        preview.show(benchmark({}, workload={"args": {"fast_moe": 2}}))


def test_a_reference_shows_what_newly_fails_and_what_was_fixed():
    before = reference.table_of(result_of(0.5, 0.5, "gpu-oom", "gpu-oom", 0.5).cells, "before")
    result = reference.against(before, result_of(0.5, "gpu-oom", 0.5, "gpu-oom", 1.0))
    statuses = {row["key"]["args.size"]: row["status"] for row in result.table.rows}
    assert statuses == {0: "unchanged", 1: "newly-failing", 2: "fixed", 3: "still-failing", 4: "regression"}
    assert result.exit_code == 1


@pytest.mark.parametrize("outcome", ["evicted", None])
def test_a_cell_that_was_not_tried_is_neither_a_pass_nor_a_regression(outcome):
    before = reference.table_of(result_of(0.5, 0.5, 0.5).cells, "before")
    assert reference.against(before, result_of(0.5, 0.5, outcome)).verdict == "inconclusive"


def test_mixtral_newly_runs_out_of_memory_against_the_upstream_table():
    if not (data := os.environ.get("FMS_PERF_TEST_DATA")):
        pytest.skip("FMS_PERF_TEST_DATA does not name fms-acceleration's files")
    flags = BenchmarkFlags(gpus="8", set=["effectiveBatch=128", "require='Mixtral' in model"])
    cells = expand(flags.from_file(f"{data}/tables/scenarios-moe.yaml").spec)
    trials = [
        trial(c.index, "gpu-oom" if c.key["framework_config"] == "none" else "ok", 0.1, "fms-hf-tuning", 8)
        for c in cells
        if c.runs
    ]
    before = tables.read(Path(data, "tables", "moe-pr126.before.csv"))
    result = reference.against(before, Result(cells=account(cells, trials)))
    first = result.table.rows[0]
    assert (first["status"], first["key"]["framework_config"], first["reason"]) == ("newly-failing", "none", "gpu-oom")
    assert (result.table.counts["newly-failing"], result.table.counts["new"], result.exit_code) == (1, 0, 1)
