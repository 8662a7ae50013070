"""What a comparison saves: the launcher, a pair for the profile, and the noise of its neighbours."""

import pytest

from fms_perf.trial import Handover
from tests.made_trials import MIB, play, spec_of

PROFILE = {"qualified": True, "frames": [], "steps": {"sites": [], "phases": {}}}


def launched(seconds):
    """For each pair, whether it did without the launchers. `seconds` gives None for one that has no stand-in."""

    def behave(launch):
        taken = launch.handovers.get(launch.slot.variant)
        return {"handover": taken or (seconds(launch) and Handover(variables={}, seconds=seconds(launch)))}

    return [bool(launch.handovers) for launch in play(spec_of("a", "b"), behave)[2][::2]]


def test_launchers_are_left_out_once_they_are_known_to_be_alike():
    assert launched(lambda _: 4) == [False, True, True]
    assert launched(lambda launch: 30 if (launch.slot.variant, launch.slot.pair) == ("a", 0) else 4) == [0, 0, 1]
    assert not any(launched(lambda launch: 30 if launch.slot.variant == "b" else 4))
    assert not any(launched(lambda launch: None if launch.slot.variant == "b" else 4))


def profiled(candidate, **spec):
    """The pairs that went on under the profiler, and whether another was run for that alone."""

    def behave(launch):
        own = candidate if launch.slot.variant == "b" else {}
        return own | {"profile": PROFILE if launch.profile or launch.profile_afterwards else None}

    result, _, launches = play(spec_of("a", "b", **spec), behave)
    assert result.comparisons[0].causes_sought == any(each.profile or each.profile_afterwards for each in launches)
    return {each.slot.pair for each in launches if each.profile_afterwards}, any(each.profile for each in launches)


def test_slower_steps_are_profiled_in_the_pair_that_settles_it():
    assert profiled({"step": 0.12}) == ({2}, False)
    assert profiled({}) == profiled({"step": 0.12}, decision={"profile": "never"}) == (set(), False)


def test_a_profile_is_not_allowed_to_cost_the_deciding_pair_its_budget():
    assert profiled({"step": 0.12}, decision={"budget": 50}) == (set(), True)


@pytest.mark.parametrize("also", [{"memory": 800 * MIB}, {"rank": {"children_memory": MIB}}], ids=["memory", "workers"])
def test_what_must_be_watched_from_the_start_gets_a_pair_of_its_own(also):
    assert profiled({"step": 0.12} | also) == (set(), True)


@pytest.mark.parametrize(
    ("rank", "verdict"),
    [
        ({}, "unchanged"),
        ({"helper_share": 0.3}, "regression"),
        ({"helper_share": None}, "regression"),
        ({"device": "cuda"}, "regression"),
    ],
)
def test_a_wait_for_a_core_is_left_out_only_if_strangers_must_have_caused_it(rank, verdict):
    def behave(launch):
        alone = {"device": "cpu", "helper_share": 0, "sections": [[0, 0.04, 0.05, 0.01, 0]] * launch.steps}
        return {"step": 0.13, "rank": alone | rank} if launch.slot.variant == "b" else {"rank": alone}

    assert play(spec_of("a", "b", decision={"profile": "never"}), behave)[0].verdict == verdict
