"""Ctrl-Z stops fms-perf, but not its trial."""

import json
import signal
import time

from tests.commands import standins, start
from tests.entry import eventually


def test_time_spent_suspended_is_not_charged(tmp_path):
    process = start(tmp_path, *standins("--max-runs=1", "--set=decision.steps=20", "-o=json"))
    eventually(lambda: any(log.stat().st_size for log in tmp_path.rglob("*.log")))
    log = next(tmp_path.rglob("*.log"))
    process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: '"exit"' in log.read_text())
        ended = time.time()
        time.sleep(3)
    finally:
        process.send_signal(signal.SIGCONT)
    process.communicate()
    trial = json.loads(log.with_suffix("").with_suffix(".json").read_text())
    assert trial["outcome"] == "ok" and trial["placement"]["finished"] <= ended
