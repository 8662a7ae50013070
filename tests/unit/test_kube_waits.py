"""No wait is endless, and a claim is mounted once."""

import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from fms_perf.backends.kube import creation, diagnosis, job, manifests
from fms_perf.backends.kube.kinds import KINDS
from fms_perf.errors import RunError
from fms_perf.plan.launch import Launch
from fms_perf.spec import files
from fms_perf.trial import Slot

HELD = "FailedAttachVolume", 'Multi-Attach error for volume "pvc-1" Volume is already used by pod(s) tune-master-0'
UNMOUNTED = "FailedMount", "Unable to attach or mount volumes: timed out waiting for the condition"


@pytest.mark.parametrize(
    ("events", "unscheduled", "minutes", "reason"),
    [
        ([HELD, UNMOUNTED], None, 2, "tune-master-0.*copy of the claim"),
        ([UNMOUNTED], None, 8, "timed out waiting"),
        ([("FailedCreatePodSandBox", "no network roce")], None, 8, "no network roce"),
        ([HELD, ("Pulling", "Pulling image big")], None, 60, "Pulling image big"),
        ([], None, 60, "gives no reason"),
        ([], "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims.", 8, "unbound"),
        ([], "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.", 24 * 60, "in 24.0 h.*Insufficient"),
    ],
)
def test_every_wait_has_an_end_and_a_reason(monkeypatch, tmp_path, events, unscheduled, minutes, reason):
    told = [{"reason": why, "message": text, "involvedObject": {"uid": 1}} for why, text in events]
    tracker = Mock(lock=threading.RLock(), **{"events.return_value": told})
    made = {"metadata": {"name": "j", "creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": {}}
    followed = job.KubeJob(tracker, made, job.Shape(KINDS["job"], 1, 1), tmp_path)
    conditions = [{"type": "PodScheduled", "status": "False", "message": unscheduled}] if unscheduled else []
    metadata = {"name": "p", "uid": 1, "annotations": {"batch.kubernetes.io/job-completion-index": 0}}
    pod = {"metadata": metadata, "spec": {} if unscheduled else {"nodeName": "n"}}
    followed.pods_changed([pod | {"status": {"phase": "Pending", "conditions": conditions}}], [])
    clock = SimpleNamespace(monotonic=lambda: minute * 60)
    monkeypatch.setattr(job, "time", clock)
    for minute in range(minutes):  # noqa: B007
        assert followed.state().phase != "ended"
    minute = minutes
    with pytest.raises(RunError, match=reason):
        followed.state()


def test_an_init_container_speaks_for_itself_and_for_the_image_that_it_shares():
    def obstacle(state, image="i"):
        spec = {"containers": [{"name": "t", "image": "i"}], "initContainers": [{"name": "c", "image": image}]}
        status = {"initContainerStatuses": [{"name": "c", "image": image, "state": state}]}
        return diagnosis.unstarted({"spec": spec | {"nodeName": "n"}, "status": status}, "t", [])

    assert obstacle({"terminated": {"exitCode": 1, "message": "No room.\n"}}).message.endswith("on n. No room.")
    unpulled = {"waiting": {"reason": "ErrImagePull"}}
    assert (obstacle(unpulled).outcome, obstacle(unpulled, "other").outcome) == ("image-not-pulled", None)


def test_a_job_that_never_finishes_being_deleted_is_named(monkeypatch):
    monkeypatch.setattr(creation, "_TO_GO", 0)
    stuck = {"kind": "Job", "metadata": {"name": "j", "deletionTimestamp": "2026-01-01T00:00:00Z"}}
    with pytest.raises(RunError, match="Job j does not go away"):
        creation.existing(Mock(**{"get.return_value": stuck}), Mock(job=stuck))


def test_a_cache_claim_that_the_pod_already_mounts_is_one_volume():
    template = {
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "shared", "readOnly": True}}],
        "containers": [{"volumeMounts": [{"name": "data", "mountPath": "/data", "subPath": "sets"}]}],
    }
    fields = {"variants": [{"name": "a", "image": "r.invalid/i:1"}], "cluster": {"cacheClaim": "shared"}}
    spec = files.validate({"spec": fields | {"podTemplate": template}}).spec
    launch = Launch(Slot(variant="a"), spec, spec.variants[0], steps=None)
    pod = manifests.build("j", launch, manifests.Origin("b", "r")).pod["spec"]

    [volume] = [volume for volume in pod["volumes"] if "persistentVolumeClaim" in volume]
    assert volume["persistentVolumeClaim"] == {"claimName": "shared"}
    mounts = [mount for mount in pod["containers"][0]["volumeMounts"] if mount["name"] == volume["name"]]
    assert [(mount["mountPath"], mount.get("readOnly"), mount.get("subPath")) for mount in mounts] == [
        ("/fms-perf/cache", None, None),
        ("/data", True, "sets"),
    ]
