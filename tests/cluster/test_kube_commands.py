"""The commands as a user runs them, with the stand-in trainer."""

import json
import shlex
import signal

import pytest

from fms_perf import store
from tests.cluster.kube_trials import MEETING, leftovers
from tests.lab.cluster import wait_until
from tests.lab.images import Images

STANDIN = "--command", shlex.join(Images.standin_command), "--repository", "localhost:5000/standin"
SHORT = "--set", "decision.steps=15", "--set", "decision.profile=never"


@pytest.fixture(scope="module", autouse=True)
def _tags(lab, images):
    for tag, env in {"fast": {}, "slow": {"STEP": 0.1}, "multi": {"MULTI_STEP": 0.08}, "busy": {"BUSY": 1}}.items():
        images.python(f"standin:{tag}", env={f"STANDIN_{key}": value for key, value in ({"STEP": 0.02} | env).items()})


def stored(namespace):
    (run,) = store.runs(namespace.results)
    return run.trials()


def result(done, code):
    assert done.returncode == code, done.stderr + done.stdout
    return json.loads(done.stdout)


def test_render_apply_and_collect(namespace):
    for tag in "fast", "slow":
        rendered = namespace.fms_perf("render", tag, *STANDIN, *SHORT, "--runs", "3", env={"KUBECONFIG": "/nowhere"})
        namespace.oc("apply", "-f", "-", input=rendered.stdout)
    first = result(namespace.fms_perf("collect", "-o", "json"), 1)
    (comparison,) = first["comparisons"]
    assert (comparison["baseline"], comparison["candidate"], comparison["paired"]) == ("fast", "slow", False)
    assert comparison["metrics"]["step_time"]["change"] > 1
    trials = stored(namespace)
    assert [(trial.outcome, trial.probed, trial.steps) for trial in trials] == [("ok", True, 15)] * 6
    assert all("@sha256:" in trial.placement.image and trial.device_seconds > 0 for trial in trials)

    again = result(namespace.fms_perf("collect", "--delete", "-o", "json"), 1)
    assert (again["run"], stored(namespace)) == (first["run"], trials)
    wait_until(lambda: not leftovers(namespace))
    assert "no rendered jobs" in namespace.fms_perf("collect").stderr


def test_collect_keeps_every_pod_of_one_job(namespace):
    flags = "--command", shlex.join(MEETING), "--nodes", "2", "--set", "args.steps=12"
    rendered = namespace.fms_perf("render", "localhost:5000/standin:fast", *flags)
    namespace.oc("apply", "-f", "-", input=rendered.stdout)
    namespace.oc("wait", "pytorchjobs", "--all", "--for=condition=Succeeded", "--timeout=120s")
    (cell,) = result(namespace.fms_perf("collect", "-o", "json"), 0)["cells"]
    assert (cell["status"], [len(rank.seconds) for rank in stored(namespace)[0].ranks]) == ("ran", [12, 12])


def one_message(done, code, *words):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1), done.stderr
    assert all(word in done.stderr for word in words), done.stderr


def test_a_bad_tag_no_kubeconfig_and_a_missing_crd_each_give_one_message(namespace, lab):
    command = "compare-images", "fast", "slow", *STANDIN
    one_message(namespace.fms_perf("compare-images", "fast", "slwo", *STANDIN), 2, "slwo")
    one_message(namespace.fms_perf(*command, env={"KUBECONFIG": "/nowhere"}), 2, "no kubeconfig at /nowhere")
    one_message(namespace.fms_perf(*command, "--context", "other"), 2, "other", "--context")
    one_message(namespace.fms_perf(*command, "-n", "absent"), 3, '"absent" not found')
    one_message(namespace.fms_perf(*command, "--backend", "trainjob"), 3, "no TrainJob", "pytorchjob and --backend job")
    with lab.without_pytorchjobs():
        one_message(
            namespace.fms_perf(*command, "--backend=pytorchjob"), 3, "no PyTorchJob", "It offers --backend job."
        )
    assert not leftovers(namespace)


