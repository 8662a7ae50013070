"""An author gains nothing through the operator. No test here may cause a request."""

from unittest.mock import Mock

import pytest

from fms_perf.controller.backend import GuardedBackend
from fms_perf.controller.guard import Allowed, Guard
from fms_perf.errors import UsageError
from fms_perf.plan.launch import Launch
from fms_perf.spec import files
from fms_perf.trial import Slot

GUARD = Guard(
    Allowed(
        registries=("registry.invalid",),
        secrets=("hub",),
        pull_secrets=("pull",),
        config_maps=("settings",),
        claims=("*",),
        tolerations=("nvidia.com/gpu",),
        labels=("team=*",),
        annotations=("k8s.v1.cni.cncf.io/networks=roce",),
    ),
    results_claim="results",
)
BY_DIGEST = f"elsewhere.invalid/tuning@sha256:{'0' * 64}"


def spec(**fields):
    base = {"repository": "registry.invalid/tuning", "variants": [{"name": "a", "image": "1"}]}
    return files.validate({"spec": base | fields}).spec


def volume(**source):
    return {"volumes": [{"name": "v", **source}]}


def container(**fields):
    return {"containers": [{"name": "pytorch", **fields}]}


PODS = {
    "serviceAccountName": {"serviceAccountName": "fms-perf"},
    "serviceAccount": {"serviceAccount": "fms-perf"},
    "automountServiceAccountToken": {"automountServiceAccountToken": None},
    "hostPID": {"hostPID": True},
    "hostNetwork": {"hostNetwork": True},
    "nodeName": {"nodeName": "control-plane"},
    "initContainers": {"initContainers": [{"name": "i", "image": BY_DIGEST}]},
    "resourceClaims": {"resourceClaims": [{"name": "c"}]},
    "priorityClassName": {"priorityClassName": "system-node-critical"},
    "runtimeClassName": {"runtimeClassName": "unconfined"},
    "podAntiAffinity": {"affinity": {"podAntiAffinity": {}}},
    "runAsUser": {"securityContext": {"runAsUser": 0}},
    "runAsNonRoot": {"securityContext": {"runAsNonRoot": False}},
    "securityContext: expected a mapping": {"securityContext": None},
    "tolerations[0].key": {"tolerations": [{"operator": "Exists"}]},
    "allow.tolerations": {"tolerations": [{"key": "node-role.kubernetes.io/control-plane"}]},
    "allow.pullSecrets": {"imagePullSecrets": [{"name": "hub"}]},
    "hostPath": volume(hostPath={"path": "/"}),
    "projected": volume(projected={"sources": [{"serviceAccountToken": {"path": "t"}}]}),
    "csi": volume(csi={"driver": "secrets-store.csi.k8s.io"}),
    "ephemeral": volume(ephemeral={"volumeClaimTemplate": {"spec": {"dataSource": {"name": "results"}}}}),
    "holds the results": volume(persistentVolumeClaim={"claimName": "results"}),
    "claimName": volume(persistentVolumeClaim={"claimName": ["results"]}),
    "secretName": volume(secret={"secretName": "pull"}),
    "configMap.name": volume(configMap={"name": "fms-perf-nightly"}),
    "containers[0].securityContext": container(securityContext={"privileged": True}),
    "containers[0].image": container(image=BY_DIGEST),
    "containers[0].ports": container(ports=[{"hostPort": 80}]),
    "mountPropagation": container(volumeMounts=[{"mountPath": "/v", "mountPropagation": "Bidirectional"}]),
    "secretKeyRef.name": container(env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "chat", "key": "url"}}}]),
    "secretRef.name": container(envFrom=[{"secretRef": {"name": "chat"}}]),
}


