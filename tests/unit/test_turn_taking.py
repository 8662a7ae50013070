"""When the sides of a pair share a job, and where each then pauses."""

import pytest

from fms_perf.trial import Coverage, Environment
from tests.made_trials import MIB, play, spec_of

GIB = 1024 * MIB
IN_TWOS, IN_FOURS = (5, *range(6, 25, 2), 25), (5, 7, 11, 15, 19, 23, 25)


def pauses(candidate=None, *, both=None, rank=None, **spec):
    """For each pair, the pauses of its first side. None where its sides have a job each."""

    def behave(launch):
        own = (both or {}) | (candidate or {} if launch.slot.variant == "b" else {})
        sections = [own.pop("sections", [0, 0.04, 0.05, 0.01, 0])] * (launch.steps or 200)
        return own | {"rank": {"spare_host_memory": 8 * GIB, "sections": sections} | (rank or {})}

    launches = play(spec_of("a", "b", **{"decision": {"profile": "never"}} | spec), behave)[2]
    return [launch.sides[0].pauses if launch.sides else None for launch in launches[::2]]


def test_the_first_pair_warms_up_one_by_one_and_later_ones_together():
    assert pauses() == [(0, *IN_TWOS), IN_FOURS, IN_FOURS]
    assert pauses(rank={"device": "cpu", "helper_share": 0})[1] == IN_TWOS


def test_only_in_the_first_pair_must_a_side_look_for_room():
    launches = play(spec_of("a", "b"), lambda launch: {"rank": {"spare_host_memory": 8 * GIB}})[2]
    assert [[side.needs_room for side in launch.sides] for launch in launches[:4:2]] == [[3, 1.5], [0, 0]]


def test_turns_favour_nobody_under_a_steady_drift():
    launches = play(spec_of("a", "b"), lambda launch: {"rank": {"spare_host_memory": 8 * GIB}})[2]
    ends = [side.pauses for side in launches[2].sides]
    turns = [(side, own[turn + 1] - own[turn]) for turn in range(9) for side, own in enumerate(ends) if own[turn + 1 :]]
    timeline = [side for side, steps in turns for _ in range(steps)]
    first, second = ([time for time, side in enumerate(timeline) if side == own] for own in (0, 1))
    assert (len(first), sum(first)) == (20, sum(second))


def test_a_command_is_first_seen_to_make_steps():
    assert pauses(workload={"command": ["train"]})[:2] == [None, IN_FOURS]
    assert set(pauses(workload={"command": ["torchrun", "--master_port=29500", "train.py"]})) == {None}
    assert set(pauses(both={"probed": False}, workload={"command": ["train"]})) == {None}


@pytest.mark.parametrize(
    "obstacle",
    [
        {"rank": {"spare_host_memory": 400 * MIB}},
        {"rank": {"spare_host_memory": None}},
        {
            "rank": {"device": "cuda", "peak_gpu_reserved": 35 * GIB},
            "both": {"environment": Environment(gpu_memory=80 * GIB)},
        },
        {
            "rank": {"device": "cuda", "peak_gpu_reserved": 16 * GIB},
            "both": {
                "environment": Environment(gpu_memory=80 * GIB),
                "coverage": Coverage(steps=3250, end="ended", peak_gpu_reserved=35 * GIB),
            },
        },
        {"candidate": {"sections": [0.01, 0.04, 0.04, 0.01, 0.01]}},
        {"both": {"sections": [0.05, 0.02, 0.02, 0.01, 0.05]}},
        {"candidate": {"startup": 30}},
    ],
    ids=[
        "host memory",
        "unknown memory",
        "GPU memory",
        "the worst batch",
        "a loader that waits more",
        "loaders that wait",
        "start-up",
    ],
)
def test_sides_train_one_after_the_other_where_bursts_could_mislead(obstacle):
    assert set(pauses(**obstacle)[1:]) == {(0,)}


def test_sides_that_fit_a_gpu_take_turns_on_it():
    gpu = {"environment": Environment(gpu_memory=80 * GIB)}
    assert len(pauses(both=gpu, rank={"device": "cuda", "peak_gpu_reserved": 16 * GIB})[1]) > 2


def test_two_images_and_full_runs_have_a_job_each():
    assert set(pauses(variants=[{"name": name, "image": name} for name in "ab"])) == {None}
    assert set(pauses(decision={"full": True})) == {None}
    overlays = [{"name": name, "image": "one", "packages": [f"peft=={n}"]} for n, name in enumerate("ab")]
    assert None not in pauses(variants=overlays)


def test_a_failure_in_a_shared_job_is_tried_again_apart():
    def behave(launch):
        return {"outcome": "gpu-oom"} if launch.sides and launch.slot.variant == "b" else {}

    result, _, launches = play(spec_of("a", "b"), behave)
    assert (result.verdict, [bool(launch.sides) for launch in launches].count(True)) == ("unchanged", 2)


def test_modes_that_both_sides_meet_in_turns_are_the_machines():
    def behave(launch):
        turns = next(filter(None, launch.sides[0].pauses))
        return {"step": (0.1, 0.2)[launch.slot.pair % 2], "took_turns_from": turns, "rank": {"spare_host_memory": GIB}}

    assert play(spec_of("a", "b"), behave)[0].verdict == "unchanged"
