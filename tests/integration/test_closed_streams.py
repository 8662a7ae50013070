"""Exit code 1 means a regression, so no trouble with a pipe or a disk may lead to it."""

import os
import subprocess
import sys

import pytest

from tests.commands import standins


def exit_code(folder, arguments, stream, trouble):
    reader, closed = os.pipe()
    os.close(reader)
    with open(closed, "w") as pipe, open("/dev/full", "w") as full:  # noqa: PTH123
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        streams |= dict.fromkeys(stream.split(), pipe if trouble == "closed" else full)
        return subprocess.call([sys.executable, "-m", "fms_perf", *arguments], cwd=folder, **streams)


@pytest.mark.parametrize(
    ("stream", "trouble", "code"), [("stderr", "full", 4), ("stdout stderr", "closed", 141), ("stdout", "full", 3)]
)
def test_a_run_goes_on_and_is_stored(tmp_path, stream, trouble, code):
    assert exit_code(tmp_path, standins("--max-runs=1", "--set=decision.steps=6"), stream, trouble) == code
    assert list(tmp_path.rglob("result.json"))


@pytest.mark.parametrize("trouble", ["closed", "full"])
def test_an_error_keeps_its_exit_code(tmp_path, trouble):
    assert exit_code(tmp_path, ["report"], "stderr", trouble) == 2
