"""What only a whole run shows, through the real plan and judge, on trials made to order."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf import report
from fms_perf.judge.measuring import figures, shapes
from fms_perf.protocol import PARTS
from fms_perf.trial import Coverage, Part
from tests.made_trials import MIB, kinds, make, play, spec_of

PLANNED, STEP = 2000, 0.1


def trainer(*, slowing=0, leak=0, levels_at=math.inf, first_sight=0, step=STEP, jitter=0.03, **costs):
    """`costs` are the seconds of each part in the full run, or a Part, or a function of the launch that gives one."""
    luck = random.Random(repr(sorted(costs)) + str((slowing, leak, step)))

    def behave(launch):
        count = min(launch.steps or PLANNED, PLANNED)
        draw = random.Random(launch.seed)
        widths = [4 * round(80 * draw.lognormvariate(0, 0.25)) for _ in range(count)]
        new = [first_sight * (width not in widths[:n]) for n, width in enumerate(widths)]
        grown = [min(n, levels_at) for n in range(count)]
        paces = [step * luck.lognormvariate(0, jitter) for _ in range(count)]
        sections = [
            [0, 0.4 * pace + extra, 0.5 * pace, 0.1 * pace * luck.gauss(1, 0.01) + slowing * step * n, 0]
            for pace, extra, n in zip(paces, new, grown, strict=True)
        ]
        sizes = [int((500 + leak * n + luck.gauss(0, 0.01)) * MIB) for n in grown]
        parts = {name: costs.get(name, 0) for name in PARTS if launch.whole_run}
        parts = {name: cost(launch) if callable(cost) else cost for name, cost in parts.items()}
        rank = {
            "sections": sections,
            "shapes": [[width] for width in widths],
            "repeated": {n: (sum(sections[n - 1]) - new[n - 1],) * 2 for n in launch.repeat},
            "host_memory": sizes,
            "peak_host_memory": max(sizes),
            "parts": {name: c if isinstance(c, Part) else Part(count=4, seconds=c) for name, c in parts.items()},
        }
        return {"seconds": list(map(sum, sections)), "rank": rank, "planned": PLANNED}

    return behave


def compare(candidate, baseline=None, **decision):
    sides = {"a": baseline or trainer(), "b": candidate}
    spec = spec_of("a", "b", decision={"profile": "never"} | decision)
    result, _, launches = play(spec, lambda launch: sides[launch.slot.variant](launch))
    return result.comparisons[0], launches[::2], result


@pytest.mark.parametrize("part", sorted(set(PARTS) - {"worst_batch"}))
def test_a_part_that_grew_is_a_regression_and_is_named(part):
    comparison, _, result = compare(trainer(**{part: 80}), trainer(**{part: 6}))
    assert (comparison.verdict, comparison.full_run.grew) == ("regression", part)
    assert comparison.metrics["full_run_time"].change == pytest.approx(74 / 211, abs=0.02)
    assert comparison.metrics["step_time"].verdict != "regression"
    assert "most of it in" in report.render(result, "markdown").splitlines()[0]
    assert "The full run: time" in report.render(result, "html")


def test_a_part_is_measured_only_while_it_could_change_the_verdict():
    costs = {"checkpoints": 1, "evaluation": 100}
    comparison, launches, _ = compare(trainer(**costs), trainer(**costs))
    assert comparison.verdict == "unchanged"
    assert [bool(launch.whole_run) for launch in launches] == [False, True, True]
    cheap = compare(trainer(checkpoints=1), trainer(checkpoints=1))[1]
    assert [bool(launch.whole_run) for launch in cheap] == [False, True, False]
    assert comparison.full_run.parts["checkpoints"] == pytest.approx((1, 1), rel=0.001)
    assert [len(launch.repeat) for launch in launches[:2]] == [4, 0]


def test_one_slow_write_is_no_regression_but_every_second_one_is_no_pass():
    def slow_in(pairs):
        return trainer(checkpoints=lambda launch: 90 if launch.slot.pair in pairs else 2)

    assert compare(slow_in({1}), trainer(checkpoints=2))[0].verdict == "unchanged"
    assert compare(slow_in(range(1, 30, 2)), trainer(checkpoints=2))[0].verdict == "regression"


def test_a_rare_long_batch_among_the_timed_steps_is_left_to_the_fast_forward():
    trial = make(seconds=[0.1] * 24 + [2], rank={"shapes": [[100]] * 24 + [[400]]})
    assert figures.of(trial).step_time == pytest.approx(0.1)
    assert figures.of(trial.model_copy(update={"step_limit": None})).step_time > 0.19


def test_the_worst_batch_sets_the_peak():
    comparison, *_ = compare(*(trainer(worst_batch=Part(count=1, peak_host_memory=n * MIB)) for n in (1100, 550)))
    assert comparison.verdict == "regression"
    assert comparison.metrics["host_memory"].change == pytest.approx(1, abs=0.01)


def test_running_out_of_memory_on_the_worst_batch_is_a_regression():
    usual = trainer()
    comparison, *_ = compare(
        lambda launch: usual(launch) | {"outcome": "gpu-oom"} if launch.whole_run else usual(launch)
    )
    assert (comparison.verdict, comparison.outcomes) == ("regression", ("ok", "gpu-oom"))


def ending(end, at, *, unless_real=False, **more):
    """A trainer whose fast-forward ends in this way, at this step."""
    usual = trainer()

    def behave(launch):
        if not launch.whole_run or (unless_real and at in launch.whole_run.real_steps):
            return usual(launch)
        fields = usual(launch) | {"coverage": Coverage(steps=at, end=end, error="KeyError")} | more
        return fields | {"rank": fields["rank"] | ({"parts": {}} if end in ("skipped", "failed") else {})}

    return behave


def test_an_error_in_a_skipped_step_is_tried_again_with_real_ones():
    comparison, launches, _ = compare(ending("skipped", 700, unless_real=True))
    assert comparison.verdict == "unchanged"
    assert [launch.whole_run.real_steps for launch in launches if launch.whole_run] == [(), (700,)]


def test_an_error_that_real_steps_meet_too_is_a_regression():
    def candidate(launch):
        is_real = launch.whole_run and launch.whole_run.real_steps
        return (ending("failed", 700, outcome="error") if is_real else ending("skipped", 700))(launch)

    comparison, *_ = compare(candidate)
    assert (comparison.verdict, comparison.outcomes) == ("regression", ("ok", "error"))


@pytest.mark.parametrize(
    "sides", [[ending("skipped", 30)], [ending("failed", 2000, outcome="error")] * 2], ids=["one side", "both"]
)
def test_where_skipping_keeps_failing_both_sides_run_in_full_if_that_can_be_afforded(sides):
    comparison, launches, _ = compare(*sides)
    assert (comparison.verdict, [launch.steps for launch in launches].count(None)) == ("unchanged", 1)
    comparison, launches, _ = compare(*sides, budget=400)
    assert comparison.verdict == "inconclusive" and "skipping steps failed" in comparison.reason
    assert all(launch.steps for launch in launches)


def test_short_pairs_do_not_outvote_a_full_run():
    def candidate(launch):
        return ending("skipped", 30)(launch) if launch.steps else trainer(step=1.3 * STEP)(launch)

    assert compare(candidate)[0].verdict == "regression"


def test_early_stopping_on_one_side_is_settled_by_full_runs():
    stops = ending("ended", PLANNED, coverage=Coverage(steps=PLANNED, end="ended", stopped_early=True))
    assert None in [launch.steps for launch in compare(stops)[1]]
    assert None not in [launch.steps for launch in compare(stops, stops)[1]]


def test_a_program_that_stops_sooner_has_not_become_faster():
    comparison, *_ = compare(ending("ended", 300))
    assert comparison.verdict == "inconclusive" and "ended after 300 steps" in comparison.reason


def test_a_run_that_was_cut_is_no_pass_unless_it_has_no_known_end():
    assert compare(ending("cut", 2000))[0].verdict == "inconclusive"
    comparison, *_ = compare(*[ending("cut", 9000, planned=None)] * 2)
    assert comparison.verdict == "unchanged" and "after step 9,000" in comparison.not_covered[0]


def test_the_noise_of_a_few_later_steps_costs_no_pairs():
    comparison, launches, _ = compare(trainer(later_steps=3), trainer(later_steps=-1))
    assert (comparison.verdict, sum(bool(launch.whole_run) for launch in launches)) == ("unchanged", 1)


def test_growth_is_bounded_within_a_small_share_of_the_run():
    comparison, launches, result = compare(trainer(step=STEP * 1.001))
    assert 25 < max(launch.steps for launch in launches) <= PLANNED / 20
    assert 0 < comparison.full_run.growth_ruled_out < 0.0005 and "are ruled out" in report.render(result, "table")


def test_steps_that_keep_slowing_are_followed_and_projected():
    comparison, launches, result = compare(trainer(slowing=0.0005))
    assert (comparison.verdict, comparison.full_run.grew, kinds(result)) == ("regression", "slowing", {"slowing"})
    assert comparison.metrics["full_run_time"].change == pytest.approx(0.49, rel=0.15)
    assert max(launch.steps for launch in launches) < PLANNED / 5


def test_a_leak_is_followed_until_it_matters():
    comparison, launches, result = compare(trainer(leak=0.5))
    assert (comparison.verdict, kinds(result)) == ("regression", {"memory-growth"})
    assert comparison.metrics["host_memory"].change > 0.1
    assert comparison.full_run.memory["host_memory"][1][-1] == (PLANNED, pytest.approx(1500 * MIB, rel=0.05))
    assert max(launch.steps for launch in launches) < PLANNED / 5


@pytest.mark.parametrize("growth", [{"leak": 0.5, "levels_at": 40}, {"slowing": 0.0005, "levels_at": 30}])
def test_growth_that_levels_off_is_cleared(growth):
    comparison, launches, result = compare(trainer(**growth))
    assert (comparison.verdict, kinds(result)) == ("unchanged", set())
    assert max(launch.steps for launch in launches) >= 80


def test_a_cache_that_levels_off_too_high_is_a_regression_but_no_leak():
    comparison, _, result = compare(trainer(leak=2, levels_at=45))
    assert comparison.verdict == "regression" and "adds another" not in report.render(result, "table")
    assert comparison.full_run.memory["host_memory"][1][-1][1] < 600 * MIB


def test_growth_on_both_sides_is_not_the_candidates():
    comparison, launches, result = compare(trainer(leak=5), trainer(leak=5, step=STEP * 1.001))
    assert (comparison.verdict, kinds(result), len(launches)) == ("unchanged", set(), 3)


def test_growth_that_may_not_be_followed_is_no_pass():
    comparison, _, result = compare(trainer(leak=0.5), steps=25)
    assert (result.exit_code, kinds(result)) == (4, {"memory-growth"}) and comparison.pairs < 6
    assert "still growing" in report.render(result, "table")


def test_a_slowdown_behind_warm_up_for_each_shape_is_found():
    comparison, launches, _ = compare(trainer(first_sight=0.3, step=0.11), trainer(first_sight=0.3))
    assert comparison.verdict == "regression"
    assert comparison.metrics["step_time"].change == pytest.approx(0.1, abs=0.02)
    draw = random.Random(0)
    widths = {round(80 * draw.lognormvariate(0, 0.25)) for _ in range(PLANNED)}
    assert comparison.projected_run_time[0] == pytest.approx(5 + PLANNED * STEP + 0.3 * len(widths), rel=0.05)
    assert launches[1].repeat == range(6, 26)


@given(st.integers(0, 10**6), st.sampled_from([1, 4, 32]), st.floats(0.1, 0.5))
def test_the_shapes_of_a_run_are_foreseen_from_a_few(seed, grid, spread):
    luck = random.Random(seed)
    sizes = [grid * round(200 * luck.lognormvariate(0, spread)) for _ in range(3000)]
    assert shapes.expected_shapes(sizes[:200], 3000, max(sizes)) == pytest.approx(len(set(sizes)), rel=0.2)


def test_what_was_not_covered_is_said_beside_the_verdict():
    usual = trainer()
    _, _, result = compare(lambda launch: usual(launch) | {"not_covered": ["the longest row"]})
    assert result.document()["comparisons"][0]["not_covered"] == ["the longest row"]
    assert "Not covered: the longest row." in report.render(result, "table").splitlines()[:4]


def test_a_first_run_that_filled_a_cache_hides_nothing():
    usual = trainer()
    comparison, *_ = compare(
        trainer(checkpoints=20), lambda launch: usual(launch) | {"startup": 5 if launch.slot.pair else 300}
    )
    assert (comparison.verdict, comparison.pairs) == ("regression", 4)


def test_noisy_steps_do_not_hide_a_part_that_grew():
    def candidate(launch):
        return trainer(checkpoints=60, step=STEP * (0.85, 1.15, 1)[launch.slot.pair % 3])(launch)

    comparison, _, result = compare(candidate)
    assert (comparison.verdict, comparison.pairs) == ("regression", 3)
    assert "the other parts alone" in " ".join(report.render(result, "table").split())
