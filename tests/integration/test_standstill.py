"""A trial that makes no progress ends with every rank's stack, and one that works in silence goes on."""

import json
import re
import socket
import sys

import pytest

from fms_perf import logs, store
from tests.commands import fms_perf
from tests.entry import STANDIN, Node, eventually, script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PATIENCE = {"FMS_PERF_PATIENCE": "2"}
TRAINER = f"""
import ctypes, os, subprocess, sys, threading, time
sys.path.insert(0, {STANDIN[1].rpartition("/")[0]!r})
import train

def wait_for_a_lock():
    threading.Event().wait()

def spin_in_a_collective():
    lock, libc = ctypes.c_int(), ctypes.CDLL(None)
    libc.pthread_spin_init(ctypes.byref(lock), 0)
    libc.pthread_spin_lock(ctypes.byref(lock))
    libc.pthread_spin_lock(ctypes.byref(lock))

def for_a_while(work):
    end = time.monotonic() + 4
    while time.monotonic() < end:
        work()

def download():
    with open(os.devnull, "wb") as file:
        file.write(block)
    time.sleep(0.3)

def in_step_3(trainer, *arguments):
    if trainer.state.global_step == 2:
        exec(os.environ.get(f"RANK_{{trainer.args.process_index}}", ""))
    return compute_loss(trainer, *arguments)

block, compute_loss, train.Trainer.compute_loss = bytes(2**21), train.Trainer.compute_loss, in_step_3
train.main()
"""


def start(folder, *ranks, **settings):
    env = PATIENCE | {f"RANK_{rank}": code for rank, code in enumerate(ranks)}
    return Node(folder, {"command": script(folder, TRAINER), "gpus": len(ranks), "env": env}, **settings)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """They mostly wait, so all run at once."""
    fails = "threading.Thread(target=wait_for_a_lock).start(); raise RuntimeError('CUDA out of memory.')"
    ranks = {
        "hangs": ["wait_for_a_lock()", "spin_in_a_collective()", ""],
        "fails": ["wait_for_a_lock()", fails],
        "downloads": ["for_a_while(download)"],
        "prints": ["for_a_while(lambda: print(end='.') or time.sleep(0.3))"],
        "compiles": ["subprocess.run(['timeout', '4', 'sh', '-c', 'while :; do :; done'])"],
    }
    works = "for_a_while(lambda: None)", ""
    sides = [{"args": {}, "env": PATIENCE | {"RANK_0": work}, "packages": [], "pauses": [1]} for work in works]
    started = {name: start(tmp_path_factory.mktemp(name), *code) for name, code in ranks.items()}
    return started | {"shared": start(tmp_path_factory.mktemp("shared"), "", sides=sides)}


def test_ranks_that_wait_or_spin_are_ended_with_their_stacks(nodes):
    measured = nodes["hangs"].wait()
    assert measured.outcome == "timed-out"
    assert re.match(r"It made no progress for \d+ s\..* Rank 1 is in spin_in_a_collective \(script", measured.evidence)
    assert measured.evidence.endswith("Rank 2 had come to its end.")
    stacks = dict(re.findall(r"Rank (\d) \(PID \d+\) stands still here:\n((?:.+\n)+)", nodes["hangs"].text))
    assert (set(stacks), "in wait_for_a_lock" in stacks["0"]) == ({"0", "1", "2"}, True)


def test_an_error_before_the_standstill_is_its_cause(nodes):
    assert (nodes["fails"].wait().outcome, "stands still" in nodes["fails"].text) == ("gpu-oom", True)


@pytest.mark.parametrize("work", ["downloads", "prints", "compiles"])
def test_work_between_steps_is_progress(nodes, work):
    assert nodes[work].ok().steps == 5


def test_a_side_may_compute_in_silence_while_the_other_waits_for_its_turn(nodes):
    shared = nodes["shared"]
    assert shared.process.wait(60) == 0
    assert (shared.text.count('"kind": "done"'), "no progress" in shared.text) == (2, False)


def test_a_node_that_stands_still_may_be_waiting_for_another(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": free.getsockname()[1], "FMS_PERF_ALLOW": "all"}
    wait = f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.1)"
    workload = {"command": script(tmp_path, TRAINER), "nodes": 2, "env": PATIENCE | {"RANK_0": wait}}
    nodes = [Node(tmp_path / str(n), workload, env=job | {"PET_NODE_RANK": n}) for n in range(2)]
    nodes[0].until("standstill")
    (tmp_path / "go").touch()
    eventually(lambda: all(node.process.poll() == 0 for node in nodes), 30)
    assert logs.read([node.log for node in nodes]).outcome == "ok"


def test_a_candidate_that_hangs_is_a_regression(tmp_path):
    command = " ".join(script(tmp_path, TRAINER))
    flags = "-o=json", "--set=env.FMS_PERF_PATIENCE=1", "--set=variants.1.env.RANK_0=wait_for_a_lock()"
    done = fms_perf(tmp_path, "compare-images", sys.executable, sys.executable, "--command", command, *flags)
    [comparison] = json.loads(done.stdout)["comparisons"]
    assert (done.returncode, comparison["outcomes"]) == (1, ["ok", "timed-out"])
    assert "It made no progress" in comparison["findings"][0]["message"]
    [run] = store.runs(tmp_path / "fms-perf-results")
    assert any("in wait_for_a_lock" in log.read_text() for log in run.trial_folder.glob("*.log"))


@pytest.mark.parametrize("given", ["0", "5m"])
def test_a_patience_that_is_no_time_is_refused(tmp_path, given):
    measured = Node(tmp_path, {"env": {"FMS_PERF_PATIENCE": given}}).wait()
    assert (measured.outcome, given in measured.evidence) == ("invalid-config", True)


def test_a_build_that_was_cut_short_leaves_no_lock_for_the_next_to_wait_for(tmp_path):
    cache, own = tmp_path / "cache" / "torch_extensions", tmp_path / "own" / "building"
    for folder in cache, own:
        folder.mkdir(parents=True)
    (own / "lock").touch()
    build = f"cd {cache}; mkdir cut whole; touch cut/lock whole/op.so; ln -s {own.parent} torch_extensions"
    env = {"FMS_PERF_ALLOW": None, "XDG_CACHE_HOME": cache.parent}
    Node(tmp_path / "trial", {"command": ["sh", "-c", build]}, env=env).ok()
    assert [path.exists() for path in (cache / "cut", cache / "whole/op.so", own / "lock")] == [False, True, True]
