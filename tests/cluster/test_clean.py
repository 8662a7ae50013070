from fms_perf.backends.kube import leftovers, resources
from fms_perf.backends.kube.client import connect
from tests.lab.cluster import wait_until
from tests.lab.jobs import pytorchjob


def config_map(name, labels):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}}


def ours(image, name, code="", benchmark="nightly", owners=()):
    labels = {resources.MANAGED_BY: "fms-perf", resources.BENCHMARK: benchmark, resources.RUN: "1", resources.JOB: name}
    job = pytorchjob(image, code, name=name)
    job["metadata"] |= {"labels": labels, "ownerReferences": list(owners)}
    job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["metadata"] = {"labels": labels}
    return config_map(name, labels), job


def names(namespace, kind):
    return {item["metadata"]["name"] for item in namespace.get(kind)} - {"kube-root-ca.crt", "openshift-service-ca.crt"}


def test_only_what_is_ours_and_over_is_deleted(namespace, python_image):
    # No cluster serves this version, so the garbage collector cannot find that the owner is missing.
    owner = {"apiVersion": "fms-perf.dev/v0", "kind": "Benchmark", "name": "weekly", "uid": "1"}
    namespace.apply(
        *ours(python_image, "ended"),
        *ours(python_image, "other", "exit(1)", benchmark="other"),
        *ours(python_image, "owned", owners=[owner]),
        *ours(python_image, "running", "import time; time.sleep(600)"),
        config_map("foreign", {resources.JOB: "ended"}),
        pytorchjob(python_image, "", name="foreign"),
    )
    for state, jobs in ("Succeeded", ["ended", "owned", "foreign"]), ("Failed", ["other"]):
        namespace.kubectl("wait", "pytorchjob", *jobs, f"--for=condition={state}", "--timeout=120s")
    before = names(namespace, "pytorchjobs")

    for form in "--dry-run", "--dry-run=server":
        assert namespace.fms_perf("clean", form, "--name", "other").stdout.splitlines() == [
            "pytorchjob/other would be deleted",
            "pod/other-master-0 would be deleted",
            "configmap/other would be deleted",
        ]
    assert names(namespace, "pytorchjobs") == before

    done = namespace.fms_perf("clean")
    assert done.returncode == 0
    assert "Kept owned: it belongs to the Benchmark weekly" in done.stderr
    assert "Kept running: it has not ended" in done.stderr
    assert names(namespace, "pytorchjobs") == names(namespace, "configmaps") == {"owned", "running", "foreign"}

    assert namespace.fms_perf("clean", "--all").returncode == 0
    assert names(namespace, "pytorchjobs") == names(namespace, "configmaps") == {"foreign"}
    wait_until(lambda: names(namespace, "pods") == {"foreign-master-0"})
    assert "Nothing of fms-perf's is left" in namespace.fms_perf("clean").stderr


def test_a_job_applied_by_hand_is_kept_until_it_is_collected(namespace, images, python_image):
    command = " ".join(images.standin_command)
    rendered = namespace.fms_perf("render", python_image, "--command", command, "--set", "decision.steps=10")
    namespace.oc("apply", "-f", "-", input=rendered.stdout)
    namespace.kubectl("wait", "pytorchjob", "--all", "--for=condition=Succeeded", "--timeout=120s")
    kept = namespace.fms_perf("clean")
    assert (kept.stdout, "`fms-perf collect` has not recorded it" in kept.stderr) == ("", True)
    collected = namespace.fms_perf("collect")
    assert collected.returncode == 0, collected.stderr
    assert namespace.fms_perf("clean").stderr == ""
    assert names(namespace, "pytorchjobs,configmaps") == set()


def test_a_config_map_without_a_job_is_left_over_once_it_is_old(namespace, monkeypatch):
    namespace.apply(ours("any", "alone")[0])
    cluster = connect(namespace.kubeconfig)
    assert [left.needed for left in leftovers.find(cluster, None, None)] == ["its job may be about to start"]
    monkeypatch.setattr(leftovers, "_ARRIVING", -60)
    assert [left.needed for left in leftovers.find(cluster, None, None)] == [None]
