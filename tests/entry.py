"""Runs the real entrypoint, as a backend would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from fms_perf import logs
from fms_perf.logs.probe import MARK
from fms_perf.spec.workload import Workload

ENTRYPOINT = Path(__file__).parents[1] / "entrypoint"
STANDIN = ["python", str(Path(__file__).parent / "standin_trainer" / "train.py")]


class Node:
    """One started entrypoint. A workload without a `trainer` runs its `command`, by default the stand-in."""

    def __init__(self, folder, workload=(), *, python=sys.executable, env=(), fetch=False, **settings):
        folder.mkdir(exist_ok=True)
        workload = dict(workload)
        if "trainer" not in workload:
            workload = {"trainer": "command", "command": STANDIN} | workload
        defaults = {"steps": 5}
        written = defaults | settings | {"workload": Workload.model_validate(workload).model_dump(mode="json")}
        (folder / "settings.json").write_text(json.dumps(written))
        self.log, self.work, self.gate = folder / "log", folder / "work", folder / "gate"
        ours = {"FMS_PERF_WORK": self.work, "FMS_PERF_GATE": self.gate, "FMS_PERF_PARENT": os.getpid()}
        ours |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": 1} | dict(env)
        variables = {name: str(value) for name, value in (os.environ | ours).items() if value is not None}
        command = [python, ENTRYPOINT / "fmsperf_main.py", *["--fetch"] * fetch, folder / "settings.json"]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, env=variables, stdout=log, stderr=log, cwd=folder)

    @property
    def text(self):
        return self.log.read_text()

    def records(self, kind=None):
        lines = self.text.split("\n")[:-1]
        found = [json.loads(line.removeprefix(MARK)) for line in lines if line.startswith(MARK)]
        return [record for record in found if kind in (None, record["kind"])]

    def until(self, kind):
        eventually(lambda: self.process.poll() is not None or self.records(kind))
        assert self.records(kind), self.text[-3000:]

    def wait(self):
        return logs.read([self.log], exit_code=self.process.wait(300))

    def ok(self):
        measured = self.wait()
        assert (measured.outcome, self.process.returncode) == ("ok", 0), self.text[-3000:]
        return measured


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def script(folder, text):
    """The command that runs this Python text."""
    (folder / "script.py").write_text(text)
    return ["python", str(folder / "script.py")]
