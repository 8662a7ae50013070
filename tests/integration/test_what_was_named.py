"""Two releases of a package differ in that package alone where they can, and each has its own compiled code."""

import json
import sys

import pytest

from fms_perf.backends import environments
from fms_perf.errors import UsageError
from fms_perf.spec.variant import Variant
from tests.commands import STANDIN, fms_perf

OLD, NEW = (Variant(name=release, packages=(f"transformers=={release}",)) for release in ("4.37.2", "4.38.2"))


def installed(variant, among):
    return {path.name for path in environments.for_variant(variant, among).overlay.glob("*.dist-info")}


@pytest.mark.parametrize("among", [(OLD, NEW), (NEW, OLD)])
def test_the_newer_release_keeps_the_companions_of_the_older(among):
    assert installed(OLD, among) ^ installed(NEW, among) == {f"transformers-{each.name}.dist-info" for each in among}


def test_a_failed_install_names_its_package_in_whole_lines():
    with pytest.raises(UsageError) as raised:
        environments.for_variant(Variant(name="a", python=sys.executable, packages=("transformers==0.0.99",)))
    first, second, *_ = str(raised.value).splitlines()
    assert first == "Cannot install transformers==0.0.99." and "No solution found" in second


def test_each_side_finds_its_own_compiled_code_again_and_none_is_left(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    (work := tmp_path / "work").mkdir()
    build = 'D=$TORCH_EXTENSIONS_DIR; echo "found: $(cat $D/op)."; mkdir -p $D; echo $SIDE >$D/op'
    (work / "train.sh").write_text(f"{build}; {STANDIN}")
    variants = [{"name": name, "env": {"SIDE": name, "PYTHONPATH": name}} for name in "ab"]
    decision = {"maxRuns": 2, "steps": 5, "profile": "never"}
    spec = {"variants": variants, "workload": {"command": ["sh", "train.sh"]}, "decision": decision}
    (work / "spec.json").write_text(json.dumps({"spec": spec}))
    fms_perf(work, "run", "-f", "spec.json", env={"TMPDIR": str(temporary)})
    logs = "".join(log.read_text() for log in work.glob("fms-perf-results/*/*/trials/*.log"))
    assert [logs.count(f"found: {what}.") for what in ("", "a", "b")] == [2, 1, 1]
    assert not list(temporary.rglob("op"))