@pytest.mark.parametrize("named", PODS)
def test_a_pod_setting_is_refused_however_it_is_given(named):
    pod = PODS[named]
    group = {"name": "g", "set": {"podTemplate.spec": pod}}
    for fields in (
        {"podTemplate": {"spec": pod}},
        {"podTemplate": pod},
        {"matrix": {"podTemplate": [{}, {"spec": pod}]}},
        {"matrix": {"outer": [{"name": "o", "matrix": {"inner": [group]}}]}},
    ):
        with pytest.raises(UsageError) as refusal:
            GUARD.check(spec(**fields))
        assert named in str(refusal.value)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"backend": "local", "variants": [{"name": "a"}]}, "spec.backend"),
        ({"variants": [{"name": "a", "python": "/usr/bin/python"}]}, "spec.backend"),
        ({"variants": [{"name": "a", "packages": ["torch"]}]}, "spec.backend"),
        ({"matrix": {"variants": [[{"name": "a"}]]}}, "spec.backend"),
        ({"variants": [{"name": "a", "image": "elsewhere.invalid:8080/x:1"}]}, "allow.registries"),
        ({"variants": [{"name": "a", "image": "registry.invalid.elsewhere.invalid/x:1"}]}, "allow.registries"),
        ({"repository": "elsewhere.invalid/tuning"}, "allow.registries"),
        ({"repository": "registry.invalid@elsewhere.invalid/tuning"}, "not an image reference"),
        ({"matrix": {"variants.0.image": ["1", "elsewhere.invalid/x:1"]}}, "allow.registries"),
        ({"cluster": {"hubTokenSecret": "chat"}}, "spec.cluster.hubTokenSecret"),
        ({"cluster": {"cacheClaim": "results"}}, "holds the results"),
        ({"matrix": {"cluster.hubTokenSecret": ["hub", "chat"]}}, "spec.matrix sets spec.cluster.hubTokenSecret"),
        ({"cluster": {"prometheusUrl": "http://elsewhere.invalid"}}, "unknown field"),
        ({"webhookUrl": "http://elsewhere.invalid"}, "unknown field"),
        ({"podTemplate": {"metadata": {"labels": {"app.kubernetes.io/component": "operator"}}}}, "allow.labels"),
        ({"podTemplate": {"metadata": {"annotations": {"openshift.io/required-scc": "privileged"}}}}, "allow.annot"),
        ({"podTemplate": {"metadata": {"finalizers": ["for.ever/more"]}}}, "finalizers"),
    ],
)
def test_a_spec_is_refused_with_its_field_named(fields, named):
    with pytest.raises(UsageError, match=named):
        GUARD.check(spec(**fields))


def test_what_the_settings_name_is_allowed():
    pod = {
        "nodeSelector": {"nvidia.com/gpu.product": "A100"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "imagePullSecrets": [{"name": "pull"}],
        **volume(persistentVolumeClaim={"claimName": "models", "readOnly": True}),
        **container(
            resources={"limits": {"memory": "64Gi", "rdma/roce": 1}},
            envFrom=[{"configMapRef": {"name": "settings"}}],
            volumeMounts=[{"name": "v", "mountPath": "/models"}],
        ),
    }
    metadata = {"labels": {"team": "tuning"}, "annotations": {"k8s.v1.cni.cncf.io/networks": "roce"}}
    cluster = {"hubTokenSecret": "hub", "cacheClaim": "cache", "queue": "gpus", "hold": True, "autoscaled": True}
    allowed = spec(podTemplate={"metadata": metadata, "spec": pod}, cluster=cluster, matrix={"gpus": [1, 2]})
    GUARD.check(allowed)
    with pytest.raises(UsageError):
        Guard(Allowed(registries=("*",))).check(allowed)


def backend(cluster):
    return GuardedBackend(cluster, GUARD, "trial", run="1", owner={"name": "b"})


def test_an_image_from_another_registry_runs_by_digest_and_is_not_looked_up(monkeypatch):
    monkeypatch.setattr("socket.getaddrinfo", Mock(side_effect=AssertionError("a request was made")))
    elsewhere = spec(variants=[{"name": "a", "image": BY_DIGEST}, {"name": "b", "image": "elsewhere.invalid/x:1"}])
    assert backend(Mock()).resolve(elsewhere, elsewhere.variants[0]).image == BY_DIGEST
    with pytest.raises(UsageError, match="does not look up"):
        backend(Mock()).resolve(elsewhere, elsewhere.variants[1])


def test_a_job_is_checked_again_on_its_way_out(tmp_path):
    cluster, unchecked = Mock(), spec(podTemplate={"hostPID": True})
    with pytest.raises(UsageError, match="hostPID"):
        backend(cluster).start("job", Launch(Slot(variant="a"), unchecked, unchecked.variants[0], 10), tmp_path)
    cluster.create.assert_not_called()


@pytest.mark.parametrize("backend", ["pytorchjob", "trainjob"])
def test_kubeflows_jobs_must_be_allowed_by_name(backend):
    Guard(GUARD.allowed.model_copy(update={"kubeflow": (f"{backend}s",)})).check(spec(backend=backend))
    with pytest.raises(UsageError, match=r"allow\.kubeflow"):
        Guard(GUARD.allowed.model_copy(update={"kubeflow": ()})).check(spec(backend=backend))
