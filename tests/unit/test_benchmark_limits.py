"""Values that Python cannot store or print, by every way into a Benchmark."""

import json

import pytest

from fms_perf.cli.app import execute
from fms_perf.errors import UsageError
from fms_perf.spec import files

HOSTILE = {
    "surrogate": ('"a\\ud800"', "not a character"),
    "number": ("9" * 5000, "more than 100 digits"),
    "quoted number": (f'"{"9" * 5000}"', "more than 100 digits"),
    "hexadecimal": ("0x" + "f" * 5000, "more than 100 digits"),
    "nesting": ("[" * 3000 + "]" * 3000, "64 levels deep"),
}
START = "spec:\n  variants: [{name: a, image: registry.example/a:1}]\n"


@pytest.mark.parametrize("kind", HOSTILE)
@pytest.mark.parametrize("way", ["file", "--set"])
def test_from_a_file_or_a_flag(kind, way, tmp_path, capsys):
    value, message = HOSTILE[kind]
    (tmp_path / "b.yaml").write_text(START + f"  workload:\n    args:\n      seed: {value}\n" * (way == "file"))
    flags = [f"--set=args.seed={value}"] * (way == "--set")

    assert execute(["render", "-f", str(tmp_path / "b.yaml"), *flags]) == 2
    error = capsys.readouterr().err
    assert message in error and len(error) < 500


@pytest.mark.parametrize(
    "flag",
    ["--set=args.x=caf\udce9", "--model=caf\udce9", "--set=args" + ".a" * 3000 + "=1", "--threshold=" + "9" * 5000,
     "--set=require=gpus > " + "9" * 5000, "--set=require=" + "(" * 500 + "1" + ")" * 500],
    ids=lambda flag: ascii(flag[:24]),
)  # fmt: skip
def test_other_flags(flag, tmp_path, capsys):
    (tmp_path / "b.yaml").write_text(START)

    assert execute(["render", "-f", str(tmp_path / "b.yaml"), flag]) == 2
    assert len(capsys.readouterr().err) < 1500


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("args", "message"),
    [({"x": "\ud800"}, "not a character"), ({"\ud800": 1}, "not a character"), ({"x": 10**5000}, "100 digits"),
     ({"x": nested(3000)}, "64 levels")],
    ids=["value", "key", "number", "nesting"],
)  # fmt: skip
def test_from_the_cluster(args, message):
    with pytest.raises(UsageError, match=message) as raised:
        files.validate({"spec": {"variants": [{"name": "a"}], "workload": {"args": args}}})

    assert str(raised.value).encode().startswith(b"spec.workload.args")


def test_json_may_write_a_character_as_two_escapes():
    document = json.dumps({"spec": {"workload": {"args": {"run_name": "\U0001f680"}}}})

    assert files.read_document(document.encode(), "b.json")["spec"]["workload"]["args"]["run_name"] == "\U0001f680"
