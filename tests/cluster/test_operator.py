"""The operator in a pod, under the chart's own service account, in a namespace with the restricted profile."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from fms_perf import store
from fms_perf.backends.kube.client import connect
from fms_perf.controller import fetch
from fms_perf.errors import RunError
from fms_perf.nightly import baseline
from tests.cluster.release import ROOT, Release, await_crd, benchmark, install_crd
from tests.lab.cluster import kubectl, wait_until
from tests.webhook import Webhook

KILLS = int(os.environ.get("FMS_PERF_TEST_KILLS", "3"))


@pytest.fixture
def release(namespace, lab, images):
    release = Release(namespace, lab, images)
    yield release
    release.close()


def slowdown(release, name, **decision):
    variants = [
        {"name": tag, "image": release.image(f"tuning:{tag}", step)} for tag, step in (("old", 0.02), ("new", 0.12))
    ]
    return benchmark(name, variants=variants, **release.spec(**decision))


def endless(release, name, **spec):
    variants = [{"name": side, "image": release.image("tuning:old", 0.02)} for side in ("a", "b")]
    return benchmark(name, variants=variants, **release.spec(steps=100_000) | spec)


def conditions(status):
    return {condition["type"]: condition["status"] for condition in status["conditions"]}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_from_helm_install_to_a_verdict_that_outlives_the_release(release, namespace, tmp_path):
    kubectl("delete", "-f", ROOT / "manifests/crd.yaml", "-f", ROOT / "manifests/user-roles.yaml", "--ignore-not-found")
    # An earlier chart let every namespace's admin create Kubeflow's jobs. The upgrade takes that back.
    earlier = shutil.copytree(ROOT / "charts/fms-perf", tmp_path / "chart")
    with (earlier / "files/cluster.yaml").open("a") as roles:
        roles.write("- {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [create]}\n")
    release.helm("install", "fms-perf", earlier, "--values=-", input=json.dumps(release.values | {"crds": {}}))
    question = f"--kubeconfig={namespace.member('admin')}", "auth", "can-i", "create", "pytorchjobs"
    wait_until(lambda: kubectl(*question, check=False).returncode == 0)
    release.deploy("upgrade", crds={"install": True}, allow=release.values["allow"] | {"kubeflow": ["pytorchjobs"]})
    wait_until(lambda: kubectl(*question, check=False).returncode == 1)
    await_crd()
    namespace.oc("apply", "-f", "-", input=slowdown(release, "slower"))
    status = release.finished("slower")

    assert conditions(status) == {"Complete": "True", "Failed": "False", "Finished": "True", "Regressed": "True"}, (
        status
    )
    header, row = namespace.oc("get", "benchmarks").stdout.splitlines()
    assert header.split() == ["NAME", "STATE", "VERDICT", "CHANGE", "TRIALS", "AGE"]
    assert row.split()[:3] == ["slower", "Complete", "regression"] and float(row.split()[3].rstrip("%")) > 100
    events = wait_until(lambda: namespace.get("events", "--field-selector=involvedObject.name=slower,type=Warning"))
    assert [(event["reason"], event["message"]) for event in events] == [("Regression", status["message"])]
    assert "new against old" in status["message"] and "step time +" in status["message"]
    stored = contents(release.results / "slower" / status["run"])

    before = release.ready()
    release.deploy("upgrade", results={"keepLogs": "90d"})
    pod = release.ready()
    assert pod["metadata"]["uid"] != before["metadata"]["uid"]
    assert pod["spec"]["securityContext"]["runAsUser"] == namespace.uid
    address = pod["status"]["podIP"]
    alarm = 'fms_perf_verdict{benchmark="slower",source="operator",verdict="regression"} 1.0'
    wait_until(lambda: alarm in requests.get(f"http://{address}:8080/metrics", timeout=30).text)
    assert release.status("slower") == status

    # Results leave the pod only through the API server, for those whom it lets forward a port.
    report = namespace.fms_perf("report", "--from-cluster", "slower", "-o", "json")
    assert json.loads(report.stdout)["verdict"] == "regression", report.stderr
    assert contents(namespace.results / "slower" / status["run"]) == stored
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address, fetch.PORT), timeout=30)
    rules = [{"apiGroups": ["", "fms-perf.dev"], "resources": ["pods", "benchmarks"], "verbs": ["get", "list"]}]
    with pytest.raises(RunError, match=r"403.*pods/portforward"):
        fetch.fetch(connect(namespace.account("viewer", rules)), "slower", tmp_path / "viewer")

    release.helm("uninstall", "fms-perf")
    assert "deletionTimestamp" not in namespace.get("pvc", "fms-perf-results")["metadata"]
    assert release.status("slower") == status
    assert contents(release.results / "slower" / status["run"]) == stored


def operator_process(release):
    """The id of the operator of this release: the lab's processes are the only ones in sight."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if process.stat().st_uid == release.namespace.uid and b"\0operator\0" in (process / "cmdline").read_bytes():
                return int(process.name)
    return None


