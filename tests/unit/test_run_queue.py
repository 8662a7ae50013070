"""The wait in the run queue, which other programs cause."""

import pytest

from tests.made_trials import play, spec_of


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
