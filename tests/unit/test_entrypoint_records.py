"""Folding the entrypoint's records."""

import json

from hypothesis import given
from hypothesis import strategies as st

from fms_perf.logs.probe import MARK, Records
from fms_perf.trial import Measurement
from tests.entry import ENTRYPOINT


def step(number, **changes):
    times = {"seconds": 0.1, "ended": 10 + number, "compute_seconds": 0.05}
    sizes = {"tokens": 8.0, "padded_tokens": 9, "host_memory": 100, "gpu_memory": 200}
    return {"kind": "step", "rank": 0, "step": number, "loss": 1.5, **times, **sizes, **changes}


BEGIN = {"kind": "begin", "rank": 0, "world": 1, "device": "cuda", "time": 10, "planned_steps": 9, "phases": {"a": 1}}
TRIAL = [
    {"kind": "start", "time": 1},
    {"kind": "environment", "environment": {"node": "n", "gpu": "A"}},
    {"kind": "packages", "packages": {"torch": "2"}},
    {"kind": "prepared", "node": 0, "phases": {"a": 2}},
    BEGIN,
    step(1),
    step(2, loss=None),
    step(3),
    {"kind": "gpu", "gpu": "GPU-1", "time": 11, "values": {"power": 70}},
    {"kind": "note", "topic": "resumed", "message": "m"},
    {"kind": "metrics", "metrics": {"train_loss": 1}},
    {"kind": "peaks", "rank": 0, "peak_gpu_memory": 300, "allocator": {"num_ooms": 0}},
    {"kind": "end", "rank": 0, "steps": 3, "conclusive": True},
    {"kind": "exit", "code": 0},
]


def folded(records):
    result = Records()
    for record in records:
        result.add(json.dumps(record))
    return result


def test_a_whole_trial_and_its_replay_read_the_same():
    records = folded(TRIAL)
    measured = Measurement(**records.fields())
    assert (records.finished, records.exit_code, measured.steps, measured.phases) == (True, 0, 3, {"a": 3})
    (rank,) = measured.ranks
    assert (rank.loss, rank.gpu_memory, rank.peak_gpu_memory) == ([1.5, None, 1.5], [200] * 3, 300)
    assert folded(TRIAL[:7] + TRIAL).fields() == records.fields()


def test_steps_after_a_lost_one_are_not_passed_off_as_earlier_ones():
    records = folded(record for record in TRIAL if record.get("step") != 2)
    assert (records.finished, records.fields()["steps"]) == (False, 1)


def test_training_that_starts_again_counts_from_there():
    assert folded([BEGIN, step(1), step(2), BEGIN | {"time": 20}, step(1)]).fields()["steps"] == 1


def test_a_long_record_comes_in_parts():
    text = json.dumps({"kind": "packages", "packages": {"torch": "2"}})
    parts = [{"kind": "part", "of": "x", "count": 2, "index": n, "text": t} for n, t in enumerate([text[:9], text[9:]])]
    assert (folded(parts[:1]).fields(), folded(parts).fields()) == ({}, {"packages": {"torch": "2"}})


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@given(VALUES)
def test_no_damaged_field_breaks_the_reader(value):
    for index, record in enumerate(TRIAL):
        for key in record:
            records = folded([*TRIAL[:index], record | {key: value}, *TRIAL[index + 1 :]])
            assert Measurement(**records.fields()).steps >= 0
            assert records.finished in (True, False)


def test_a_cut_line_is_no_record():
    text = json.dumps(step(1))
    assert not any(Records().add(text[:end]) for end in range(len(text)))


def test_on_a_device_with_a_queue_values_are_read_only_after_later_steps(capfd, monkeypatch):
    monkeypatch.syspath_prepend(ENTRYPOINT)
    from fmsperf.probe.ledger import Ledger
    from fmsperf.probe.meters import HostMeter

    def written():
        records = [json.loads(line.removeprefix(MARK)) for line in capfd.readouterr().out.splitlines() if line]
        return [(record["step"], record["tokens"], record["loss"]) for record in records]

    ledger = Ledger(0, type("Queued", (HostMeter,), {"queued": True})(), entrypoint=0)
    required = {"seconds": 1, "compute_seconds": 1, "padded_tokens": 20}
    for number in 1, 2, 3:
        ledger.add(
            {"step": number, "ended": number, **required}, [number, 10], [0.5, float("inf") if number == 2 else 1]
        )
    assert written() == [(1, 11, 1.5), (2, 12, float("inf"))]
    ledger.write()
    assert written() == [(3, 13, 1.5)]
