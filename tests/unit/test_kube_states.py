"""What the lab cannot produce, from statuses as a kubelet writes them; and the resuming of logs."""

import threading
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf.backends.kube import capacity, diagnosis, job
from fms_perf.backends.kube.follow import Position, epoch
from fms_perf.backends.kube.kinds import KINDS

THEN = "2026-01-01T00:00:00Z"
DIGEST = "sha256:" + "a" * 64


def pod(rank=0, *, code=None, reason="Error", deleted=False, image_id="", **status):
    ended = {"terminated": {"exitCode": code, "reason": reason, "startedAt": THEN, "finishedAt": THEN}}
    state = {"running": {"startedAt": THEN}} if code is None else ended
    metadata = {"name": f"p{rank}", "uid": rank, "annotations": {"batch.kubernetes.io/job-completion-index": rank}}
    return {
        "metadata": metadata | ({"deletionTimestamp": THEN} if deleted else {}),
        "spec": {"nodeName": "n", "containers": [{"name": "pytorch", "image": "r.example/i:v1"}]},
        "status": {
            "phase": {None: "Running", 0: "Succeeded"}.get(code, "Failed"),
            "containerStatuses": [{"name": "pytorch", "state": state, "imageID": image_id}],
            **status.get("status", {}),
        },
    }


@pytest.fixture
def ending(monkeypatch, tmp_path):
    """The state of a job after these pod updates, with logs that end without an exit record."""

    def follower(*_):
        quiet = dict.fromkeys(("exit_code", "error", "lost"))
        return SimpleNamespace(**quiet, finished=True, terminated=threading.Event(), position=Position(), stop=list)

    def ending(*updates, nodes=1, started=None, events=()):
        tracker = SimpleNamespace(lock=threading.RLock(), cluster=SimpleNamespace(namespace="ns"), current=lambda: True)
        tracker.listen = tracker.forget = tracker.freeing = lambda *_: None
        tracker.events = lambda *_: list(events)
        made = {"metadata": {"name": "j", "creationTimestamp": THEN}, "spec": {}}
        followed = job.KubeJob(tracker, made, job.Shape(KINDS["job"], nodes, 1), tmp_path)
        for update in [pod(rank) for rank in range(started or nodes)], *updates:
            followed.pods_changed(update, [])
        state = followed.state()
        return state.phase, state.outcome, state.exit_code

    monkeypatch.setattr(job, "Follower", follower)
    return ending


PREEMPTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]}


@pytest.mark.parametrize(
    ("update", "outcome", "code"),
    [
        (pod(code=137, reason="OOMKilled"), "host-oom", 137),
        (pod(code=203), None, 203),
        (pod(code=137, status={"reason": "Evicted", "message": "The node was low on memory."}), "evicted", None),
        (pod(code=143, status=PREEMPTED), "evicted", None),
        (pod(code=255, reason="Unknown"), "evicted", None),
        (pod(deleted=True), "evicted", None),
        (pod(code=143, status={"reason": "DeadlineExceeded"}), "timed-out", None),
    ],
)
def test_how_one_pod_ends(ending, update, outcome, code):
    assert ending([update]) == ("ended", outcome, code)


@pytest.mark.parametrize(("finished", "outcome"), [("2026-01-01T00:00:05Z", None), ("2026-01-01T00:15:00Z", "evicted")])
def test_a_pod_that_waited_in_vain_for_another_is_not_to_blame(ending, monkeypatch, finished, outcome):
    monkeypatch.setattr(job, "_AFTERMATH", 0)
    first = pod(code=1)
    first["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"] = finished
    assert ending([first], nodes=2, started=1)[:2] == ("ended", outcome)


@pytest.mark.parametrize(("lags", "outcome"), [(True, None), (False, "evicted")])
def test_the_pods_of_an_ended_job_are_gone_only_if_the_server_says_so(monkeypatch, tmp_path, lags, outcome):
    tracker = Mock(lock=threading.RLock(), **{"lags.return_value": lags})
    status = {"conditions": [{"type": "Complete", "status": "True"}]}
    made = {"metadata": {"name": "j", "creationTimestamp": THEN}, "spec": {}, "status": status}
    monkeypatch.setattr(job.KubeJob, "_lasted", lambda *_: True)
    assert job.KubeJob(tracker, made, job.Shape(KINDS["job"], 1, 1), tmp_path).state().outcome == outcome


def test_a_lost_node_is_not_waited_for(ending):
    assert ending(events=[{"reason": "NodeNotReady", "involvedObject": {"uid": 0}}])[1] == "evicted"


