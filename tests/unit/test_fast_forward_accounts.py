"""The sums of a fast-forward, on made-up steps."""

import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.entry import ENTRYPOINT

sys.path.insert(0, str(ENTRYPOINT))
from fmsperf.whole_run.arithmetic import Arithmetic, Step, Window
from fmsperf.whole_run.overhead import Overhead

STEP, SKIPPED = 0.1, 0.001


def skipped(steps, work=lambda _: 0, waiting=lambda _: 0, memory=lambda _: 0, seed=0):
    overhead, luck = Overhead(), random.Random(seed)
    for step in range(1, steps + 1):
        if overhead.add(SKIPPED * luck.uniform(0.8, 1.2) + work(step), waiting(step)):
            overhead.end_block(True, {"host": memory(step)})
    return overhead


@given(st.integers(0, 1000), st.sampled_from([50, 100, 125, 200, 250, 500]), st.sampled_from([1000, 100_000]))
def test_work_on_a_schedule_is_priced_for_the_whole_run(seed, period, steps):
    parts = skipped(1000, lambda step: 2 * (step % period == 0), seed=seed).seconds(steps, STEP)
    expected = {"other_work": 2 * steps / period, "later_steps": 0, "data_loading": 0}
    assert parts == pytest.approx(expected, abs=0.002 * steps * STEP)


def test_what_happens_once_or_is_in_every_timed_stretch_is_not_multiplied():
    assert skipped(1000, lambda step: 5 * (step == 500)).seconds(100_000, STEP)["other_work"] == pytest.approx(
        5, abs=15
    )
    assert skipped(1000, lambda step: 0.1 * (step % 10 == 0)).seconds(100_000, STEP)["other_work"] == pytest.approx(
        0, abs=15
    )


def test_work_that_sets_in_late_lasts_to_the_end():
    assert skipped(1000, lambda step: 0.03 * (step > 300)).seconds(5000, STEP)["later_steps"] == pytest.approx(
        141, rel=0.02
    )


@pytest.mark.parametrize(("pace", "added"), [(0.09, 0), (0.129, 0.03)])
def test_a_loader_costs_only_what_the_arithmetic_cannot_hide(pace, added):
    parts = skipped(400, waiting=lambda step: 4 * pace * (step % 4 == 0)).seconds(2000, STEP)
    assert (parts["other_work"], parts["data_loading"]) == pytest.approx((0, 2000 * added), abs=0.5)


def test_a_leak_is_carried_on_and_a_filled_cache_is_not():
    assert skipped(1000, memory=lambda step: 10 * step).kept(9000) == {"host": pytest.approx(90_000)}
    assert skipped(1000, memory=lambda step: 10 * min(step, 400)).kept(9000) == {"host": 0}


def test_steps_that_are_slower_after_a_part_count_from_there_whatever_their_batches():
    arithmetic = Arithmetic([Step([size], size / 1000) for size in (80, 100, 120)])
    for step, factor, follows_a_part in (25, 1, False), (500, 1.4, True), (1996, 1.4, False):
        arithmetic.windows.append(Window(step, [Step([s], factor * s / 1000) for s in (85, 118, 110)], follows_a_part))
    assert arithmetic.later_steps(2000, against_first=False) == pytest.approx(0.4 * STEP * 1500)


def test_rare_long_batches_are_trained_on_twice_and_all_priced():
    arithmetic = Arithmetic([Step([size], size / 1000) for size in (80, 100, 120)])
    arithmetic.trained(100, STEP)
    trained = 0
    for size in [100, 400] * 10:
        arithmetic.count(size)
        if arithmetic.wants(size):
            trained += 1
            arithmetic.trained(size, 2)
    assert (trained, arithmetic.largest, arithmetic.unusual_batches()) == (2, 400, pytest.approx(19))
