"""DCGM's figures through a real Prometheus."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from fms_perf import store
from fms_perf.backends.kube import monitoring
from fms_perf.backends.kube.client import connect
from fms_perf.clients.prometheus import Prometheus
from fms_perf.judge.measuring import figures
from tests.lab import dcgm
from tests.lab.cluster import wait_until
from tests.lab.servers import refusing, serve


def compare(namespace, images, url, *more):
    """One pair, which is all that the GPU figures need."""
    image, command = images.python(), " ".join(images.standin_command)
    settings = ["--max-runs=1", "--set=decision.steps=30", "--set=dataset.rows=200", "--set=decision.profile=never"]
    done = namespace.fms_perf("compare-images", image, image, "--command", command, "-o", "json", *settings, *more, url)
    assert done.returncode == 4, done.stderr
    return json.loads(done.stdout)


def test_concurrent_jobs_get_only_their_own_gpus_under_both_label_schemes(namespace, images, tmp_path, lab):
    cluster = connect(namespace.kubeconfig)
    exporter = dcgm.Exporter(cluster)
    with (
        serve(exporter) as target,
        dcgm.prometheus(tmp_path / "renaming", target.host) as renaming,
        dcgm.prometheus(tmp_path / "honouring", target.host, honor_labels=True) as honouring,
    ):
        wait_until(lambda: all(Prometheus(server.url).query("up") for server in (renaming, honouring)))
        url = f"--prometheus-url={renaming.url}"
        result = compare(namespace, images, url, "--concurrency=2", "--gpus=2", "--set=args.step=0.1")
        trials = store.runs(namespace.results)[0].trials()
        plain = [monitoring.source(cluster, honouring.url)(trial) for trial in trials]
        doctor = namespace.fms_perf("doctor", images.python(), url)
    assert re.search("ok +prometheus .* has DCGM metrics", doctor.stdout)
    assert '"source": "dcgm"' in json.dumps(result)
    assert any(trial.slot.job == 1 for trial in trials)
    for trial, other_scheme in zip(trials, plain, strict=True):
        begin, end = figures.measured_period(trial)
        expected = {}
        for index in exporter.gpus[namespace.name, trial.placement.pods[0]]:
            own = {"utilisation": (50 + index) / 100, "memory": (1000 + index) * 2**20, "power": 200 + index}
            own |= {"temperature": 30 + index, "clock": (1400 + index) * 1e6, "throttle": 4}
            expected |= {(f"GPU-{index}", quantity): [pytest.approx(value)] for quantity, value in own.items()}
        for read in trial.gpu, other_scheme:
            assert {(s.gpu, s.quantity): list(set(s.values)) for s in read if s.quantity != "energy"} == expected
            assert all(begin <= time <= end for series in read for time in series.times)
            assert all(len(set(s.values)) == len(s.values) for s in read if s.quantity == "energy")


def test_a_dead_or_unauthorised_prometheus_costs_only_the_gpu_figures(namespace, images, tmp_path, lab):
    # The bcrypt hash of a password that nobody gives.
    login = {"basic_auth_users": {"admin": "$2b$04$" + "a" * 21 + "e" + "a" * 31}}
    with (
        refusing() as dead,
        dcgm.prometheus(tmp_path / "locked", dead, web=login) as locked,
        ThreadPoolExecutor() as pool,
    ):
        causes = {f"http://{dead}": "Connection refused", locked.url: "refuses access"}

        def run(index, url):
            return compare(namespace, images, f"--prometheus-url={url}", f"--name=b{index}")

        for result, cause in zip(pool.map(run, range(2), causes), causes.values(), strict=True):
            (finding,) = [finding for finding in result["findings"] if finding["kind"] == "no-gpu-metrics"]
            assert cause in finding["message"]
            assert result["comparisons"][0]["metrics"]["step_time"]["candidate"] > 0
