import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fms_perf
from benchmarks.simulate import Machine, means, night

times = st.floats(0.01, 1000)
pairs = st.lists(st.tuples(times, times), min_size=3, max_size=30)


def test_the_verdicts():
    before = [1.0, 1.01, 0.99]
    assert fms_perf.decide(before, [1.7, 1.68, 1.67]).verdict == "regression"
    assert fms_perf.decide(before, [0.5, 0.51, 0.5]).verdict == "improvement"
    assert fms_perf.decide(before, [1.002, 1.008, 0.991]).verdict == "unchanged"
    assert fms_perf.decide(before, [1.02 * time for time in before]).verdict == "unchanged"
    assert fms_perf.decide(before, [1.02 * time for time in before], threshold=0.01).verdict == "regression"


def test_two_pairs_decide_nothing():
    decision = fms_perf.decide([1, 1], [2, 2])
    assert (decision.verdict, decision.change, decision.interval, decision.final) == ("inconclusive", 1, None, False)
    assert not fms_perf.decide([], []).final


def test_inconclusive_says_how_many_more_pairs_would_settle_it():
    before, after = [1.0] * 4, [0.94, 1.06, 0.95, 1.05]
    decision = fms_perf.decide(before, after, max_runs=4)
    assert (decision.verdict, decision.final) == ("inconclusive", True)
    copies = math.ceil(1 + decision.more_pairs / 4)
    assert fms_perf.decide(before * copies, after * copies).verdict == "unchanged"


@pytest.mark.parametrize("after", [[1, 1], [1, 0, 1], [1, math.nan, 1], [1, math.inf, 1]])
def test_bad_times_are_refused(after):
    with pytest.raises(ValueError):
        fms_perf.decide([1, 1, 1], after)


@given(pairs, st.floats(0.001, 1000))
def test_units_do_not_matter_and_sides_mirror(runs, unit):
    before, after = zip(*runs, strict=True)
    decision = fms_perf.decide(before, after)
    assert decision.interval[0] <= decision.change <= decision.interval[1]
    scaled = fms_perf.decide([unit * time for time in before], [unit * time for time in after])
    assert scaled.change == pytest.approx(decision.change, abs=1e-9)
    mirror = {"regression": "improvement", "improvement": "regression"}
    assert fms_perf.decide(after, before).verdict == mirror.get(decision.verdict, decision.verdict)


@pytest.mark.parametrize("machine", [Machine(0.037), Machine(0.037, busy=True, turns=True)], ids=["images", "turns"])
def test_error_rates_and_cost_of_whole_comparisons(machine):
    def simulate(slowdown, count):
        return means(night(machine, slowdown, number, None) for number in range(count))

    _, regressions, pairs, _ = simulate(0, 40)
    assert (regressions, pairs < 12) == (0, True)
    passes, regressions, *_ = simulate(0.05, 40)
    assert passes < 0.08 and regressions >= 0.8
    assert simulate(0.68, 10)[2] <= 4