def kill_while_measuring(release, name, delay):
    """Kills the operator this long after it has taken the Benchmark up. False if it had finished by then."""

    def finished():
        return release.status(name).get("state") in ("Complete", "Failed")

    wait_until(lambda: f"[{name}] Measuring" in release.log() or finished())
    [pod], process = release.pods(), operator_process(release)
    time.sleep(delay)
    if finished():
        return False
    os.kill(process, signal.SIGKILL)
    # A container that is started again in place waits longer each time.
    release.namespace.kubectl("delete", "pod", pod["metadata"]["name"], "--force", "--grace-period=0")
    return True


def test_installed_by_a_namespace_admin_kills_lose_no_trial_and_repeat_none(release, namespace):
    install_crd()
    admin = f"--kubeconfig={namespace.member('admin')}"
    question = "auth", "can-i", "patch", "benchmarks", "--subresource=status"
    wait_until(lambda: "yes" in kubectl(admin, *question, check=False).stdout)
    release.deploy("install", admin)
    watch = ["kubectl", f"--kubeconfig={namespace.kubeconfig}", "get", "pods", "--watch", "-l", "fms-perf.dev/run"]
    columns = r"{.metadata.labels.fms-perf\.dev/job} {.metadata.uid} {.spec.containers[0].command}"
    watch.append(rf'-o=jsonpath={columns}{{"\n"}}')
    with (namespace.folder / "pods").open("w") as seen, subprocess.Popen(watch, stdout=seen) as watcher:
        try:
            names, kills, moments = [], 0, random.Random(1)
            while kills < KILLS:
                names.append(f"killed-{len(names)}")
                namespace.apply(slowdown(release, names[-1]))
                while kills < KILLS and kill_while_measuring(release, names[-1], moments.uniform(0, 2)):
                    kills += 1
                statuses = [release.finished(name) for name in names]
        finally:
            watcher.terminate()

    assert {status.get("verdict") for status in statuses} == {"regression"}, statuses
    trials = [trial for run in store.runs(release.results) for trial in run.trials()]
    assert {trial.outcome for trial in trials} == {"ok"}
    assert all(len(trial.ranks[0].seconds) == 12 for trial in trials)
    seen_pods = (namespace.folder / "pods").read_text().splitlines()
    pods = {pod for pod in seen_pods if "--version" not in pod}  # which only pull an image
    assert sorted(pod.split()[0] for pod in pods) == sorted(trial.name for trial in trials)
    assert sum(status["trials"] for status in statuses) == len(trials)
    wait_until(lambda: not namespace.get("jobs,configmaps", "-l", "fms-perf.dev/run"))