def test_interruptions_lose_no_trial_and_give_no_false_verdict(namespace, lab, images):
    """One comparison of two like images suffers Ctrl-C, a deleted pod and a restart of the API server."""
    words = lab.volume(namespace, "words")
    script = f"echo ready $HOSTNAME; until [ -e /words/$HOSTNAME -o -e /words/all ]; do sleep .1; done; {STANDIN[1]}"
    script += " --steps 1000000"  # the wait counts as start-up, which matters by its share of the full run
    template = {
        "volumes": [{"name": "words", "persistentVolumeClaim": {"claimName": "words"}}],
        "containers": [{"volumeMounts": [{"name": "words", "mountPath": "/words", "readOnly": True}]}],
    }
    twins = "localhost:5000/standin:slow", images.python("standin:twin", env={"STANDIN_STEP": 0.1}, created=1)
    flags = "--command", shlex.join(["sh", "-c", script]), "--set", f"podTemplate={json.dumps(template)}", *SHORT
    flags += "--threshold", "60%", "-o", "json"
    seen = set()

    def next_pod():
        def find():
            assert process.poll() is None, process.stderr.read()
            logs = "".join(log.read_text() for log in namespace.results.glob("*/*/trials/*.log"))
            pods = {pod["metadata"]["uid"]: pod["metadata"]["name"] for pod in namespace.get("pods")}
            return next(
                ((uid, name) for uid, name in pods.items() if uid not in seen and f"ready {name}" in logs), None
            )

        uid, name = wait_until(find)
        seen.add(uid)
        return name

    process = namespace.start_fms_perf("compare-images", *twins, *flags)
    (words / next_pod()).touch()
    next_pod()
    process.send_signal(signal.SIGINT)
    assert (process.wait(), namespace.get("pytorchjobs")) == (130, [])
    wait_until(lambda: not leftovers(namespace))
    (finished,) = stored(namespace)

    process = namespace.start_fms_perf("compare-images", *twins, *flags)
    deleted = next_pod()
    namespace.kubectl("wait", f"pod/{deleted}", "--for=condition=Ready", "--timeout=60s")
    namespace.kubectl("delete", "pod", deleted, "--wait=false")
    survivor = wait_until(lambda: (name := next_pod()) != deleted and name)
    (words / "all").touch()
    lab.restart_api_server()
    stdout, stderr = process.communicate()

    assert process.returncode == 0, stderr + stdout
    assert json.loads(stdout)["verdict"] == "unchanged"
    trials = {trial.placement.pods[0]: trial for trial in stored(namespace)}
    assert "Resuming" in stderr and finished in trials.values()
    assert {pod: trial.outcome for pod, trial in trials.items() if trial.outcome != "ok"} == {deleted: "evicted"}
    assert trials[survivor].steps == 15
    wait_until(lambda: not leftovers(namespace))


def interference(process, code):
    stdout, stderr = process.communicate()
    assert process.returncode == code, stderr + stdout
    (entry,) = json.loads(stdout)["interference"]
    assert entry["overlap"] > 0.8
    return entry["slowdown"]["verdict"]


def test_jobs_that_contend_interfere(namespace):
    flags = "--concurrency", "8", "--threshold", "30%", "--set", "decision.steps=20", "-o", "json"
    assert interference(namespace.start_fms_perf("compare-images", "busy", *STANDIN, *flags), 1) == "regression"


def test_sleeping_jobs_do_not_interfere_and_a_regression_is_placed_at_its_gpu_count(namespace):
    """The two commands share the cluster and the results folder."""
    flags = *STANDIN, *SHORT, "--threshold", "60%", "-o", "json"
    sleeping = namespace.start_fms_perf("compare-images", "slow", "--concurrency", "2", *flags)
    scaling = result(namespace.fms_perf("compare-images", "fast", "multi", "--gpus", "1,2,4", *flags), 1)
    speed = {entry["cell"]["gpus"]: entry["metrics"]["step_time"]["verdict"] for entry in scaling["comparisons"]}
    assert speed == {1: "unchanged", 2: "regression", 4: "regression"}
    assert any("2 GPUs" in finding["message"] for finding in scaling["findings"])
    assert interference(sleeping, 0) == "unchanged"


def test_more_jobs_than_gpus_are_refused_before_any_runs(namespace):
    done = namespace.fms_perf("compare-images", "fast", *STANDIN, "--concurrency", "9")
    assert (done.returncode, "the nodes have room for 8" in done.stderr, store.runs(namespace.results)) == (3, True, [])