def test_a_crash_is_not_excused_by_the_cleaning_up_after_it(ending, monkeypatch):
    updates = [pod(0, code=1)], [pod(1, deleted=True)]
    assert ending(*updates, nodes=2)[0] == "running"
    monkeypatch.setattr(job, "_AFTERMATH", 0)
    assert ending(*updates, nodes=2) == ("ended", None, 1)


@pytest.mark.parametrize(
    "updates",
    [
        ([pod(1, deleted=True)], [pod(0, code=1)]),
        ([pod(0, code=1), pod(1, deleted=True)],),
        ([pod(0, code=1)], [pod(1, code=137, status={"reason": "Evicted"})]),
    ],
)
def test_a_crash_that_follows_from_an_eviction_is_not_the_variants(ending, updates):
    assert ending(*updates, nodes=2)[1] == "evicted"


@pytest.mark.parametrize(
    ("image_id", "expected"),
    [
        (f"r.example/i@{DIGEST}", f"r.example/i@{DIGEST}"),
        (f"docker-pullable://r.example/i@{DIGEST}", f"r.example/i@{DIGEST}"),
        (DIGEST, "r.example/i:v1"),  # the id of its configuration, which no registry serves
    ],
)
def test_the_image_that_ran_can_be_pulled(image_id, expected):
    assert diagnosis.pulled_image(pod(image_id=image_id), "pytorch") == expected


NEVER = (
    "0/3 nodes are available: 3 {}. preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling."
)
BUSY = (
    "0/3 nodes are available: 1 Insufficient nvidia.com/gpu, 2 node(s) had untolerated taint {a: b}. preemption: "
    "0/3 nodes are available: 1 No preemption victims found for incoming pod, "
    "2 Preemption is not helpful for scheduling."
)


@pytest.mark.parametrize(
    ("message", "known", "events", "outcome"),
    [
        (BUSY, {}, [], None),
        (BUSY, {"pinned": True}, [], None),
        (BUSY, {"oversized": True}, [], "unschedulable"),
        (NEVER.format("Insufficient nvidia.com/gpu"), {}, [], "unschedulable"),
        (NEVER.format("Insufficient nvidia.com/gpu"), {}, [{"reason": "TriggeredScaleUp"}], None),
        (NEVER.format("Insufficient nvidia.com/gpu"), {"autoscaled": True}, [], None),
        (NEVER.format("node(s) were unschedulable"), {}, [], None),
        (NEVER.format("node(s) were unschedulable"), {"pinned": True}, [], "evicted"),
    ],
)
def test_waiting_is_told_from_never_fitting(message, known, events, outcome):
    pending = pod(status={"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]})
    known = dict.fromkeys(("oversized", "autoscaled", "pinned"), False) | known
    obstacle = diagnosis.unscheduled(pending, events, **known)
    assert (obstacle.outcome, obstacle.patience < 60) == (outcome, outcome is not None)


def test_gpus_scattered_over_nodes_do_not_add_up():
    nodes = [{"metadata": {}, "status": {"allocatable": {"nvidia.com/gpu": "3", "pods": "110"}}}] * 2
    pair = {"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 2}}}]}}
    assert capacity.shortfall([pair] * 2, nodes, []) is None
    assert "room for 2" in capacity.shortfall([pair] * 3, nodes, [])
    assert capacity.shortfall([pair] * 3, None, []) is None


def stamps(gaps):
    """Lines as runtimes stamp them: several alike from one read, and a little out of order between streams."""
    now, made = 1_800_000_000_000, []
    for index, (gap, behind, count) in enumerate(gaps):
        now += gap
        moment = datetime.fromtimestamp((now - behind) / 1000, UTC)
        made += [f"{moment:%Y-%m-%dT%H:%M:%S.%f}{index:03}Z".encode()] * count
    return made


@given(
    st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=30),
    st.lists(st.integers(0, 40), max_size=6),
)
def test_a_stream_that_breaks_anywhere_gives_each_line_once(gaps, breaks):
    lines, position, kept = list(enumerate(stamps(gaps))), Position(), []
    for limit in *breaks, None:
        since = position.resume()
        served = [line for line in lines if not since or epoch(line[1].decode()) >= epoch(since)]
        kept += [line for line in served[:limit] if position.is_new(line[1])]
        assert not position.missed
    assert kept == lines


def test_lines_that_rotation_took_in_a_break_are_noticed():
    first, _, third = stamps([(100, 0, 1)] * 3)
    position = Position()
    position.is_new(first)
    position.resume()
    assert position.is_new(third)
    assert position.missed
