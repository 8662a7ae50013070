"""Failures, empty trials and disturbances, and the sentence that explains each verdict."""

import pytest

from fms_perf import report
from fms_perf.judge.rules.sequential import decide
from fms_perf.trial import Placement
from tests.made_trials import kinds
from tests.unit.test_verdicts import compare


def opaque(seconds):
    """A command that shows no steps and prints no summary."""
    return {
        "probed": False,
        "steps": 0,
        "ranks": [],
        "phases": {},
        "placement": Placement(started=1, finished=1 + seconds),
    }


def said(result):
    return " ".join(report.render(result, "table").split())


@pytest.mark.parametrize("outcome", ["gpu-oom", "diverged", "error"])
@pytest.mark.parametrize("turn", [0, 1])
def test_failing_in_every_second_run_is_a_regression(outcome, turn):
    result, *_ = compare(lambda launch: {"outcome": outcome} if launch.slot.pair % 2 == turn else {})
    assert (result.exit_code, result.comparisons[0].outcomes) == (1, ("ok", outcome))


def test_one_failure_is_cleared_only_by_many_good_runs():
    def once(launch):
        return {"outcome": "gpu-oom"} if launch.slot.pair == 1 else {}

    result, *_ = compare(once)
    assert (result.verdict, result.comparisons[0].pairs, kinds(result)) == ("unchanged", 8, {"flaky"})
    result, *_ = compare(once, decision={"maxRuns": 4})
    assert result.exit_code == 4 and "failed in a pair" in said(result)


def test_sides_that_are_equally_flaky_are_unchanged():
    def flaky(pairs):
        return lambda launch: {"outcome": "communication"} if launch.slot.pair in pairs else {}

    assert compare(flaky({2}), flaky({0}))[0].verdict == "unchanged"


@pytest.mark.parametrize("baseline", [{}, opaque(5)])
def test_a_command_that_trains_nothing_has_failed(baseline):
    result, trials, _ = compare(opaque(0.2), baseline)
    assert (result.exit_code, len(trials)) == (1, 4)
    assert "no sign of training" in said(result)


def test_two_commands_that_end_at_once_could_not_run():
    assert compare(opaque(0.05), opaque(0.05))[0].exit_code == 3


@pytest.mark.parametrize("usual", [{}, opaque(5)])
@pytest.mark.parametrize("side", [0, 1])
def test_one_empty_trial_spoils_nothing(side, usual):
    sides = [usual, usual]
    sides[side] = lambda launch: opaque(0.2) if launch.slot.pair == 1 else usual
    result, *_ = compare(*sides)
    assert (result.verdict, kinds(result)) == ("unchanged", {"flaky"})


def test_a_command_without_steps_says_that_only_its_whole_run_was_timed():
    result, *_ = compare(opaque(3), opaque(5))
    assert result.verdict == "improvement" and "only the whole run was timed" in said(result)


@pytest.mark.parametrize("pair", range(3))
def test_a_pair_that_the_machine_slowed_costs_one_pair(pair):
    def behave(launch):
        return {"step": 0.2 if launch.slot.pair == pair else 0.1}

    result, trials, _ = compare(behave, behave)
    assert (result.verdict, len(trials), kinds(result)) == ("unchanged", 8, {"disturbed"})


def test_an_interval_far_beyond_the_threshold_is_a_regression():
    memory = decide([500] * 3, [684, 695, 707], threshold=0.1, tests=10)
    assert (memory.verdict, memory.interval) == ("regression", pytest.approx((0.30, 0.48), abs=0.02))


def test_a_regression_below_the_threshold_says_that_it_may_reach_it():
    result, *_ = compare({"step": 0.1041}, noise=0.008)
    assert result.verdict == "regression" and "may reach the threshold of 5%" in said(result)


def test_one_pair_projects_nothing():
    text = said(compare({"step": 0.06}, decision={"maxRuns": 1})[0])
    assert "too few runs" in text and "would take" not in text


def test_a_loss_near_zero_is_not_judged_in_percent():
    result, *_ = compare({"loss": 3.4e-05}, {"loss": 1.9e-05})
    assert (result.verdict, kinds(result)) == ("unchanged", set())
    assert result.comparisons[0].metrics["loss"].candidate == pytest.approx(3.4e-05)
    assert compare({"loss": 0.7}, {"loss": 1.9e-05})[0].verdict == "regression"
