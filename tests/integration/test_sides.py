"""The sides of a pair in one job, through the command line and the real entrypoint."""

import json
import signal
from pathlib import Path

from fms_perf import store
from tests.commands import fms_perf, standins, start
from tests.entry import eventually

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
