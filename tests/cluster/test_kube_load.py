"""Many jobs, much output, and a cache that they share."""

import http.server
import re
import shlex
import threading
import time

import pytest

from fms_perf import logs
from fms_perf.backends.kube.resources import PODS
from fms_perf.errors import RunError
from tests.cluster.kube_trials import Trials, leftovers, measurement, printed, reach, script
from tests.lab.cluster import wait_until
from tests.lab.images import Images


def test_64_jobs_at_once_with_whole_logs_and_three_watches(namespace, python_image, lab):
    with lab.gpus(64), Trials(namespace, python_image) as trials:

        def all_print(kind):
            wait_until(lambda: all(f'"kind": "{kind}"' in job.logs[0].read_text() for job in jobs), 400, kind)

        jobs = [
            trials.start(f"j{i}", launch={"steps": 4, "gate": 1}, workload={"args": {"step": 0.5}}) for i in range(64)
        ]
        all_print("waiting")
        assert sum(thread.name.startswith("watch-") for thread in threading.enumerate()) == 3
        for job in jobs:
            job.release(time.time())
        all_print("done")
        assert {job.state().phase for job in jobs} == {"running"}
        for job in jobs:
            text, measured = job.logs[0].read_text(), logs.read(job.logs)
            assert (measured.outcome, measured.steps) == ("ok", 4)
            with trials.cluster.stream(trials.cluster.path(PODS, f"{job.name}-master-0", "log"), timeout=60) as kept:
                assert kept.read().decode().startswith(text)
        for job in jobs:
            job.remove()
    wait_until(lambda: not leftovers(namespace))


def test_a_log_is_whole_across_rotation_and_a_lost_one_is_not_blamed_on_the_variant(namespace, python_image):
    """The lab rotates at 1 MiB. Each burst is larger, and waits for the test's word."""
    code = """
import os, time
for burst in range(3):
    print("ready", burst)
    while not os.path.exists(f"/fms-perf/work/{burst}"):
        time.sleep(0.1)
    for line in range(1100 * (burst < 2)):
        print(f"line {burst * 1100 + line} " + "x" * (40_000 if line == 7 else 1000))
print("no newline", end="")
"""
    (namespace.folder / "late").mkdir()
    with Trials(namespace, python_image) as trials, Trials(namespace, python_image) as later:
        job = trials.start(workload=script(code))
        for burst in range(3):
            printed(job, f"ready {burst}")
            if burst:
                wait_until(lambda: len(namespace.kubectl("logs", "trial-master-0").stdout) < 2**19, what="a rotation")
            namespace.kubectl("exec", "trial-master-0", "--", "touch", f"/fms-perf/work/{burst}")
        state = reach(job, "ended")
        adopted = measurement(later.backend.start("trial", later.launch(), namespace.folder / "late"))
    text = job.logs[0].read_text()
    assert (state.outcome, state.exit_code, "\nno newline\n" in text) == (None, 0, True)
    assert re.findall(r"^line (\d+) x+$", text, re.M) == [str(number) for number in range(2200)]
    assert (adopted.outcome, "rotated away" in adopted.evidence) == ("evicted", True)


def test_rotation_among_the_steps_gives_a_whole_trial_or_none(namespace, python_image):
    chatter = "(while sleep .05; do head -c 30000 /dev/zero | tr '\\0' x | fold -w 1000; echo; done >&2) &"
    command = ["sh", "-c", f"{chatter} {shlex.join(Images.standin_command)} --step 0.05"]
    with Trials(namespace, python_image) as trials:
        measured = measurement(trials.start(workload={"command": command}, launch={"steps": 140}))
    assert len(namespace.kubectl("logs", "trial-master-0").stdout) < (namespace.folder / "trial.0.log").stat().st_size
    assert (measured.outcome, measured.steps) == ("ok", 140) or measured.outcome == "evicted"


def test_the_dataset_is_fetched_once_by_a_job_without_a_gpu(namespace, python_image, lab):
    requests = []

    class Server(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(namespace.get("pods"))
            self.send_response(200 if self.path == "/rows.jsonl" else 404)
            self.end_headers()
            self.wfile.write(b'{"output": "text"}\n')

    folder = lab.volume(namespace, "cache")
    with http.server.HTTPServer((lab.address, 0), Server) as server, Trials(namespace, python_image) as trials:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def spec(name):
            dataset = {"source": f"http://{lab.address}:{server.server_port}/{name}"}
            return trials.launch(workload={"dataset": dataset, "gpus": 8}, cluster={"cacheClaim": "cache"}).spec

        trials.backend.prepare(spec("rows.jsonl"))
        trials.backend.prepare(spec("rows.jsonl"))
        ((pod,),) = requests
        assert not pod["spec"]["containers"][0]["resources"].get("limits")
        assert [path.read_text() for path in folder.glob("*/rows")] == ['{"output": "text"}\n']
        with pytest.raises(RunError, match=r"Cannot fetch .*404"):
            trials.backend.prepare(spec("absent.jsonl"))
        server.shutdown()
    wait_until(lambda: not leftovers(namespace))
