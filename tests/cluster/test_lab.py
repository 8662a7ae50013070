"""The PyTorchJob controller's behaviour that fms-perf relies on. The stand-in and the real one must both pass."""

import json

from tests.lab.cluster import wait_until
from tests.lab.jobs import pytorchjob


def conditions(namespace, name, awaited):
    namespace.kubectl("wait", f"pytorchjob/{name}", f"--for=condition={awaited}", "--timeout=120s")
    return {c["type"]: c["status"] for c in namespace.get("pytorchjob", name)["status"]["conditions"]}


def test_two_pods_find_each_other_under_a_random_uid(namespace, python_image):
    code = """
import json, os, socket, ssl
print(json.dumps({"uid": os.getuid(), "gid": os.getgid(), **os.environ}))
port = int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    socket.create_server(("", port)).accept()[0].recv(1)
else:
    link = socket.create_connection((os.environ["MASTER_ADDR"], port))
"""
    namespace.apply(pytorchjob(python_image, code, workers=1))
    assert conditions(namespace, "job", "Succeeded") == {"Created": "True", "Running": "False", "Succeeded": "True"}
    seen = json.loads(namespace.oc("logs", "job-worker-0", "-c", "pytorch").stdout)
    expected = {"PET_MASTER_ADDR": "job-master-0", "PET_NODE_RANK": "1", "PET_NNODES": "2", "WORLD_SIZE": "4", "gid": 0}
    assert {key: seen[key] for key in expected} == expected
    assert seen["uid"] >= 1_000_000_000


def test_a_failed_pod_is_kept_unless_there_is_a_backoff_limit(namespace, python_image):
    namespace.apply(
        pytorchjob(python_image, "exit(3)", name="kept", cleanPodPolicy="Running"),
        pytorchjob(python_image, "exit(3)", name="lost", cleanPodPolicy="None", backoffLimit=0),
    )
    for name in "kept", "lost":
        assert conditions(namespace, name, "Failed")["Failed"] == "True"
    wait_until(lambda: [pod["metadata"]["name"] for pod in namespace.get("pods")] == ["kept-master-0"])


def test_a_refused_pod_shows_only_as_an_event(namespace, python_image):
    job = pytorchjob(python_image, "")
    del job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]["securityContext"]
    namespace.apply(job)
    events = wait_until(lambda: namespace.get("events", "--field-selector=reason=FailedCreatePod"))
    assert "violates PodSecurity" in events[0]["message"]
    assert events[0]["involvedObject"]["name"] == "job"
    assert "status" not in namespace.get("pytorchjob", "job")


def test_a_name_with_a_dot_is_refused(namespace):
    refused = namespace.kubectl("create", "-f", "-", input=pytorchjob("any", "", name="v2.8"), check=False)
    assert "DNS-1035" in refused.stderr
