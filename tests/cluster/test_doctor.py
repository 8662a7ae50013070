import json

from fms_perf.backends.kube import resources
from tests.lab.cluster import kubectl, wait_until
from tests.lab.servers import refusing


def doctor(namespace, *arguments):
    done = namespace.fms_perf("doctor", "-o", "json", *arguments)
    assert done.stderr == ""
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    failed = {name: f"{c['message']} {c['next_step']}" for name, c in checks.items() if c["status"] == "failed"}
    assert done.returncode == (3 if failed else 0)
    return checks, failed


def test_a_sound_cluster_passes_and_nothing_is_created(namespace, python_image, lab):
    done = namespace.fms_perf("doctor", "--repository", python_image.rpartition(":")[0])
    assert done.returncode == 0, done.stdout + done.stderr
    statuses = {line.split()[1]: line.split()[0] for line in done.stdout.splitlines() if not line.startswith(" ")}
    passed = ["cluster", "jobs", "permissions", "admission", "references", "nodes", "quota", "registry"]
    assert statuses == dict.fromkeys(passed, "ok") | {"prometheus": "warning"}
    assert "8 nvidia.com/gpu on 1 of 1 nodes" in done.stdout
    assert namespace.get("pytorchjobs,pods") == []


def test_the_listed_permissions_are_enough_and_a_missing_one_is_named(namespace, python_image):
    rules = [
        {"apiGroups": [kind.group], "resources": [f"{kind.plural}/{sub}".rstrip("/")], "verbs": verbs}
        for kind, sub, verbs in resources.permissions("pytorchjob")
    ]
    checks, failed = doctor(namespace, python_image, "--kubeconfig", namespace.account("enough", rules))
    assert not failed
    assert checks["nodes"]["status"] == "warning"
    fewer = [rule for rule in rules if rule["resources"] != ["pods/log"]]
    _, failed = doctor(
        namespace, python_image, "--kubeconfig", namespace.account("fewer", fewer), "--backend=pytorchjob"
    )
    assert list(failed) == ["permissions"]
    assert failed["permissions"].startswith("You may not: get pods/log.")


def test_every_fault_is_reported_in_one_go(namespace, python_image, lab):
    namespace.kubectl("create", "quota", "small", "--hard=requests.nvidia.com/gpu=2")
    with lab.without_pytorchjobs(), refusing() as dead:
        checks, failed = doctor(
            namespace, f"{python_image}0", "--gpus=9", "--backend=pytorchjob", f"--prometheus-url=http://{dead}"
        )
    assert list(failed) == ["jobs", "nodes", "quota", "registry"]
    assert "--backend job" in failed["jobs"]
    assert "Lower --gpus" in failed["nodes"]
    assert "the quota small allows 2" in failed["quota"]
    assert f"no image {python_image}0" in failed["registry"]
    assert "Connection refused" in checks["prometheus"]["message"]


def test_a_taint_is_named_with_its_cure_and_a_quota_on_memory_is_met(namespace, python_image, lab):
    namespace.kubectl("create", "quota", "memory", "--hard=limits.memory=8Gi")
    wait_until(lambda: namespace.get("quota", "memory")["status"])
    kubectl("taint", "node", lab.node, "team=llm:NoSchedule")
    try:
        checks, failed = doctor(namespace, python_image)
        container = "{name: pytorch, resources: {limits: {memory: 1Gi}}}"
        cure = f"podTemplate.spec={{tolerations: [{{key: team, value: llm}}], containers: [{container}]}}"
        _, cured = doctor(namespace, python_image, "--set", cure)
    finally:
        kubectl("taint", "node", lab.node, "team-")
    assert "Tolerate team" in failed["nodes"]
    assert "limited to 4Gi memory" in checks["quota"]["message"]
    assert not cured


def test_a_queue_needs_kueue_and_a_cache_is_not_filled(namespace, python_image, lab):
    fetching = "--backend=job", "--model=any/model", "--set=cluster.cacheClaim=cache"
    assert doctor(namespace, python_image, *fetching)[1].keys() == {"references"}
    assert namespace.get("jobs") == []
    assert "no Kueue" in doctor(namespace, python_image, "--queue=team")[1]["jobs"]


def test_a_claim_that_another_pod_holds_fails_unless_trials_can_share_its_node(namespace, python_image, lab):
    security = {"runAsNonRoot": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    container = {"name": "c", "image": python_image, "securityContext": security}

    def check(claim, mode, node):
        wanted = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
        spec = {"nodeName": node, "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
        spec |= {"containers": [container], "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]}
        namespace.apply(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": wanted},
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"job-{claim}"}, "spec": spec},
        )
        return doctor(namespace, python_image, f"--set=cluster.cacheClaim={claim}")[1].get("references", "")

    assert "job-far holds it on elsewhere" in check("far", "ReadWriteOnce", "elsewhere")
    assert "job-own holds it" in check("own", "ReadWriteOncePod", lab.node)
    assert not check("near", "ReadWriteOnce", lab.node)


def test_a_missing_namespace_ends_the_cluster_checks(namespace, python_image):
    checks, failed = doctor(namespace, python_image, "-n", "no-such-namespace")
    assert list(checks) == ["cluster", "registry"]
    assert "no namespace no-such-namespace" in failed["cluster"]
