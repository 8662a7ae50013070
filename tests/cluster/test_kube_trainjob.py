"""TrainJobs against upstream's CRDs, and under the real controllers where they are given.

FMS_PERF_TEST_TRAINER names a folder with the programs `trainer` and `jobset`, and the CRDs of both in `crds/`.
"""

import base64
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from fms_perf.backends.kube.client import ApiError
from fms_perf.backends.kube.resources import TRAIN_JOBS
from tests.cluster.kube_trials import MEETING, Trials, leftovers, measurement, reach, rules, script
from tests.lab.cluster import Lab, established, kubectl, wait_until

CRD = "trainer.kubeflow.org_{}.yaml"


def upstream(release, plural):
    folder = Path(os.environ.get("FMS_PERF_TEST_DATA", "")) / "upstream" / release
    if not (folder / CRD.format(plural)).exists():
        pytest.skip("needs upstream's CRDs: set FMS_PERF_TEST_DATA")
    return folder / CRD.format(plural)


@contextmanager
def installed(*files):
    arguments = [f"--filename={file}" for file in files]
    names = kubectl("create", "--validate=false", "-o", "name", *arguments).stdout.split()
    try:
        established(*names)
        yield
    finally:
        kubectl("delete", *names)


@pytest.mark.parametrize("release", ["trainer-2.1", ""], ids=["2.1", "2.3"])
def test_strict_dry_run_and_a_trial_from_the_runtime(lab, namespace, python_image, release):
    everything = ["--nodes", "2", "--gpus", "2", "--queue", "q", "--set", "cluster.cacheClaim=c"]
    everything += ["--set", "podTemplate={nodeSelector: {a: b}, imagePullSecrets: [{name: s}]}"]
    rendered = namespace.fms_perf("render", python_image, "--backend", "trainjob", *everything).stdout
    with installed(upstream(release, "trainjobs"), upstream(release, "trainingruntimes")):
        dry_run = "create", "--dry-run=server", "--validate=strict", "-o", "yaml", "-f", "-"
        runtime, _, _ = yaml.safe_load_all(namespace.kubectl(*dry_run, input=rendered).stdout)
        kept = runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]
        assert (kept["backoffLimit"], kept["template"]["spec"]["nodeSelector"]) == (0, {"a": "b"})

        with Trials(namespace, python_image, namespace.account("runner", rules("trainjob"))) as trials:
            *_, job = yaml.safe_load_all(rendered)
            with pytest.raises(ApiError, match="unknown field"):  # the check can fail
                trials.cluster.create(TRAIN_JOBS, job | {"spec": job["spec"] | {"volumes": []}}, dry_run=True)
            started = trials.start(backend="trainjob")
            # The controllers' part, in short: a batch Job from the runtime's template.
            spec = namespace.get("trainingruntime", "trial")["spec"]["template"]["spec"]["replicatedJobs"][0]
            made = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "trial-node-0"}}
            namespace.apply(made | {"spec": spec["template"]["spec"]})
            assert measurement(started).outcome == "ok"
            started.remove()
        assert not namespace.get("trainjobs,trainingruntimes")


def webhooks(kind, port, ca, path, group, version, plural):
    hook = {
        "name": f"{plural}.test.fms-perf.dev",
        "clientConfig": {"url": f"https://{Lab.address}:{port}{path}", "caBundle": base64.b64encode(ca).decode()},
        "rules": [{"apiGroups": [group], "apiVersions": [version], "operations": ["CREATE"], "resources": [plural]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{kind}WebhookConfiguration"}
    return head | {"metadata": {"name": plural}, "webhooks": [hook]}


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((Lab.address, port)) == 0


@pytest.fixture
def controllers(lab, tmp_path):
    folder = Path(os.environ["FMS_PERF_TEST_TRAINER"])
    certs, ca = tmp_path / "k8s-webhook-server" / "serving-certs", (lab.state / "pki/apiserver.crt").read_bytes()
    certs.mkdir(parents=True)
    for part in "crt", "key":
        (certs / f"tls.{part}").symlink_to(lab.state / f"pki/apiserver.{part}")
    programs = {
        "trainer": (9451, "config.trainer.kubeflow.org/v1alpha1", "certManagement"),
        "jobset": (9452, "config.jobset.x-k8s.io/v1alpha1", "internalCertManagement"),
    }
    with ExitStack() as stack:
        stack.enter_context(installed(folder / "crds"))
        for name, (port, version, certificates) in programs.items():
            config = {"apiVersion": version, "kind": "Configuration", certificates: {"enable": False}}
            config |= {"webhook": {"port": port, "host": lab.address}, "leaderElection": {"leaderElect": False}}
            config |= {"metrics": {"bindAddress": "0"}, "health": {"healthProbeBindAddress": "0"}}
            (tmp_path / name).write_text(yaml.safe_dump(config))
            log = stack.enter_context((lab.state / "log" / name).open("w"))
            command, env = [folder / name, "--config", tmp_path / name], os.environ | {"TMPDIR": str(tmp_path)}
            stack.callback(stack.enter_context(subprocess.Popen(command, env=env, stderr=log)).kill)
            wait_until(lambda port=port: listens(port), timeout=60, what=name)
        trainer = "/validate-trainer-kubeflow-org-v1alpha1-{}"
        for hook in (
            *(
                webhooks("Validating", 9451, ca, trainer.format(kind), TRAIN_JOBS.group, "v1alpha1", f"{kind}s")
                for kind in ("trainjob", "trainingruntime")
            ),
            *(
                webhooks(kind, 9452, ca, f"/{verb}-jobset-x-k8s-io-v1alpha2-jobset", "jobset.x-k8s.io", "*", "jobsets")
                for kind, verb in (("Mutating", "mutate"), ("Validating", "validate"))
            ),
        ):
            kubectl("create", "-f", "-", input=hook)
            stack.callback(kubectl, "delete", "-f", "-", input=hook)
        yield


def test_under_the_real_controllers(controllers, namespace, python_image):
    with Trials(namespace, python_image, namespace.account("runner", rules("trainjob"))) as trials:
        pair = trials.start("x" * 47, backend="trainjob", workload={"nodes": 2, "command": MEETING})
        crash = trials.start("crash", backend="trainjob", workload=script("raise SystemExit(203)"))
        measured = measurement(pair)
        assert (measured.outcome, len(measured.ranks)) == ("ok", 2)
        assert reach(crash, "ended").exit_code == 203
        namespace.kubectl("wait", "trainjob/crash", "--for=condition=Failed", "--timeout=60s")
        (pod,) = namespace.get("pods", "-l", "fms-perf.dev/job=crash")
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
        pair.remove()
        crash.remove()
    wait_until(lambda: not leftovers(namespace) and not namespace.get("trainjobs,trainingruntimes,jobsets"))


# Trainer's controllers are not to be had from a package index, so this test exists only where they are named.
test_under_the_real_controllers.__test__ = "FMS_PERF_TEST_TRAINER" in os.environ
