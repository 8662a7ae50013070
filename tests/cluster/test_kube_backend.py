"""The backend on a real cluster, under the restricted profile."""

import os

import pytest

from fms_perf.backends.kube import follow
from fms_perf.errors import RunError
from tests.cluster.kube_trials import MEETING, Trials, leftovers, measurement, printed, reach, rules, script
from tests.lab.cluster import wait_until

SLEEP = script("import time; print('asleep'); time.sleep(600)")


@pytest.fixture
def trials(namespace, python_image):
    with Trials(namespace, python_image) as trials:
        yield trials


@pytest.mark.parametrize("backend", ["pytorchjob", "job"])
def test_two_pods_meet_with_only_the_stated_permissions(namespace, python_image, backend):
    with Trials(namespace, python_image, namespace.account("runner", rules(backend))) as trials:
        trials.backend.prepare(trials.launch(backend=backend).spec)
        job = trials.start(backend=backend, workload={"nodes": 2, "command": MEETING})
        measured, placement = measurement(job), job.placement()
        job.remove()
    assert (measured.outcome, [len(rank.seconds) for rank in measured.ranks]) == ("ok", [10, 10])
    assert (placement.gpus, len(set(placement.pods)), len(placement.nodes)) == (2, 2, 2)
    assert placement.image.startswith(python_image.rpartition(":")[0] + "@sha256:")
    assert (
        placement.created <= placement.scheduled + 1 and placement.scheduled <= placement.started < placement.finished
    )
    wait_until(lambda: not leftovers(namespace))


def test_the_pod_is_fit_to_train_in_and_text_stays_text(trials, namespace):
    code = """
import getpass, os, pathlib, sys
for name in "HOME", "HF_HOME", "TRITON_CACHE_DIR":
    pathlib.Path(os.environ[name], "x").mkdir(parents=True)
shm = os.statvfs("/dev/shm")
print("pod", getpass.getuser(), shm.f_blocks * shm.f_frsize > 2**26, os.path.exists("/var/run/secrets/kubernetes.io"))
print("text", os.environ["A"], "$(HOME) $$", os.environ["HF_TOKEN"] == "hf_secret")
sys.exit(7)
"""
    namespace.kubectl("create", "secret", "generic", "hub", "--from-literal=token=hf_secret")
    job = trials.start(workload=script(code, env={"A": "$(NODE_NAME)"}), cluster={"hubTokenSecret": "hub"})
    state = reach(job, "ended")
    assert (state.outcome, state.exit_code) == (None, 7)
    assert "pod fms-perf True False\ntext $(NODE_NAME) $(HOME) $$ True\n" in job.logs[0].read_text()


