import csv
import os
from pathlib import Path

import pytest

from fms_perf.cli.options import BenchmarkFlags
from fms_perf.errors import UsageError
from fms_perf.judge.cells import account
from fms_perf.spec import files
from fms_perf.spec.matrix import expand
from fms_perf.tables.columns import IDENTITY

TEXT = """\
data_processing: {dataset_name: some/data}
scenarios:
  - name: tuned
    framework_config: [null, accelerated-peft-bnb-foak-padding-free, foak-fast-kernels-liger]
    arguments:
      model_name_or_path: [org/a]
      learning_rate: 5e-5
      packing: False
      max_steps: null
      accelerator_config: some/file.json
  - {name: large, slow: True, arguments: {model_name_or_path: org/b}}
"""


def read(text, **flags):
    return BenchmarkFlags(**flags).benchmark(files.read_document(text.encode(), "s.yaml"))


@pytest.fixture
def tables():
    if not (folder := os.environ.get("FMS_PERF_TEST_DATA")):
        pytest.skip("FMS_PERF_TEST_DATA does not name fms-acceleration's files")
    return Path(folder, "tables")


def test_settings_are_carried_over_or_named(caplog):
    benchmark = read(TEXT, gpus="2", set=["effectiveBatch=8"])
    plain, tuned, liger, slow = expand(benchmark.spec)
    args = plain.spec.workload.args
    assert (args["learning_rate"], args["packing"], args["max_steps"]) == (5e-5, False, -1)
    assert (args["per_device_train_batch_size"], plain.spec.workload.model) == (4, "org/a")
    assert {name: value for name, value in tuned.spec.workload.args.items() if name not in args} == {
        "bnb_qlora": ["nf4"],
        "fast_kernels": [True, True, True],
        "fused_lora": ["bitsandbytes", True],
        "padding_free": ["huggingface"],
    }
    assert "no settings" in liger.left_out and "slow" in slow.left_out
    assert len(caplog.messages) == 3
    assert all(name in caplog.text for name in ("data_processing", "accelerator_config", "foak-fast-kernels-liger"))
    assert files.validate(benchmark.document()) == benchmark


def test_a_slow_scenario_runs_when_a_rule_asks_for_it():
    cells = expand(read(TEXT, set=["require=[scenario == 'large']"]).spec)
    assert {cell.key["scenario"] for cell in cells if cell.runs} == {"large"}


@pytest.mark.parametrize(
    ("text", "message"),
    [("scenarios: [{name: a}]", "scenarios.0.arguments"), ("scenarios: [{name: a, arguments: {}}]", "model_name")],
)
def test_a_broken_scenario_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def identities(rows):
    return sorted(tuple(str(row.get(name) or "") for name in IDENTITY) for row in rows)


def test_the_default_scenarios_are_the_124_rows_of_the_reference_table(tables):
    cells = expand(read((tables / "scenarios.yaml").read_text()).spec)
    assert len(cells) == 124 and all(cell.runs for cell in cells)
    reference = csv.DictReader((tables / "dense-pr106.after.csv").read_text().splitlines())
    assert identities(cell.row() for cell in account(cells, [])) == identities(reference)


def test_the_moe_scenarios_lose_just_the_cells_that_cannot_work(tables):
    text = (tables / "scenarios-moe.yaml").read_text()
    experts = {"granite": 40, "moe-7b": 62, "Mixtral": 8}  # stands in for the hub
    cells = expand(
        read(text, gpus="1,2,4,8", set=["effectiveBatch=128", "require=[(gpus == 8) == ('Mixtral' in model)]"]).spec,
        lambda model: {"num_local_experts": next(count for name, count in experts.items() if name in model)},
    )
    reasons = [cell.invalid for cell in cells if cell.invalid and not cell.left_out]
    assert (sum("GPU" in reason for reason in reasons), sum("62 experts" in reason for reason in reasons)) == (18, 3)
    # Upstream's table has every cell that can work, but for the one that ran out of memory.
    reference = [*csv.DictReader((tables / "moe-pr126.after.csv").read_text().splitlines())]
    reference.append(reference[-1] | {"framework_config": "none"})
    assert identities(cell.row() for cell in account([c for c in cells if c.runs], [])) == identities(reference)
