"""The sides of a pair in one job, through the command line and the real entrypoint."""

import json
import signal
from pathlib import Path

import pytest

from fms_perf import store
from tests.commands import fms_perf, standins, start
from tests.entry import STANDIN, Node, eventually, script

FLAGS = ("-o", "json", "--set=decision.profile=never", "--set=decision.steps=25", "--threshold=20%")


def test_sides_take_turns_and_each_gets_its_own_trial(tmp_path):
    done = fms_perf(tmp_path, *standins(*FLAGS, step=0.03, memory=100))
    [run] = store.runs(tmp_path / "fms-perf-results")
    trials = run.trials()
    assert (done.returncode, [trial.placement.sides for trial in trials[:4]]) == (1, [1, 1, 2, 2])
    before, after = sorted(trials[2:4], key=lambda trial: trial.ranks[0].peak_host_memory)
    assert after.ranks[0].peak_host_memory - before.ranks[0].peak_host_memory > 90 * 2**20
    start_of_turns = before.took_turns_from
    steps = sorted(
        (ended - seconds, ended, trial.slot.variant)
        for trial in (before, after)
        for ended, seconds in list(zip(trial.ranks[0].ended, trial.ranks[0].seconds, strict=True))[start_of_turns:]
    )
    changes = [(one, other) for one, other in zip(steps, steps[1:], strict=False) if one[2] != other[2]]  # noqa: RUF007
    assert len(changes) >= 3 and all(one[1] <= other[0] for one, other in changes)
    assert json.loads(done.stdout)["device_seconds"] < sum(t.placement.finished - t.placement.started for t in trials)
    assert not list(run.trial_folder.glob(".*"))


def test_a_frozen_side_does_not_outlive_a_killed_comparison(tmp_path):
    process = start(tmp_path, *standins(*FLAGS, step=0.05))
    logs = tmp_path / "fms-perf-results"

    def paused():
        return [log for log in logs.glob("*/*/trials/*.log") if '"pause"' in log.read_text()]

    eventually(lambda: len(paused()) == 2)
    records = [line for log in paused() for line in log.read_text().splitlines() if '"kind": "begin"' in line]
    pids = [json.loads(record.partition(" ")[2])["pid"] for record in records]
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert len(pids) == 2
    eventually(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids), 30)


def standin_beside(folder, company):
    return script(
        folder, f"import runpy, subprocess, threading, time\n{company}\nrunpy.run_path({STANDIN[1]!r})['main']()"
    )


@pytest.mark.parametrize(
    ("company", "room", "pauses"),
    [
        ("", 3, True),
        ("", 10**9, False),
        ("subprocess.Popen(['sleep', '60'])", 3, False),
        ("threading.Thread(target=time.sleep, args=(60,), daemon=True).start()", 3, False),
    ],
    ids=["alone", "no room", "a worker", "a thread"],
)
def test_a_side_of_a_first_pair_pauses_only_where_that_hides_nothing(tmp_path, company, room, pauses):
    side = {"args": {}, "env": {}, "packages": [], "pauses": [2, 4], "needs_room": room}
    node = Node(tmp_path, {"command": standin_beside(tmp_path, company)}, sides=[side])
    assert node.process.wait(60) == 0
    assert ('"kind": "end"' in node.text, '"kind": "pause"' in node.text) == (True, pauses)


def test_a_first_pair_that_runs_to_its_end_does_not_pause(tmp_path):
    side = {"args": {"steps": 6}, "env": {}, "packages": [], "pauses": [2, 4], "needs_room": 3}
    node = Node(tmp_path, sides=[side], steps=None)
    assert node.process.wait(60) == 0
    assert '"kind": "end"' in node.text and '"kind": "pause"' not in node.text


@pytest.mark.parametrize(
    ("company", "helped"),
    [("", False), ("subprocess.run('(while :; do :; done) &', shell=True)", True)],
    ids=["alone", "a busy process that has left its parent"],
)
def test_work_beside_the_training_thread_is_seen(tmp_path, company, helped):
    workload = {"command": standin_beside(tmp_path, company), "args": {"busy": 1}}
    [rank] = Node(tmp_path, workload, steps=30).ok().ranks
    assert rank.helper_share > 0.1 if helped else rank.helper_share < 0.01
