"""Under the real Kueue, set up as on OpenShift AI, as a user who has only `edit`."""

import json
import shlex
from contextlib import ExitStack

import pytest

from fms_perf import store
from fms_perf.errors import RunError
from tests.cluster.kube_trials import Trials, edit_aggregates, leftovers, measurement, reach, rules, script
from tests.lab import controllers
from tests.lab.cluster import kubectl, wait_until
from tests.lab.images import Images
from tests.lab.jobs import pytorchjob
from tests.lab.servers import serve

__test__ = bool(controllers.KUEUE)

API = "kueue.x-k8s.io/v1beta2"
SLEEP = script("import time; time.sleep(600)")
QUEUED = {"cluster": {"queue": "team"}}


@pytest.fixture(scope="module", autouse=True)
def _kueue(lab):
    with ExitStack() as stack:
        # Kueue 0.17 knows only the TrainJobs of Trainer 2.2 and later.
        if controllers.TRAINER:
            stack.enter_context(controllers.trainer(lab))
        stack.enter_context(controllers.kueue(lab, train_jobs=bool(controllers.TRAINER)))
        stack.enter_context(edit_aggregates())
        yield


@pytest.fixture
def queue(namespace):
    """Makes the LocalQueue `team`, with these GPUs in each flavor. A flavor is (name, node labels).

    OpenShift AI also makes one called `default`, which takes whatever names no queue, such as our fetch job's pod.
    """
    kubectl("label", "namespace", namespace.name, *(f"{key}={value}" for key, value in controllers.MANAGED.items()))

    def queue(gpus, flavors=(("any", {}),)):
        def item(kind, name, **fields):
            return {"apiVersion": API, "kind": kind, "metadata": {"name": name}, **fields}

        amounts = {"cpu": 100, "memory": "1Ti", "nvidia.com/gpu": gpus}
        quotas = [{"name": name, "nominalQuota": amount} for name, amount in amounts.items()]
        names = {f"{namespace.name}-{name}": labels for name, labels in flavors}
        group = {"coveredResources": list(amounts), "flavors": [{"name": name, "resources": quotas} for name in names]}
        policy = {"namespaceSelector": {}, "preemption": {"withinClusterQueue": "LowerPriority"}}
        namespace.apply(
            *(item("ResourceFlavor", name, spec={"nodeLabels": labels}) for name, labels in names.items()),
            item("ClusterQueue", namespace.name, spec=policy | {"resourceGroups": [group]}),
            *(item("LocalQueue", name, spec={"clusterQueue": namespace.name}) for name in ("default", "team")),
            item("WorkloadPriorityClass", "urgent", value=1000),
        )
        wait_until(lambda: "True" in namespace.kubectl("get", "localqueue/team", "-o=jsonpath={.status}").stdout)

    return queue


def comparing(image, *flags):
    command = shlex.join([*Images.standin_command, "--step", "0.1", "--steps", "100000"])
    quick = "--set=decision.steps=20", "--set=decision.profile=never", "--threshold=60%"
    return "compare-images", image, image, "--command", command, "--queue=team", *quick, "-o=json", *flags


def test_a_comparison_with_a_cache_claim_finishes_and_a_preempted_trial_is_repeated(
    lab, namespace, python_image, queue
):
    queue(gpus=1)
    cache = lab.volume(namespace, "cache")
    urgent = pytorchjob(python_image, "", name="urgent")
    urgent["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team", "kueue.x-k8s.io/priority-class": "urgent"}
    container = urgent["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]
    container["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    with serve(lambda _: (200, b'{"output": "text"}\n'), address=lab.address) as server:
        flags = "--set=cluster.cacheClaim=cache", f"--dataset={server.url}/rows.jsonl", "--set=env.ROWS=at {dataset}"
        process = namespace.start_fms_perf(*comparing(python_image, *flags), f"--kubeconfig={namespace.member('edit')}")
        wait_until(
            lambda: (
                process.poll() is not None
                or any('"step"' in log.read_text() for log in namespace.results.glob("*/*/trials/*.log"))
            )
        )
        namespace.apply(urgent)
        stdout, stderr = process.communicate(timeout=300)

    assert process.returncode == 0, stderr + stdout
    assert (json.loads(stdout)["verdict"], "Using the pytorchjob backend" in stderr) == ("unchanged", True)
    assert len(list(cache.glob("*/rows"))) == 1
    outcomes = [trial.outcome for trial in store.runs(namespace.results)[0].trials()]
    assert (outcomes.count("evicted"), outcomes.count("ok") >= 6) == (1, True), outcomes
    assert "preempt" in namespace.kubectl("get", "events").stdout.lower()
    wait_until(lambda: not leftovers(namespace))


def test_an_impossible_request_stops_with_kueues_reason(namespace, python_image, queue):
    queue(gpus=1)
    done = namespace.fms_perf(*comparing(python_image, "--gpus=2"), f"--kubeconfig={namespace.member('edit')}")
    assert done.returncode == 3, done.stderr + done.stdout
    assert "insufficient quota for nvidia.com/gpu" in done.stdout + done.stderr


def test_a_queue_that_is_not_there_stops_a_job(namespace, python_image, queue):
    queue(gpus=1)
    with Trials(namespace, python_image) as trials, pytest.raises(RunError, match="LocalQueue taem doesn't exist"):
        reach(trials.start(cluster={"queue": "taem"}), "ended")


@pytest.mark.parametrize("backend", ["pytorchjob", "job", *["trainjob"] * bool(controllers.TRAINER)])
@pytest.mark.parametrize("reads_workloads", [True, False])
def test_every_kind_waits_its_turn_and_says_why(namespace, python_image, queue, backend, reads_workloads):
    queue(gpus=1)
    kubeconfig = None if reads_workloads else namespace.account("runner", rules(backend))
    with Trials(namespace, python_image, kubeconfig) as trials:
        first = trials.start("first", backend=backend, workload=SLEEP, **QUEUED)
        reach(first, "running")
        second = trials.start("second", backend=backend, **QUEUED)
        reach(second, "waiting", "insufficient unused quota for nvidia.com/gpu")
        first.remove()
        assert measurement(second).outcome == "ok"
        second.remove()
    wait_until(lambda: not leftovers(namespace))


def test_doctor_says_that_batch_jobs_are_not_managed(namespace, python_image, queue):
    queue(gpus=1)
    assert "does not manage" not in namespace.fms_perf("doctor", python_image, "--queue=team").stdout
    assert "does not manage a Job" in namespace.fms_perf("doctor", python_image, "--queue=team", "--backend=job").stdout


def test_a_pinned_trial_gets_the_flavor_of_its_node(lab, namespace, python_image, queue):
    host = "kubernetes.io/hostname"
    queue(gpus=1, flavors=[("preferred", {host: "elsewhere"}), ("second", {host: lab.node})])
    with Trials(namespace, python_image) as trials:
        blocker = trials.start("blocker", **QUEUED)
        reach(blocker, "waiting", "affinity/selector")
        first = trials.start("first", **QUEUED)
        assert measurement(first).outcome == "ok"
        blocker.remove()
        first.remove()
        wait_until(lambda: not namespace.get("workloads"))
        assert measurement(trials.start("pinned", launch={"nodes": (lab.node,)}, **QUEUED)).outcome == "ok"
