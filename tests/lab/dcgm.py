"""An exporter in dcgm-exporter's format that follows the lab's real pods, and a real Prometheus that scrapes it."""

import itertools
import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import requests

from fms_perf.backends.kube.resources import PODS
from tests.lab.cluster import wait_until

SCRAPE, COLLECTION = 0.25, 0.5
"""Seconds. As in a real cluster, each reading is scraped twice."""
EXPORTER = {"namespace": "nvidia-gpu-operator", "pod": "nvidia-dcgm-exporter-x7k2p"}


def readings(index):
    """Each GPU has values of its own, so that a stranger's would show."""
    return {
        "DEV_GPU_UTIL": 50 + index,
        "DEV_FB_USED": 1000 + index,
        "DEV_POWER_USAGE": 200 + index,
        "DEV_GPU_TEMP": 30 + index,
        "DEV_SM_CLOCK": 1400 + index,
        "DEV_CLOCKS_EVENT_REASONS": 4,
        "DEV_XID_ERRORS": 2147483634,
        "PROF_GR_ENGINE_ACTIVE": 0.01,
    }


class Exporter:
    """Gives every pod GPUs that no other has had. A pod of the same name in another namespace has one too."""

    def __init__(self, cluster):
        self.cluster, self.gpus, self._unused = cluster, {}, itertools.count()
        self._pods, self._listing = [], threading.Lock()

    def _refresh(self):
        if self._listing.acquire(blocking=False):
            try:
                self._pods = self.cluster.list(PODS, fields="status.phase!=Succeeded,status.phase!=Failed")
            finally:
                self._listing.release()

    def __call__(self, request):
        threading.Thread(target=self._refresh, daemon=True).start()  # a scrape that waited could time out
        lines = ['DCGM_FI_DEV_GPU_UTIL{gpu="7",UUID="GPU-idle",Hostname="node-0"} 0\n']
        for pod in self._pods:
            name = pod["metadata"]["name"]
            count = int(pod["spec"]["containers"][0]["resources"].get("limits", {}).get("nvidia.com/gpu", 0))
            for namespace in self.cluster.namespace, "strangers":
                if (namespace, name) not in self.gpus:
                    self.gpus[namespace, name] = list(itertools.islice(self._unused, count))
                for index in self.gpus[namespace, name]:
                    labels = f'gpu="{index % 8}",UUID="GPU-{index}",Hostname="node-0",modelName="NVIDIA H100"'
                    labels += f',container="pytorch",namespace="{namespace}",pod="{name}"'
                    values = readings(index) | {"DEV_TOTAL_ENERGY_CONSUMPTION": int(time.time() / COLLECTION)}
                    lines += [f"DCGM_FI_{metric}{{{labels}}} {value}\n" for metric, value in values.items()]
        return 200, "".join(lines).encode(), {"Content-Type": "text/plain; version=0.0.4"}


@contextmanager
def prometheus(folder, target, *, honor_labels=False, web=None):
    """The process, with its `url`. `web` is its web configuration."""
    folder.mkdir()
    job = {"job_name": "dcgm", "honor_labels": honor_labels, "scrape_interval": f"{SCRAPE * 1000:.0f}ms"}
    job["static_configs"] = [{"targets": [target], "labels": EXPORTER}]
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    (folder / "web.yml").write_text(json.dumps(web or {}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    command = ["prometheus", f"--web.listen-address={host}", "--web.config.file=web.yml", "--log.level=warn"]
    with subprocess.Popen(command, cwd=folder) as process:
        process.url = f"http://{host}"

        def answers():
            assert process.poll() is None, "Prometheus has ended"
            try:
                return requests.get(f"{process.url}/-/ready", timeout=10).status_code in (200, 401)
            except requests.ConnectionError:
                return False

        try:
            wait_until(answers, what="Prometheus")
            yield process
        finally:
            process.kill()
