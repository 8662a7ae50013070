"""The prior on noise: what a history buys, and where it must buy nothing."""

import random

import pytest

from fms_perf import store
from fms_perf.engine import finishing
from fms_perf.judge.rules.sequential import Prior, decide
from fms_perf.trial import Coverage, Part
from tests.fake_backend import FakeBackend, benchmark_of, measure
from tests.made_trials import MIB, kinds, play, spec_of

SPEC = spec_of("a", "b", decision={"profile": "never"})


@pytest.fixture
def history():
    nights = []
    for seed in range(2):
        assert len(play(SPEC, lambda _: {}, noise=0.002, seed=seed, history=nights)[1]) == 6
    return nights


def tonight(history, candidate=lambda _: {}, both=lambda _: {}, spec=SPEC):
    def behave(launch):
        return both(launch) | (candidate(launch) if launch.slot.variant == "b" else {})

    result, _, launches = play(spec, behave, noise=0.002, history=history)
    return result.verdict, len(launches) // 2, launches


def test_a_pass_needs_three_pairs_and_the_second_covers_the_run_and_bounds_growth(history):
    verdict, pairs, launches = tonight(history, both=lambda launch: {"seconds": jitter(launch, 0.02)})
    assert (verdict, pairs) == ("unchanged", 3)
    assert launches[2].whole_run and launches[2].steps > 2 * launches[0].steps


def jitter(launch, deviation):
    luck = random.Random(str(launch.slot))
    return [0.1 * luck.lognormvariate(0, deviation) for _ in range(launch.steps)]


def test_two_pairs_show_a_tenth_with_a_history_and_a_huge_change_without(history):
    assert tonight(history, lambda _: {"step": 0.11})[:2] == ("regression", 2)
    assert tonight([], lambda _: {"step": 0.11})[:2] == ("regression", 3)
    verdict, pairs, launches = tonight([], lambda _: {"step": 0.2})
    assert (verdict, pairs, any(launch.whole_run for launch in launches)) == ("regression", 2, False)


@pytest.mark.parametrize(
    "changed",
    [
        {"both": lambda _: {"gpu_name": "another"}},
        {"spec": spec_of("a", "b", workload={"args": {"bf16": True}})},
        {"both": lambda launch: {"step": (0.1, 0.12)[launch.slot.pair % 2]}},
        {"candidate": lambda launch: {"step": (0.103, 0.097)[launch.slot.pair % 2]}},
        {"candidate": lambda launch: {"seconds": jitter(launch, 0.15)}},
        {"both": lambda launch: {"coverage": Coverage(steps=9, end="skipped")} if launch.slot.pair == 1 else {}},
    ],
    ids=["hardware", "workload", "restless machine", "noisier runs", "noisier steps", "run not covered"],
)
def test_a_history_that_does_not_hold_clears_nothing_early(history, changed):
    assert tonight(history, **changed)[1] >= min(4, tonight([], **changed)[1])


def test_a_part_that_stalled_in_the_one_fast_forward_is_no_regression(history):
    def saving(launch):
        seconds = 200 if (launch.slot.variant, launch.slot.pair) == ("b", 1) else 1
        return {"rank": {"parts": {"checkpoints": Part(count=1, seconds=seconds)}}} if launch.whole_run else {}

    assert tonight(history, both=saving)[0] != "regression"


def test_a_leak_is_followed_although_the_times_are_settled(history):
    def leaking(launch):
        sizes = [(500 * MIB + step * MIB // 8) for step in range(launch.steps)]
        return {"rank": {"host_memory": sizes, "peak_host_memory": sizes[-1]}}

    result, *_ = play(SPEC, lambda launch: leaking(launch) if launch.slot.variant == "b" else {}, history=history)
    assert result.exit_code and "memory-growth" in kinds(result)


@pytest.mark.parametrize("fault", [{"step": 0.3}, {"outcome": "error"}])
def test_after_an_erratic_candidate_the_next_pass_needs_eight_pairs(history, fault):
    assert tonight(history, lambda launch: fault if launch.slot.pair % 2 else {})[0] != "unchanged"
    assert tonight(history)[:2] == ("unchanged", 8)
    assert tonight(history)[:2] == ("unchanged", 3)


def test_a_guess_at_the_noise_never_clears():
    assert decide([1, 1], [1, 1], prior=Prior(0.001, is_measured=False)).verdict == "inconclusive"


def test_runs_of_any_name_leave_a_history_and_a_resumed_run_keeps_its_own(tmp_path, monkeypatch):
    def pairs(name, **options):
        benchmark = benchmark_of("a", "b")
        benchmark = benchmark.model_copy(update={"metadata": benchmark.metadata.model_copy(update={"name": name})})
        backend = FakeBackend(monkeypatch, lambda launch: {"step": 0.11 if launch.slot.variant == "b" else 0.1})
        return measure(tmp_path, benchmark, backend, **options)[0].comparisons[0].pairs

    def interrupt(state):
        if state.finished:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pairs("stopped", progress=interrupt)
    assert [pairs(name) for name in ("x", "y", "z", "stopped")] == [3, 3, 2, 3]
    [run] = store.runs(tmp_path / "z")
    assert finishing.so_far(run, run.benchmark(), run.trials()).comparisons[0].final
    (run.path / "noise.json").write_text("damaged")
    assert pairs("again") == 2


def test_dear_and_regular_steps_are_fewer_in_later_pairs():
    def steps(deviation):
        def behave(launch):
            return {"seconds": [100 * each for each in jitter(launch, deviation)], "planned": 200}

        return [launch.steps for launch in play(SPEC, behave)[2][:6:2]]

    assert (steps(0.002), steps(0.05)) == ([25, 25, 15], [25, 25, 25])
