"""A loader that is too slow for the full run, though a trial never waits for it."""

import importlib
import random

import pytest

from fms_perf.judge.measuring import figures
from tests.entry import ENTRYPOINT
from tests.made_trials import MIB, kinds, make, play, spec_of


def compare(baseline_pace, candidate_pace, **candidate):
    def behave(launch):
        pace, own = (baseline_pace, {}) if launch.slot.variant == "a" else (candidate_pace, candidate)
        return {"rank": {"loader_pace": pace, "spare_host_memory": 8000 * MIB}} | own

    return play(spec_of("a", "b", decision={"profile": "never"}), behave)


def test_no_step_counts_as_quicker_than_its_loader():
    result, _, _ = compare(0.01, 0.12)
    assert result.verdict == "regression" and "loader-bound" in kinds(result)
    assert result.comparisons[0].metrics["step_time"].change == pytest.approx(0.2, abs=0.01)


def test_a_slower_loader_that_keeps_up_changes_nothing():
    result, _, _ = compare(0.01, 0.06)
    assert (result.verdict, kinds(result)) == ("unchanged", set())


def test_slower_steps_show_beside_loaders_that_keep_up():
    assert compare(0.09, 0.09, step=0.11)[0].verdict == "regression"


@pytest.mark.parametrize(("pace", "bursts"), [(0.05, True), (0.08, False)])
def test_a_loader_that_barely_keeps_up_is_not_paused(pace, bursts):
    assert (len(compare(0.01, pace)[2][-1].sides[0].pauses) > 1) == bursts


@pytest.mark.parametrize("run", [{"planned": 25}, {"took_turns_from": 5}], ids=["to its end", "in turns"])
def test_where_the_pace_says_nothing_the_steps_stand(run):
    assert figures.of(make(rank={"loader_pace": 0.5}, **run)).step_time == pytest.approx(0.1)


@pytest.fixture
def seconds_for_a_batch(monkeypatch):
    monkeypatch.syspath_prepend(ENTRYPOINT)
    return importlib.import_module("fmsperf.probe.loader").seconds_for_a_batch


def test_the_slowest_worker_sets_the_pace(seconds_for_a_batch):
    assert seconds_for_a_batch([[0.01] * 4, [0.5] * 4, [], [0.01] * 4]) == pytest.approx(0.5)


def test_one_slow_fetch_does_not(seconds_for_a_batch):
    assert seconds_for_a_batch([[0.1] * 9, [0.1] * 8 + [5]]) == pytest.approx(0.1)
    assert seconds_for_a_batch([[5], []]) == 0


@pytest.mark.parametrize(("workers", "fetches"), [(1, 20), (2, 10), (8, 3), (16, 1)])
def test_luck_makes_no_worker_the_slowest(seconds_for_a_batch, workers, fetches):
    luck = random.Random(workers)
    draws = ([[luck.uniform(0.5, 1.5) for _ in range(fetches)] for _ in range(workers)] for _ in range(300))
    assert sum(map(seconds_for_a_batch, draws)) / 300 == pytest.approx(1, abs=0.03)
