"""Ranks that leave early, and the memory of a command that shows no steps."""

import sys

import pytest

from tests.entry import STANDIN, Node, script

MIB = 2**20
FORKS = """
import os, time
shared = b"x" * 100 * 2**20
for _ in range(3):
    if not os.fork():
        own = b"y" * 30 * 2**20
        time.sleep(2)
        os._exit(0)
for _ in range(3):
    os.wait()
"""


def leaving(folder, step):
    """The stand-in trainer, whose second rank exits with 0 at this step."""
    text = f"""
import os, runpy
if os.environ["RANK"] == "1":
    os.environ.update(STANDIN_FAIL="bye", STANDIN_CODE="0", STANDIN_FAIL_AT="{step}")
runpy.run_path({STANDIN[1]!r}, run_name="__main__")
"""
    return script(folder, text)


@pytest.mark.parametrize(("step", "gate"), [(0, None), (3, None), (1, 2)])
def test_a_rank_that_exits_0_early_ends_the_trial(tmp_path, step, gate):
    node = Node(tmp_path, {"command": leaving(tmp_path, step), "gpus": 2}, gate=gate)
    assert node.process.wait(60) == 1
    measured = node.wait()
    assert (measured.outcome, measured.evidence[:18]) == ("incomplete", "Rank 1 ended early")


def test_so_does_one_under_a_launcher(tmp_path):
    one = "WORLD_SIZE=2 " + " ".join(leaving(tmp_path, 3))
    node = Node(tmp_path, {"command": ["sh", "-c", f"RANK=0 {one} & RANK=1 {one}; wait"], "gpus": 2})
    assert node.process.wait(60) == 1
    assert node.wait().evidence.startswith("Rank 1 ended early")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_without_steps_the_memory_of_all_processes_counts_and_shared_pages_once(tmp_path):
    measured = Node(tmp_path, {"command": script(tmp_path, FORKS)}).ok()
    assert (measured.probed, [note.kind for note in measured.notes]) == (False, ["no-probe"])
    assert 190 * MIB < measured.ranks[0].peak_host_memory < 240 * MIB


def test_a_peak_too_brief_for_a_sample_counts(tmp_path):
    measured = Node(tmp_path, {"command": script(tmp_path, "b'x' * 100 * 2**20")}).ok()
    assert 100 * MIB < measured.ranks[0].peak_host_memory < 140 * MIB
