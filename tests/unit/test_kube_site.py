"""What the pod asks for, what Kueue's words mean, and what restricted-v2 allows."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fms_perf.backends.kube import kueue, manifests, sizing
from fms_perf.backends.kube.capacity import amounts
from fms_perf.backends.kube.creation import _UNKNOWN_RUNTIME
from fms_perf.backends.kube.runtimes import Runtime
from fms_perf.errors import UsageError
from fms_perf.plan.launch import Launch
from fms_perf.spec.benchmark import Spec
from fms_perf.trial import Slot


def build(site=(), nodes=(), **fields):
    spec = Spec.model_validate({"variants": [{"name": "v1", "image": "registry.example/tuning:v1"}], **fields})
    launch = Launch(Slot(variant="v1"), spec, spec.variants[0], 25, nodes=nodes, gate=1)
    return manifests.build("trial", launch, manifests.Origin("bench", "run"), manifests.Site(**dict(site)))


def resources(stated=None, gpus=1, **bounds):
    template = {"containers": [{"resources": stated}]} if stated else {}
    built = build({"bounds": sizing.Bounds(**bounds)}, workload={"gpus": gpus}, podTemplate=template)
    asked = built.pod["spec"]["containers"][0]["resources"]
    asked["limits"].pop("nvidia.com/gpu", None)
    return asked["requests"], asked["limits"]


def limit_range(**rules):
    return [{"spec": {"limits": [{"type": "Container", **rules}]}}]


def test_requests_follow_the_gpus_and_nothing_is_limited_without_need():
    assert resources(gpus=4) == ({"cpu": "8", "memory": "32Gi"}, {})
    assert resources(gpus=0) == ({"cpu": "2", "memory": "8Gi"}, {})


def test_what_the_user_states_or_removes_stands():
    assert resources({"limits": {"memory": "1Gi"}, "requests": {"cpu": None}}) == ({}, {"memory": "1Gi"})
    small = limit_range(default={"memory": "512Mi"})
    assert resources({"requests": {"memory": "90Gi"}}, limit_ranges=small)[1] == {"memory": "90Gi"}


def test_jobs_that_run_at_once_share_half_of_a_quota():
    quota = {"spec": {"hard": {"cpu": "12", "limits.memory": "256Gi"}}}
    assert resources(quotas=[quota], pods_at_once=4) == ({"cpu": "1500m", "memory": "8Gi"}, {"memory": "32Gi"})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    name=st.sampled_from(["cpu", "memory", "ephemeral-storage"]),
    gpus=st.integers(0, 8),
    sizes=st.lists(st.integers(1, 2**42), min_size=3, max_size=3).map(sorted),
    ratio=st.integers(1, 10),
    rules=st.sets(st.sampled_from(["min", "default", "max", "maxLimitRequestRatio"])),
)
def test_any_limit_range_admits_the_pod(name, gpus, sizes, ratio, rules):
    values = dict(zip(["min", "default", "max", "maxLimitRequestRatio"], [*sizes, ratio], strict=True))
    given_rules = {rule: values[rule] for rule in rules}
    ranges = limit_range(**{rule: {name: str(value)} for rule, value in given_rules.items()})
    added = sizing.defaults(gpus, {"requests": {}, "limits": {}}, sizing.Bounds(ranges))
    request, limit = (amounts(added[part]).get(name) for part in ("requests", "limits"))
    if rules - {"min"}:
        assert given_rules.get("min", 0) <= request <= limit <= given_rules.get("max", Decimal("inf"))
        assert "maxLimitRequestRatio" not in rules or 0 < limit <= request * ratio
    else:
        assert limit is None


SET = "couldn't assign flavors to pod set master: "
TOO_MUCH = (
    "insufficient quota for nvidia.com/gpu in flavor a100, previously considered podsets requests (0) + current podset "
    "request (16) > maximum capacity (8)"
)
BUSY = "insufficient unused quota for {} in flavor {}, 1 more needed"


@pytest.mark.parametrize(
    ("reason", "ending"),
    [
        (SET + TOO_MUCH, "unschedulable"),
        (SET + "insufficient quota for cpu in flavor a, request > maximum capacity (9 > 8)", "unschedulable"),
        (SET + "resource memory unavailable in ClusterQueue", "unschedulable"),
        (SET + f"flavor h100 doesn't match node affinity, {TOO_MUCH}", "unschedulable"),
        (SET + f"{TOO_MUCH}, {BUSY.format('cpu', 'a100')}", "unschedulable"),
        (SET + f"{BUSY.format('cpu', 'a100')}; {SET.replace('master', 'worker')}{TOO_MUCH}", "unschedulable"),
        (SET + f"{TOO_MUCH}, {BUSY.format('nvidia.com/gpu', 'h100')}", "waits"),
        (SET + f'{TOO_MUCH}, topology "racks" doesn\'t allow to fit any of 1 pod(s)', "waits"),
        (SET + BUSY.format("cpu", "a100") + ". Pending the preemption of 1 workload(s)", "waits"),
        ("ClusterQueue team is inactive", "waits"),
        ("", "waits"),
        ("LocalQueue taem doesn't exist", "stops the run"),
        ("Workload namespace doesn't match ClusterQueue selector", "stops the run"),
    ],
)
def test_a_queued_job_waits_only_while_that_can_help(reason, ending):
    obstacle = kueue.waiting("team", reason)
    assert ("waits" if obstacle.patience > 3600 else obstacle.outcome or "stops the run") == ending
    assert reason.rstrip(".") in obstacle.message


def test_a_pin_selects_the_labels_that_its_nodes_share():
    known = {"n1": {"pool": "a100", "rack": "1"}, "n2": {"pool": "a100", "rack": "2"}}
    assert build({"node_labels": known}, ("n1", "n2")).pod["spec"]["nodeSelector"] == {"pool": "a100"}
    assert "nodeSelector" not in build({"node_labels": known}, ("n3",)).pod["spec"]


@pytest.mark.parametrize("backend", ["pytorchjob", "trainjob", "job"])
def test_only_kueue_suspends(backend):
    assert "suspend" not in str(build(backend=backend, cluster={"queue": "team"}).job)


def test_both_webhooks_are_given_time_to_see_a_new_runtime():
    assert _UNKNOWN_RUNTIME.search("denied the request: runtime 'a-0-1f' not found")
    assert _UNKNOWN_RUNTIME.search("specified trainingRuntime must be created before the TrainJob is created")


@pytest.mark.parametrize(
    "template",
    [{"hostIPC": True}, {"containers": [{"workingDir": "/"}]}, {"containers": [{"name": "x", "image": "y"}]}],
)
def test_an_existing_runtime_drops_nothing_that_the_user_set(template):
    site = {"backend": "trainjob", "runtime": Runtime("ClusterTrainingRuntime", "stock", "podTemplateOverrides")}
    with pytest.raises(UsageError, match="cannot have"):
        build(site, podTemplate=template)


@pytest.mark.parametrize("backend", ["pytorchjob", "trainjob", "job"])
def test_on_openshift_the_pod_meets_restricted_v2(backend):
    """The uid, fsGroup and SELinux label must come from the namespace's ranges, so the pod leaves them out."""
    spec = build(backend=backend, workload={"nodes": 2}, cluster={"cacheClaim": "c"}).pod["spec"]
    allowed = {
        "configMap",
        "csi",
        "downwardAPI",
        "emptyDir",
        "ephemeral",
        "persistentVolumeClaim",
        "projected",
        "secret",
    }
    assert {kind for volume in spec["volumes"] for kind in volume} - {"name"} <= allowed
    assert not [field for field in spec if field.startswith("host")]
    assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    (container,) = spec["containers"]
    assert container["securityContext"] == {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    assert "ports" not in container
