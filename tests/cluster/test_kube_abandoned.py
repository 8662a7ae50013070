"""No GPU stays held when fms-perf is killed, or loses the cluster."""

import json
import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress

from fms_perf.backends.kube import heartbeat, leftovers
from tests.cluster.kube_trials import Trials, measurement, printed, reach, script
from tests.lab.cluster import wait_until

SLEEP = "import time; print('asleep'); time.sleep(600)"
FOR_EVER = "--command", f'python -u -c "{SLEEP}"'


def phase(namespace, job):
    return namespace.get("pod", f"{job}-master-0")["status"]["phase"]


def asleep(namespace, count):
    logs = namespace.results.glob("*/*/trials/*.log")
    return sum("asleep" in log.read_text() for log in logs) == count


def test_a_job_ends_once_nobody_follows_it_and_is_not_blamed_on_the_image(namespace, python_image, monkeypatch):
    monkeypatch.setattr(heartbeat, "PATIENCE", 8)
    with Trials(namespace, python_image) as killed:
        for name in "adopted", "abandoned":
            printed(killed.start(name, workload=script(SLEEP)), "asleep")
    with Trials(namespace, python_image) as later:
        adopted = later.start("adopted")
        wait_until(lambda: phase(namespace, "abandoned") == "Failed")
        needed = {
            left.name: left.needed for left in leftovers.find(later.cluster, None, leftovers.Results(namespace.results))
        }
        abandoned = measurement(later.start("abandoned"))
        assert (abandoned.outcome, "no fms-perf had followed it" in abandoned.evidence) == ("evicted", True)
        assert (reach(adopted, "running").phase, phase(namespace, "adopted")) == ("running", "Running")
    assert needed == {"abandoned": None, "adopted": "it has not ended"}


def test_plain_clean_removes_the_jobs_of_a_killed_run_and_no_others(namespace, python_image):
    process = namespace.start_fms_perf("compare-images", python_image, "--concurrency=2", *FOR_EVER)
    wait_until(lambda: asleep(namespace, 2))
    assert namespace.fms_perf("clean").stderr.count("it has not ended") == 2
    process.kill()
    process.wait()
    assert namespace.fms_perf("clean").stdout.count("pytorchjob/") == 2
    wait_until(lambda: not namespace.get("pytorchjobs,pods"))


@contextmanager
def line_to(address):
    """A port that leads to the API server, and an event that makes it swallow everything, as a lost network does."""
    cut = threading.Event()

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if not cut.is_set():
                    target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while near := server.accept()[0]:
                far = socket.create_connection((address, 443))
                for ends in (near, far), (far, near):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server((address, 0)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield server.getsockname()[1], cut


def test_ctrl_c_without_a_cluster_names_what_is_left_and_how_to_remove_it(lab, namespace, python_image):
    with line_to(lab.address) as (port, cut):
        config = json.loads(namespace.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] += f":{port}"
        (kubeconfig := namespace.folder / "far").write_text(json.dumps(config))
        command = "compare-images", python_image, "--concurrency=3", *FOR_EVER
        process = namespace.start_fms_perf(*command, env={"KUBECONFIG": str(kubeconfig)})
        wait_until(lambda: asleep(namespace, 3))
        cut.set()
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=40)  # it would wait for two minutes for each job
    names = [job["metadata"]["name"] for job in namespace.get("pytorchjobs")]
    assert (process.returncode, len(names), "No job is left" in stderr) == (130, 3, False), stderr
    assert all(name in stderr for name in names)
    advice = stderr.partition("`fms-perf ")[2].partition("`")[0]
    assert namespace.fms_perf(*advice.split()).stdout.count("pytorchjob/") == 3
