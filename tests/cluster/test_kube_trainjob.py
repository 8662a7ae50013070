"""TrainJobs against upstream's CRDs, and under the real controllers where they are given."""

import json
import os
from pathlib import Path

import pytest
import yaml

from fms_perf.backends.kube.client import ApiError
from fms_perf.backends.kube.resources import TRAIN_JOBS
from tests.cluster.kube_trials import MEETING, Trials, edit_aggregates, leftovers, measurement, reach, rules, script
from tests.lab import controllers
from tests.lab.cluster import kubectl, wait_until
from tests.lab.controllers import created, installed, only_with

CRD = "trainer.kubeflow.org_{}.yaml"


def upstream(release, plural):
    folder = Path(os.environ.get("FMS_PERF_TEST_DATA", "")) / "upstream" / release
    if not (folder / CRD.format(plural)).exists():
        pytest.skip("needs upstream's CRDs: set FMS_PERF_TEST_DATA")
    return folder / CRD.format(plural)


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

        with edit_aggregates(), Trials(namespace, python_image, namespace.member("edit")) as trials:
            trials.start("laid-over", backend="trainjob", podTemplate={"nodeSelector": {"a": "b"}})
        spec = namespace.get("trainjob", "laid-over")["spec"]
        assert (spec["runtimeRef"]["name"], namespace.get("trainingruntimes")) == ("torch-distributed", [])
        assert '"a": "b"' in json.dumps(spec["podTemplateOverrides" if release else "runtimePatches"])

        # No operator is behind these CRDs, as after an upgrade that has dropped it.
        with Trials(namespace, python_image, namespace.account("both", rules("trainjob") + rules("job"))) as trials:
            chosen = trials.backend.choice_for(trials.launch().spec)
        assert (chosen.backend, "No operator checks" in chosen.passed_over["trainjob"]) == ("job", True)
        assert chosen.passed_over["pytorchjob"] == "You may not create a PyTorchJob."


@pytest.fixture
def trainer(lab):
    with controllers.trainer(lab):
        yield


@only_with(controllers.TRAINER)
def test_under_the_real_controllers(trainer, namespace, python_image):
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


@pytest.fixture
def openshift_ai(lab, trainer, namespace):
    """Only Trainer v2 and its stock runtime. Gives the kubeconfig of a user who has only `edit`."""
    pod = {"spec": {"containers": [{"name": "node", "image": "stock.invalid/torch"}]}}
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    jobs = [{"name": "node", "template": {"metadata": step, "spec": {"template": pod}}}]
    runtime = {
        "apiVersion": TRAIN_JOBS.api_version,
        "kind": "ClusterTrainingRuntime",
        "metadata": {"name": "torch-distributed"},
        "spec": {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": {"spec": {"replicatedJobs": jobs}}},
    }
    kubectl("label", "namespace", namespace.name, "lab.fms-perf.dev/security-defaults=true")
    with lab.without_pytorchjobs(), edit_aggregates(), created(runtime):
        yield namespace.member("edit")


@only_with(controllers.TRAINER)
def test_edit_alone_gets_a_verdict_with_no_flags(openshift_ai, namespace, repository):
    images = f"{repository}:v2.8.2", f"{repository}:v3.0.0"
    done = namespace.fms_perf("compare-images", *images, env={"KUBECONFIG": str(openshift_ai)})
    assert (done.returncode, done.stdout.startswith("Regression")) == (1, True), done.stderr + done.stdout
    assert "Using the trainjob backend with the runtime torch-distributed" in done.stderr


@only_with(controllers.TRAINER)
def test_an_existing_runtime_restarts_no_trial_and_mounts_no_token(openshift_ai, namespace, python_image):
    killed = "import os; print('token', os.listdir('/var/run/secrets/kubernetes.io/serviceaccount')); exit(203)"
    with Trials(namespace, python_image, openshift_ai) as trials:
        trials.backend.prepare(trials.launch().spec)
        pair = trials.start("pair", workload={"nodes": 2, "command": MEETING})
        crash = trials.start("crash", workload=script(killed))
        assert (measurement(pair).outcome, reach(crash, "ended").exit_code) == ("ok", 203)
        restarted = "--for=jsonpath={.status.containerStatuses[0].restartCount}=1"
        namespace.kubectl("wait", "pods", "-l", "fms-perf.dev/job=crash", restarted, "--timeout=30s")
    with Trials(namespace, python_image, openshift_ai) as later:
        later.backend.prepare(later.launch().spec)
        adopted = later.start("crash")
        assert reach(adopted, "ended").exit_code == 203
        assert adopted.logs[0].read_text().count("token []") == 1