def test_a_later_process_adopts_the_job_and_deleting_the_owner_leaves_nothing(namespace, python_image):
    namespace.kubectl("create", "configmap", "owner")
    uid = namespace.get("configmap", "owner")["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}
    pods = []
    for _ in range(2):
        with Trials(namespace, python_image, owner=owner) as trials:
            job = trials.start(backend="job", workload=SLEEP)
            printed(job, "asleep\n")
            pods.append(job.placement().pods)
    assert pods[0] == pods[1]
    assert job.logs[0].read_text().count("asleep\n") == 1
    namespace.kubectl("delete", "configmap", "owner")
    wait_until(lambda: not leftovers(namespace))


def test_somebody_elses_object_of_the_same_name_is_left_alone(trials, namespace):
    namespace.kubectl("create", "configmap", "trial")
    with pytest.raises(RunError, match="not this run's"):
        trials.start()
    assert "labels" not in namespace.get("configmap", "trial")["metadata"]


def test_waiting_for_a_gpu_or_a_lane_is_shown_and_ends_when_the_other_job_is_removed(trials, lab):
    parallel = {"decision": {"parallel": 2}}
    first = trials.start("first", workload=SLEEP, **parallel)
    reach(first, "running")
    big = trials.start("big", workload=script("", gpus=8), launch={"nodes": (lab.node,)}, **parallel)
    lane = trials.start("lane", launch={"lane": 1}, **parallel)
    reach(big, "waiting", "Insufficient nvidia.com/gpu")
    reach(lane, "waiting", "anti-affinity")
    assert "No node could" not in big.state().message + lane.state().message
    first.remove()
    assert reach(big, "ended").exit_code == 0
    assert measurement(lane).outcome == "ok"


def test_what_can_never_start_is_reported_with_its_cause(namespace, python_image):
    def template(**fields):
        return {"podTemplate": fields}

    with Trials(namespace, python_image, namespace.account("runner", rules("pytorchjob"))) as trials:
        ending = {
            ("image-not-pulled", "cannot pull"): trials.start("tag", image=python_image + "-missing"),
            ("unschedulable", "Insufficient nvidia.com/gpu"): trials.start("huge", workload={"gpus": 64}),
            ("unschedulable", "affinity/selector"): trials.start("nowhere", **template(nodeSelector={"no": "such"})),
        }
        volume = {"name": "models", "persistentVolumeClaim": {"claimName": "absent"}}
        fatal = {
            'secret "absent" not found': trials.start("secret", cluster={"hubTokenSecret": "absent"}),
            '"absent" not found. Create the claim': trials.start("claim", **template(volumes=[volume])),
            "violates PodSecurity": trials.start("host", **template(hostIPC=True)),
        }
        wait_until(lambda: [job.state().phase for job in ending.values()] == ["ended"] * len(ending))
        for (outcome, cause), job in ending.items():
            assert (job.state().outcome, cause in job.state().message) == (outcome, True), job.state()
        for cause, job in fatal.items():
            with pytest.raises(RunError, match=cause):
                reach(job, "ended")
        if os.environ.get("FMS_PERF_TEST_DATA"):  # the lab's own CRD checks no field
            with pytest.raises(RunError, match=r"unknown field .*nodeSelectr"):
                trials.start("typo", **template(nodeSelectr={}))
            assert "ConfigMap/typo" not in leftovers(namespace)


def test_a_missing_permission_is_named(namespace, python_image):
    allowed = [rule for rule in rules("job") if rule["resources"] != ["pods/log"]]
    with (
        Trials(namespace, python_image, namespace.account("runner", allowed)) as trials,
        pytest.raises(RunError, match='cannot get resource "pods/log"'),
    ):
        reach(trials.start(backend="job"), "ended")


def test_a_quota_stops_what_exceeds_it_but_not_one_trial_after_another(namespace, python_image):
    namespace.kubectl("create", "quota", "gpus", "--hard=requests.nvidia.com/gpu=1")
    wait_until(lambda: namespace.get("quota", "gpus")["status"].get("used"))
    with Trials(namespace, python_image) as trials:
        with pytest.raises(RunError, match=r"they need 2 requests.nvidia.com/gpu, and the quota gpus allows 1"):
            trials.backend.check_fit((trials.launch(launch={"gate": 1}),) * 2)
        with pytest.raises(RunError, match="quota is used up"):
            reach(trials.start("two", workload={"gpus": 2}), "ended")
        first = trials.start("first", workload=SLEEP)
        reach(first, "running")
        first.remove()
        assert measurement(trials.start("second")).outcome == "ok"


def test_a_deleted_pod_or_job_is_evicted_and_a_held_one_stays(trials, namespace):
    jobs = [trials.start(name, workload=SLEEP, cluster={"hold": True}) for name in ("pod", "job")]
    held = trials.start("held", workload=script("raise SystemExit(3)"), cluster={"hold": True})
    for job in jobs:
        reach(job, "running")
    namespace.kubectl("delete", "pod/pod-master-0", "pytorchjob/job", "--wait=false")
    assert [measurement(job).outcome for job in jobs] == ["evicted", "evicted"]
    assert reach(held, "ended").exit_code == 3
    for job in *jobs, held:
        job.remove()
    assert namespace.kubectl("exec", "held-master-0", "--", "ls", "/fms-perf/entrypoint").stdout
    assert [name for name in leftovers(namespace) if name.startswith("PyTorchJob")] == ["PyTorchJob/held"]


def test_a_queued_job_is_left_for_kueue_to_suspend_and_preemption_is_eviction(trials, namespace, lab):
    """Here no Kueue manages the job, as none manages a batch Job on OpenShift AI."""
    with pytest.raises(RunError, match="no Kueue"):
        trials.backend.prepare(trials.launch(cluster={"queue": "team"}).spec)
    names = {"kind": "LocalQueue", "plural": "localqueues"}
    version = {"name": "v1beta2", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    crd = {"group": "kueue.x-k8s.io", "scope": "Namespaced", "names": names, "versions": [version]}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    namespace.apply(head | {"metadata": {"name": "localqueues.kueue.x-k8s.io"}, "spec": crd})
    try:
        wait_until(lambda: trials.cluster.group_version("kueue.x-k8s.io"))
        namespace.apply({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "team"}})
        with pytest.raises(RunError, match=r"no LocalQueue taem .* Its queues: team"):
            trials.backend.prepare(trials.launch(cluster={"queue": "taem"}).spec)
        trials.backend.prepare(spec := trials.launch(cluster={"queue": "team"}).spec)
    finally:
        namespace.kubectl("delete", "crd", "localqueues.kueue.x-k8s.io")
    assert trials.backend.choice_for(spec).passed_over["pytorchjob"] == "Kueue does not manage a PyTorchJob here."
    job = trials.start(workload=SLEEP, cluster={"queue": "team"})
    printed(job, "asleep")
    namespace.kubectl("patch", "job/trial", "--type=merge", "-p", '{"spec": {"suspend": true}}')
    assert measurement(job).outcome == "evicted"


def test_a_limit_range_and_a_quota_neither_starve_nor_refuse_the_pod(namespace, python_image):
    small = {"cpu": "100m", "memory": "128Mi", "ephemeral-storage": "10Mi"}
    limits = [{"type": "Container", "default": small, "max": {"cpu": "6"}}]
    namespace.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"}, "spec": {"limits": limits}}
    )
    namespace.kubectl("create", "quota", "team", "--hard=requests.cpu=20,requests.memory=100Gi,limits.memory=100Gi")
    wait_until(lambda: namespace.get("quota", "team")["status"].get("used"))
    with Trials(namespace, python_image, namespace.member("edit")) as trials:
        assert reach(trials.start(workload=script("", gpus=2)), "ended").exit_code == 0
    assert namespace.get("pods")[0]["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "4", "memory": "16Gi", "ephemeral-storage": "0", "nvidia.com/gpu": "2"},
        "limits": {"cpu": "6", "memory": "50Gi", "ephemeral-storage": "400Gi", "nvidia.com/gpu": "2"},
    }


