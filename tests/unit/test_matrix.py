import json
import math
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf.clients import hub
from fms_perf.errors import UsageError
from fms_perf.spec import files
from fms_perf.spec.matrix import expand


def cells(matrix, require=(), config_of=None, **spec):
    spec = {"variants": [{"name": "a", "image": "example.test/a:1"}], "matrix": matrix, "require": require} | spec
    return expand(files.validate({"spec": spec}).spec, config_of)


def test_the_last_dimension_varies_fastest_and_rules_leave_cells_out():
    rule = "gpus * args.gradient_accumulation_steps <= 8"
    found = cells({"gpus": [1, 2, 4], "args.gradient_accumulation_steps": [1, 4]}, [rule])
    assert [(c.spec.workload.gpus, *c.spec.workload.args.values()) for c in found] == [
        (gpus, steps) for gpus in (1, 2, 4) for steps in (1, 4)
    ]
    assert [c.left_out for c in found] == [None] * 5 + [rule]
    assert not found[0].spec.matrix


def test_any_field_can_vary():
    matrix = {"variants.0.image": ["x"], "dataset.replication": [0.5], "decision.max_runs": [4], "env.A": ["1"]}
    [cell] = cells(matrix, ["dataset.replication < 1 and decision.maxRuns == 4 and env.A in ['1'] and nodes == 1"])
    assert cell.runs
    assert (cell.spec.variants[0].image, cell.spec.decision.max_runs, cell.spec.workload.env) == ("x", 4, {"A": "1"})


def test_a_wrong_value_makes_only_its_cell_invalid():
    good, bad = cells({"gpus": [1, "many"]})
    assert good.runs
    assert "workload.gpus" in bad.invalid and "many" in bad.invalid


def test_named_groups_bring_settings_and_dimensions():
    lora = {"name": "lora", "set": {"args.peft_method": "lora"}, "matrix": {"args.r": [8, 16]}}
    found = cells({"method": [{"name": "full"}, lora, {"name": "pt", "skip": "later"}]}, ["args.r != 16"])
    assert [(c.label, c.reason) for c in found] == [
        ("method=full", None),
        ("method=lora, args.r=8", None),
        ("method=lora, args.r=16", "args.r != 16"),
        ("method=pt", "later"),
    ]
    assert [c.spec.workload.args for c in found[:2]] == [{}, {"peft_method": "lora", "r": 8}]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ({"gpu": [1]}, "did you mean gpus"),
        ({"gpus.count": [1]}, "not a field"),
        ({"variants.3.image": ["x"]}, "not a field"),
        ({"dataset.rws": [1]}, "unknown field"),
        ({"gpus": []}, "no values"),
        ({"gpus": [1, 1]}, "twice"),
        ({"gpus": [1], "workload.gpus": [2]}, "twice"),
        ({"backend": ["job"]}, "cannot vary"),
        ({"x": [{"name": "a", "set": 3}]}, "matrix.x.0.set"),
        ({f"args.a{n}": list(range(10)) for n in range(9)}, "1,000,000,000 cells, and the limit is 50,000"),
    ],
)
def test_a_wrong_matrix_is_refused(matrix, message):
    with pytest.raises(UsageError, match=message):
        cells(matrix)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("gpus = 1", "not an expression"),
        ("gpu > 1", "uses gpu"),
        ("args.typo != 1", "uses args.typo"),
        ("9 ** 9 ** 9", "may use only"),
        ("[x for x in [1]]", "may use only"),
        ("model.upper()", "may use only"),
        ("().__class__", "may use only"),
        ("'a' * 99999999999", "needs numbers"),
        ("'%99999999999d' % 1", "needs numbers"),
        ("1 / (gpus - 1)", "gpus=1: division by zero"),
        ("-" * 1000 + "1", "not an expression|nested"),
    ],
)
def test_a_wrong_or_costly_rule_is_refused(rule, message):
    with pytest.raises(UsageError, match=message):
        cells({"gpus": [1, 2]}, [rule])


def test_the_work_of_all_rules_is_bounded():
    with pytest.raises(UsageError, match="terms"):
        cells({"args.a": list(range(1000))}, [" and ".join(["gpus"] * 100)] * 64)


@given(st.text(alphabet="gpus1 +-*/%()[]<=,.'", min_size=1, max_size=16))
def test_any_rule_is_evaluated_or_refused(rule):
    try:
        assert len(cells({"gpus": [1, 2]}, [rule])) == 2
    except UsageError as error:
        assert "The rule" in str(error)


@given(st.integers(1, 64), st.integers(1, 8), st.integers(1, 2), st.sampled_from([None, 1, 2, 8]))
def test_the_effective_batch_is_met_exactly_or_refused(effective, gpus, nodes, size):
    workload = {"gpus": gpus, "nodes": nodes, "args": {"per_device_train_batch_size": size} if size else {}}
    [cell] = cells({"effectiveBatch": [effective]}, workload=workload)
    assert cell.runs == (effective % (gpus * nodes * (size or 1)) == 0)
    if cell.runs:
        assert math.prod(cell.spec.workload.args.values()) * gpus * nodes == effective
    else:
        assert "does not divide" in cell.invalid


def test_the_expert_parallel_degree_must_divide_gpus_and_experts():
    asked = []

    def config_of(model):
        asked.append(model)
        return {"six": {"num_local_experts": 6}}.get(model)

    found = cells(
        {"model": ["six", "unknown"], "args.fast_moe": [True, [2], 4, 3]}, (), config_of, workload={"gpus": 4}
    )
    gpus = "expert-parallel degree 3 does not divide 4 GPUs"
    experts = "expert-parallel degree 4 does not divide the model's 6 experts"
    assert [cell.invalid for cell in found] == [None, None, experts, gpus, None, None, None, gpus]
    assert asked == ["six", "six", "unknown", "unknown"]


def test_experts_come_from_the_model_config_first_and_degrees_from_variants_too():
    variants = [{"name": "a", "image": "a"}, {"name": "b", "image": "b", "args": {"fast_moe": 2}}]
    workload = {"gpus": 1, "nodes": 2, "model": "m", "modelConfig": {"num_local_experts": 3}}
    [cell] = cells({}, (), lambda _: {"num_local_experts": 8}, variants=variants, workload=workload)
    assert cell.invalid.endswith("3 experts (variant b)")


def test_configs_come_from_a_folder_or_the_hub(tmp_path, monkeypatch, caplog):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.path == "/org/moe/resolve/main/config.json" and self.headers["Authorization"] == "Bearer abc"
            self.send_response(200 if known else 401)
            self.end_headers()
            self.wfile.write(b'{"num_local_experts": 8}')

    (tmp_path / "config.json").write_text(json.dumps({"num_experts": 4}))
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_TOKEN", "abc")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        try:
            assert hub.model_config(str(tmp_path)) == {"num_experts": 4}
            assert hub.model_config("org/moe") == {"num_local_experts": 8}
            assert hub.folder_config("org/moe") is None
            assert hub.model_config("org/gated") is None
        finally:
            server.shutdown()
    assert "'org/gated' were not counted, as the hub answered 401" in caplog.text
