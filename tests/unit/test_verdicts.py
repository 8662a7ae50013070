"""Whole comparisons through the real plan and judge, on trials made to order."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf import report
from fms_perf.judge.measuring import figures
from fms_perf.judge.rules import modes
from fms_perf.trial import GpuSeries, Note, Part, Placement, Rank
from tests.made_trials import MIB, kinds, make, play, spec_of


def compare(candidate=lambda launch: {}, baseline=lambda launch: {}, noise=0.005, **spec):
    def behave(launch):
        side = candidate if launch.slot.variant == "b" else baseline
        return side(launch) if callable(side) else side

    return play(spec_of("a", "b", **{"decision": {"profile": "never"}} | spec), behave, noise=noise)


IMAGES = [{"name": name, "image": name} for name in "ab"]


def test_pairs_share_seed_length_and_node_and_alternate():
    result, _, launches = compare(variants=IMAGES)
    assert (result.verdict, result.exit_code, kinds(result)) == ("unchanged", 0, set())
    assert [launch.slot.variant for launch in launches] == list("abbaab")
    for first, second in zip(launches[::2], launches[1::2], strict=True):
        assert (first.seed, first.steps, first.nodes, second.nodes) == (second.seed, second.steps, (), ("node",))
    assert result.comparisons[0].projected_run_time[0] == pytest.approx(5 + 325, rel=0.01)


@pytest.mark.parametrize(
    ("change", "metric", "verdict"),
    [
        ({"step": 0.11}, "step_time", "regression"),
        ({"step": 0.05}, "step_time", "improvement"),
        ({"memory": 600 * MIB}, "host_memory", "regression"),
        ({"loss": 2.4}, "loss", "regression"),
        ({"startup": 50}, "startup_time", "regression"),
        ({"startup": 10}, "startup_time", "unchanged"),  # doubled, but 1.5% of the run
    ],
)
def test_each_metric_has_its_say(change, metric, verdict):
    result, *_ = compare(change)
    assert result.verdict == result.comparisons[0].metrics[metric].verdict == verdict


def test_faster_but_hungrier_is_a_regression_unless_the_threshold_allows_it():
    change = {"step": 0.05, "memory": 600 * MIB}
    assert compare(change)[0].exit_code == 1
    assert compare(change, decision={"thresholds": {"hostMemory": "30%"}})[0].verdict == "improvement"


@pytest.mark.parametrize("offset", range(10))
def test_a_stall_on_every_tenth_step_counts_at_its_true_size(offset):
    result, *_ = compare(
        lambda launch: {"seconds": [0.1 + 0.5 * (n % 10 == offset) for n in range(launch.steps)]}, noise=0
    )
    assert result.comparisons[0].metrics["step_time"].change == pytest.approx(0.5)


@pytest.mark.parametrize("slow", [range(3), [0, 7], range(17), [0, 20]])
def test_warm_up_is_start_up_and_not_step_time(slow):
    result, *_ = compare(
        lambda launch: {"seconds": [0.1 + 3 / len(slow) ** 0.5 * (n in slow) for n in range(launch.steps)]}
    )
    metrics = result.comparisons[0].metrics
    assert metrics["step_time"].verdict == "unchanged"
    assert metrics["startup_time"].change > 0.5


def test_trials_grow_where_steps_are_noisy_and_start_up_is_dear():
    luck = random.Random(1)

    def jittery(startup):
        return lambda launch: {"startup": startup, "seconds": [luck.gauss(0.1, 0.01) for _ in range(launch.steps)]}

    cheap, dear = (compare(jittery(startup), jittery(startup))[2][4].steps for startup in (0.1, 60))
    assert cheap < 30 < 60 < dear
    assert {launch.steps for launch in compare(decision={"full": True})[2]} == {None}
    assert {launch.steps for launch in compare(decision={"steps": 7})[2]} == {7}


def test_two_modes_are_never_unchanged_and_both_are_shown():
    def either(launch):
        return {"step": (0.11, 0.69)[launch.slot.pair % 2]}

    for baseline in either, {"step": 0.55}:
        result, trials, _ = compare(either, baseline)
        assert result.exit_code == 4
        message = next(f.message for f in result.comparisons[0].findings if f.kind == "unstable")
        assert "110 ms" in message and ("68" in message or "69" in message)
        assert len(trials) <= 12


@given(st.lists(st.floats(1, 1.35), max_size=30))
def test_a_spread_is_not_two_modes(times):
    assert modes.find(times) is None


def test_a_larger_batch_is_judged_for_equal_work():
    result, *_ = compare({"step": 0.16, "tokens": 200, "planned": 1625})
    assert result.comparisons[0].metrics["step_time"].change == pytest.approx(-0.2, abs=0.01)
    assert (result.verdict, kinds(result)) == ("improvement", {"different-work"})


def test_more_padding_is_a_regression_with_its_cause():
    result, *_ = compare(lambda launch: {"step": 0.2, "rank": {"padded_tokens": [300] * launch.steps}})
    assert result.verdict == "regression"
    assert "padded" in result.comparisons[0].findings[0].message


@pytest.mark.parametrize("idle", [{"loss": 0.0}, {"notes": [Note(kind="resumed", message="at step 9")]}])
def test_training_nothing_is_no_improvement(idle):
    result, trials, _ = compare({"step": 0.001} | idle)
    assert (result.verdict, kinds(result), len(trials)) == ("inconclusive", {"nothing-trained"}, 2)


def test_findings_on_one_side():
    ranks = [Rank(rank=n, seconds=[0.1] * 25, compute_seconds=[time] * 25) for n, time in enumerate((0.03, 0.03, 0.07))]
    assert "straggler" in kinds(compare({"ranks": ranks})[0])
    assert "gpu-not-used" in kinds(compare({"rank": {"device": "cpu"}, "placement": Placement(gpus=1)})[0])
    assert "ignored-setting" in kinds(compare({"notes": [Note(kind="ignored-setting", message="fast_moe")]})[0])


def test_unlike_hardware_is_never_scored():
    result, trials, _ = compare({"step": 0.2, "gpu_name": "T4"}, {"gpu_name": "H100"})
    assert (result.verdict, kinds(result), len(trials)) == ("inconclusive", {"different-hardware"}, 8)


def sampled(**quantities):
    times = [1005.0 + n / 2 for n in range(6)]
    series = [
        GpuSeries(gpu="0", quantity=q, source="sampler", times=times, values=[v] * 6) for q, v in quantities.items()
    ]
    return {"gpu": series, "began": 1000.0}


@pytest.mark.parametrize(("trouble", "kind"), [({"throttle": 0x40}, "throttled"), ({"temperature": 88}, "hotter")])
def test_a_pair_with_a_struggling_gpu_is_repeated(trouble, kind):
    calm = {"throttle": 0x4, "temperature": 60}
    result, *_ = compare(
        lambda launch: {"step": 0.2} | sampled(**calm | trouble) if launch.slot.pair == 1 else sampled(**calm),
        sampled(**calm),
    )
    assert (result.verdict, result.comparisons[0].pairs, kinds(result)) == ("unchanged", 3, {kind})


def test_a_candidate_so_slow_that_the_gpu_stays_cool_is_a_regression():
    result, *_ = compare({"step": 0.2} | sampled(temperature=60), sampled(temperature=85))
    assert (result.verdict, kinds(result) & {"hotter"}) == ("regression", set())


def test_gpu_memory_outside_the_allocator_comes_on_top_of_the_highest_peak():
    def holding(outside):
        parts = {"worst_batch": Part(peak_gpu_memory=9000), "outside_allocator": Part(peak_gpu_memory=outside)}
        return lambda launch: {"rank": {"peak_gpu_memory": 8000, "parts": parts if launch.whole_run else {}}}

    memory = compare(holding(3000), holding(1000))[0].comparisons[0].metrics["gpu_memory"]
    assert (memory.baseline, memory.candidate, memory.verdict) == (
        pytest.approx(1e4),
        pytest.approx(1.2e4),
        "regression",
    )


def test_gpu_figures_cover_the_measured_steps_and_leave_out_what_is_missing():
    result, *_ = compare(sampled(power=200, utilisation=0.1), noise=0)
    found = {figure.quantity: figure for figure in result.comparisons[0].gpu}
    assert set(found) == {"power", "utilisation", "energy_per_token"}
    assert (found["power"].samples, found["energy_per_token"].value) == (3 * 5, pytest.approx(0.2))
    assert kinds(result) == {"starved-gpu"}


def test_a_candidate_that_fails_twice_is_a_regression_and_once_is_not():
    result, _, launches = compare({"outcome": "gpu-oom"}, variants=IMAGES)
    assert (result.exit_code, result.comparisons[0].outcomes) == (1, ("ok", "gpu-oom"))
    assert len(launches) == 4 and len({launch.seed for launch in launches}) == 1
    result, *_ = compare(lambda launch: {"outcome": "communication"} if launch.slot.pair == 1 else {})
    assert (result.verdict, kinds(result)) == ("unchanged", {"flaky"})


@pytest.mark.parametrize("outcome", ["evicted", "image-not-pulled", "unschedulable", "not-installed"])
def test_a_fault_of_the_cluster_is_never_a_regression(outcome):
    result, trials, _ = compare({"outcome": outcome})
    assert (result.exit_code, outcome in result.error) == (3, True)
    assert len(trials) <= 8


def test_an_eviction_costs_one_pair():
    result, *_ = compare(lambda launch: {"outcome": "evicted", "step": 9} if launch.slot.pair == 1 else {})
    assert (result.verdict, result.comparisons[0].pairs, kinds(result)) == ("unchanged", 3, {"discarded"})


def test_a_broken_baseline_wastes_no_run_on_the_candidate():
    result, trials, _ = compare(baseline={"outcome": "access", "evidence": "gated repo"}, variants=IMAGES)
    assert (result.exit_code, [trial.slot.variant for trial in trials]) == (3, ["a", "a"])
    assert "gated repo" in result.error


def test_noise_ends_inconclusive_with_the_pairs_still_needed():
    result, *_ = compare(noise=0.08, decision={"maxRuns": 5})
    assert (result.exit_code, result.comparisons[0].pairs) == (4, 5)
    assert result.comparisons[0].more_pairs > 5


def test_a_decided_candidate_runs_no_more():
    luck = random.Random(3)
    steps = {"a": lambda: 0.1, "slow": lambda: 0.2, "noisy": lambda: luck.gauss(0.1, 0.004)}
    result, *_ = play(spec_of(*steps), lambda launch: {"step": steps[launch.slot.variant]()})
    slow, noisy = result.comparisons
    assert (slow.verdict, slow.pairs, noisy.verdict) == ("regression", 2, "unchanged") and noisy.pairs > 3


def test_pairs_run_side_by_side_after_the_first():
    result, _, launches = compare(decision={"parallel": 3})
    assert [(launch.slot.pair, launch.lane) for launch in launches[2:5]] == [(1, 0), (2, 1), (3, 2)]
    assert (result.verdict, result.comparisons[0].pairs) == ("unchanged", 4)


def test_a_slowdown_is_profiled_once_and_unscored():
    result, _, launches = compare(lambda launch: {"step": 9 if launch.profile else 0.2}, decision={})
    assert [launch.slot.variant for launch in launches if launch.profile] == ["a", "b"]
    assert result.comparisons[0].metrics["step_time"].change == pytest.approx(1, abs=0.05)


def test_scaling_names_the_count_at_which_the_regression_appears():
    def behave(launch):
        gpus = launch.workload.gpus
        return {"tokens": 100 * gpus, "step": 0.2 if gpus == 4 and launch.slot.variant == "b" else 0.1}

    result, *_ = play(spec_of("a", "b", matrix={"gpus": [1, 2, 4]}), behave)
    assert "appears at 4 GPUs" in result.findings[0].message
    assert [round(entry.efficiency, 1) for entry in result.scaling] == [1, 1, 1, 1, 1, 0.5]


def test_a_cell_that_nobody_can_run_does_not_decide_a_matrix():
    spec = spec_of("a", "b", matrix={"gpus": [1, 2]})
    result, *_ = play(spec, lambda launch: {"outcome": "gpu-oom"} if launch.workload.gpus == 1 else {})
    assert (result.verdict, result.exit_code) == ("unchanged", 0)


def test_a_round_is_one_sample_of_interference():
    def behave(launch):
        return {"step": 0.15 if launch.gate and launch.workload.model == "big" else 0.1}

    result, *_ = play(spec_of("a", models=[{"model": "big", "count": 1}, {"model": "small", "count": 3}]), behave)
    big, small = result.interference
    assert (big.slowdown.verdict, small.slowdown.verdict) == ("regression", "unchanged")
    assert len(small.slowdown.candidate_runs) == small.rounds == 3


def test_interference_that_got_worse_is_a_regression_and_equal_interference_is_not():
    def slowed(factors):
        spec = spec_of("a", "b", concurrency=2)
        return play(spec, lambda launch: {"step": 0.1 * (factors[launch.slot.variant] if launch.gate else 1)})[0]

    assert slowed({"a": 1.2, "b": 1.8}).verdict == "regression"
    assert slowed({"a": 1.2, "b": 1.2}).verdict == "unchanged"


def test_jobs_that_ran_one_after_another_are_not_scored():
    result, *_ = play(spec_of("a", concurrency=2), lambda launch: {"began": 100.0 * launch.slot.job})
    assert (result.exit_code, kinds(result), result.interference) == (3, {"no-overlap"}, [])


@given(st.lists(st.floats(0.001, 100), min_size=1, max_size=60))
def test_at_least_half_of_any_run_is_measured(seconds):
    steps = figures.window(make(seconds=seconds))
    assert steps.stop == len(seconds) and steps.stop - steps.start >= min(len(seconds) / 2, 20)


def test_counted_work_is_shown_and_lengthens_the_trials_but_is_no_regression():
    frees = [{"rank": {"allocator": {"num_device_free": count, "num_device_alloc": 90}}} for count in (3248, 1)]
    result, _, launches = compare(*frees)
    assert (result.verdict, result.comparisons[0].counts) == ("unchanged", {"device_frees": (1, 3248)})
    assert [launch.steps for launch in launches[::2]] == [25, 50, 50]
    assert "3,248" in report.render(result, "table")


def test_a_trial_is_planned_to_fit_the_budget():
    luck = random.Random(1)

    def jittery(launch):
        return {"startup": 40, "seconds": [luck.lognormvariate(-0.7, 0.3) for _ in range(launch.steps)]}

    assert compare(jittery, jittery)[2][4].steps > 60
    assert compare(jittery, jittery, decision={"budget": 700})[2][4].steps < 60