def test_a_log_that_resumes_inside_a_progress_bar_is_whole(trials, monkeypatch):
    """containerd stores a line in pieces only past 16 KiB. CRI-O does so at every write."""
    monkeypatch.setattr(follow, "_SILENCE", 1.5)
    code = """
import time
for _ in range(5):
    print("\\r" + "#" * 17000, end="")
    time.sleep(0.6)
print()
print("after")
time.sleep(3)
print("last")
"""
    job = trials.start(workload=script(code))
    state, text = reach(job, "ended"), job.logs[0].read_text()
    assert (state.outcome, state.exit_code) == (None, 0)
    assert (text.count("#"), text.count("after\n"), text.count("last\n")) == (5 * 17000, 1, 1)


def test_a_cache_claim_that_the_pod_already_mounts_does_not_hang_it(namespace, python_image, lab):
    (lab.volume(namespace, "shared") / "kept").write_text("x")
    template = {
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "shared", "readOnly": True}}],
        "containers": [{"volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    }
    code = "import os; assert os.path.exists('/fms-perf/cache/kept') and not os.access('/data', os.W_OK)"
    with Trials(namespace, python_image) as trials:
        job = trials.start("both", workload=script(code), cluster={"cacheClaim": "shared"}, podTemplate=template)
        reach(job, "ended")
        assert job.state().exit_code == 0, job.logs[0].read_text()
