import codecs

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fms_perf.cli.options import BenchmarkFlags
from fms_perf.errors import UsageError
from fms_perf.spec import files, yaml_values
from fms_perf.spec.matrix import expand

TEXT = """\
apiVersion: fms-perf.dev/v1alpha1
kind: Benchmark
metadata: {name: 2024}
spec:
  variants:
    - {name: 1.10, image: 0123456}
    - {name: no, image: 12e3456, env: {DEBUG: on}}
  workload:
    args: {learning_rate: 5e-5, save_strategy: no, bf16: no, run_name: 2024-05-01, note: "1e3", at: 1:30}
  matrix:
    args.logging_strategy: [no, steps]
    variants.1.image: [1.10, 1.1]
"""


def read(data, **flags):
    data = data.encode() if isinstance(data, str) else data
    return BenchmarkFlags(**flags).benchmark(files.read_document(data, "b.yaml"), "b.yaml")


def test_values_are_read_as_they_were_meant():
    spec = read(TEXT).spec
    assert [(v.name, v.image) for v in spec.variants] == [("1.10", "0123456"), ("no", "12e3456")]
    assert spec.variants[1].env == {"DEBUG": "on"}
    assert spec.workload.args == {
        "learning_rate": 5e-5,
        "save_strategy": "no",
        "bf16": False,
        "run_name": "2024-05-01",
        "note": "1e3",
        "at": "1:30",
    }
    assert spec.matrix == {"args.logging_strategy": ["no", "steps"], "variants.1.image": ["1.10", "1.1"]}


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-16"),
        f"# a comment\n---\n{TEXT}---\n",
        f"kind: Secret\n---\n{TEXT}",
        TEXT + "status: {verdict: unchanged}\n",
    ],
)
def test_files_as_people_save_them(data):
    assert read(data) == read(TEXT)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        ("- a\n", "does not hold a Benchmark"),
        ("spec:\nvariants: []\n", "`spec` must be a mapping"),
        ("spec: [a]\n", "`spec` must be a mapping"),
        ("kind: Job\nspec: {}\n", "only Job"),
        (f"{TEXT}---\n{TEXT}", "2 documents"),
        (TEXT + "  workload: {}\n", "line 13: 'workload' appears twice"),
        (TEXT.replace("  workload", "\tworkload"), "line 8.*indent with spaces"),
        (TEXT.replace('"1e3"', "\u201cx\u201d"), "line 9: .* word processor"),
        (TEXT.replace('"1e3"', "010"), "octal"),
        (TEXT.replace('"1e3"', ".nan"), "finite"),
        (TEXT.replace('"1e3"', "9" * 5000), "more than 100 digits"),
        (TEXT.replace('"1e3"', "!!python/name:os.system x"), "has no meaning"),
        (TEXT.replace("workload", "worklaod"), "did you mean workload"),
        (TEXT.replace("2024-05-01", "caf\xe9").encode("cp1252"), "Save it as UTF-8"),
        (b"\x00\x01\x02", "not UTF-8 text"),
        pytest.param(BOMB, "aliases", id="alias bomb"),
        pytest.param("spec: &s {a: *s}", "alias of itself", id="cycle"),
        pytest.param("[" * 1000, "nested", id="deep"),
        pytest.param("#" * (yaml_values.MAX_BYTES + 1), "2 MiB", id="large"),
    ],
)
def test_bad_files_name_the_cause(data, message):
    with pytest.raises(UsageError, match=message):
        read(data)


def test_quoted_arguments_reach_the_trainer_as_numbers_and_switches():
    quoted = {
        "r": "4",
        "lr": "5e-5",
        "packing": "False",
        "run_name": "7",
        "resume_from_checkpoint": "false",
        "x": "1.10",
    }
    written = yaml.safe_dump({"spec": {"variants": [{"name": "a"}], "workload": {"args": quoted}}}, default_style='"')
    args = files.validate(files.read_document(written.encode(), "x")).spec.workload.args
    assert args == quoted | {"r": 4, "lr": 5e-5, "packing": False}


def test_setting_a_value_leaves_its_alias_alone():
    text = "spec: {variants: [&v {name: a, image: x, args: &s {r: 1}}, {<<: *v, name: b, args: *s}]}"
    first, second = read(text, set=["variants.1.args.r=2"]).spec.variants
    assert (first.args, second.args, second.image) == ({"r": 1}, {"r": 2}, "x")


def test_flags_beat_the_file_and_its_matrix():
    text = "spec: {variants: [{name: a}], decision: {max_runs: 3}, matrix: {workload.gpus: [1, 2], args.r: [1, 2]}}"
    assert read(text, max_runs=7).spec.decision.max_runs == 7
    assert {cell.spec.workload.gpus for cell in expand(read(text, gpus="4").spec)} == {4}
    assert {cell.spec.workload.gpus for cell in expand(read(text, gpus="4,8").spec)} == {4, 8}


@given(st.text(alphabet="ab1e0.:-,[]{}&*!<|>'\"#? \n", max_size=30) | st.binary(max_size=20))
def test_anything_is_a_value_or_a_usage_error(text):
    try:
        files.parse_yaml(text, "x")
    except UsageError as error:
        assert str(error).startswith("x")


@given(st.dictionaries(st.text("abc"), st.integers() | st.booleans() | st.floats(-1e30, 1e30) | st.text("no1.:- ")))
def test_what_yaml_writes_is_read_back(args):
    assert files.parse_yaml(yaml.safe_dump({"modelConfig": args}), "x") == {"modelConfig": args}