def test_refusals_a_full_disk_turns_and_deletion(release, namespace):
    install_crd()
    release.deploy()
    baseline.accept(release.results / "nightly", baseline.Image(name="old", reference="old"))
    token = {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
    refusals = {
        "account": ({"podTemplate": {"spec": {"serviceAccountName": "fms-perf"}}}, "serviceAccountName"),
        "results": ({"cluster": {"cacheClaim": "fms-perf-results"}}, "holds the results"),
        "smuggled": ({"matrix": {"podTemplate.spec.volumes": [[], [token]]}}, "volumes[0].projected"),
        "nightly": ({}, "the nightly job keeps"),
        "requirement": ({"matrix": {"gpus": [1]}, "require": ["__import__('os')"]}, "may use only"),
    }
    namespace.apply(*(endless(release, name, **spec) for name, (spec, _) in refusals.items()))
    for name, (_, named) in refusals.items():
        status = release.finished(name)
        assert status["conditions"][0]["reason"] == "Refused" and named in status["message"], status
    assert not store.runs(release.results)

    def training(name):
        pods = release.trial_pods()
        return [pod for pod in pods if pod["status"]["phase"] == "Running" and pod["metadata"]["name"].startswith(name)]

    namespace.apply(endless(release, "full"))
    wait_until(lambda: training("full"))
    filler = release.results / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(32 << 20))
    status = release.finished("full")
    assert status["state"] == "Failed" and "No space left" in status["message"], status
    [run] = store.runs(release.results)
    assert run.benchmark() and not list(run.trial_folder.glob("*.json"))
    filler.unlink()
    wait_until(lambda: not release.trial_pods())

    namespace.apply(endless(release, "first"))
    [pod] = wait_until(lambda: training("first"))
    assert pod["spec"]["serviceAccountName"] == "fms-perf-trial"
    assert not any("projected" in volume for volume in pod["spec"]["volumes"])
    namespace.apply(endless(release, "second"))
    wait_until(lambda: release.status("second").get("state") == "Waiting")
    assert "first" in release.status("second")["message"] and len(release.trial_pods()) == 1

    # A successor that starts too early waits. Neither it nor an orderly stop disturbs the trial or the turn.
    [earlier] = release.pods()
    namespace.kubectl("label", "pod", earlier["metadata"]["name"], "app.kubernetes.io/component-")
    wait_until(lambda: "other operator" in (log := release.log()) and "Measuring" not in log)
    namespace.kubectl("delete", "pod", earlier["metadata"]["name"])
    wait_until(lambda: "[first] Measuring" in release.log())
    assert [each["metadata"]["uid"] for each in release.trial_pods()] == [pod["metadata"]["uid"]]
    assert [release.status(name)["state"] for name in ("first", "second")] == ["Running", "Waiting"]

    namespace.oc("delete", "benchmark", "first")
    wait_until(lambda: not training("first"), timeout=25)  # less than Kubernetes' default grace period
    wait_until(lambda: training("second"))

    # Without an operator, garbage collection frees the GPUs, and no finalizer holds the Benchmark.
    namespace.kubectl("delete", "deployment", "fms-perf", "--cascade=foreground")
    assert training("second")
    namespace.oc("delete", "benchmark", "second", "--timeout=25s")
    wait_until(lambda: not namespace.get("pods,jobs,configmaps", "-l", "fms-perf.dev/run"))


def test_nights_in_a_store_that_others_write_to(release, namespace, lab):
    install_crd()
    with Webhook(lab.address) as webhook:
        namespace.kubectl("create", "secret", "generic", "chat", f"--from-literal=url={webhook.url}")
        candidate = release.image("nightly:release", 0.12)
        nightly = {"enabled": True, "schedule": "0 0 29 2 *", "spec": release.spec()}
        nightly |= {"candidate": candidate, "baseline": release.image("nightly:accepted", 0.02)}
        release.deploy(nightly=nightly, webhook={"secret": "chat"})

        def night(name):
            namespace.oc("create", "job", name, "--from=cronjob/fms-perf-nightly")

        def outcome(name):
            wait_until(lambda: namespace.get("job", name)["status"].get("conditions"), timeout=400)
            [pod] = namespace.get("pods", "-l", f"job-name={name}")
            code = pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"]
            return code, namespace.oc("logs", f"job/{name}").stdout

        night("one")
        namespace.apply(slowdown(release, "applied", maxRuns=1))
        (namespace.folder / "cli.json").write_text(json.dumps(slowdown(release, "by-hand", maxRuns=1)))
        wait_until(release.trial_pods)
        by_hand = namespace.fms_perf("run", "-f", "cli.json", "--results", release.results)
        code, log = outcome("one")
        assert code == 1 and "regression" in log.lower() and webhook.url not in log, log
        namespace.oc("wait", "job/one", "--for=condition=Failed")
        assert by_hand.returncode == 4, by_hand.stderr
        assert conditions(release.finished("applied"))["Regressed"] == "Unknown"
        runs = {run.path.parent.name: run for run in store.runs(release.results)}
        assert sorted(runs) == ["applied", "by-hand", "nightly"]
        for run in runs.values():
            assert run.result() and len(run.trials()) == len(list(run.trial_folder.glob("*.json"))) >= 2
        first, second = sorted(
            (runs[name].trials() for name in ("applied", "nightly")), key=lambda t: t[0].placement.created
        )
        assert first[-1].placement.finished <= second[0].placement.started + 1  # the cluster's times are whole seconds

        night("two")
        code, log = outcome("two")
        assert code == 1 and "Skipped" in log, log
        assert len(store.runs(release.results / "nightly")) == 1
        [message] = webhook.messages
        assert "regression" in message["text"] and "time +" in message["text"]

    address = release.ready()["status"]["podIP"]
    alarm = 'fms_perf_verdict{benchmark="nightly",source="nightly",verdict="regression"} 1.0'
    assert alarm in requests.get(f"http://{address}:8080/metrics", timeout=30).text
    assert "is now release@" in namespace.oc("exec", "deploy/fms-perf", "--", "fms-perf", "accept").stdout
    assert alarm not in requests.get(f"http://{address}:8080/metrics", timeout=30).text
