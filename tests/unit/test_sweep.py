import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf.cli.sweep import as_argparse_reads
from fms_perf.errors import UsageError
from fms_perf.plan.sweep import SweepPlan
from fms_perf.report import ranking as report
from fms_perf.report.blocks import Bullets
from fms_perf.spec.sweep import Sweep, from_command_line
from fms_perf.trial import Placement
from tests.sweeps import TARGET, play, sweep_spec


def noisy(speeds, noise=0.01, seed=0):
    rng = random.Random(seed)
    return lambda launch: speeds[launch.variant.name] * math.exp(rng.gauss(0, noise))


def rows(result):
    return {variation.name: variation for variation in result.ranking.variations}


def test_the_command_line_of_the_script():
    base = ' \\\nrun.py --output_dir out --overwrite_output_dir --prefix "a b: " \\\n--do_train '
    parts = from_command_line(base, ["|--tf32", " --a 1 | --a  2 --output_dir=x"], "--tf32   --a 1")
    assert parts["command"] == ["python", "run.py", "--prefix", "a b: ", "--do_train", "--output_dir", "{output_dir}"]
    assert list(parts["words"].values()) == [["--a", "1"], ["--a", "2"], ["--tf32", "--a", "1"], ["--tf32", "--a", "2"]]
    assert parts["base"] == "--tf32 --a 1"
    assert from_command_line("run.py", ["|--a"], "")["base"] == "(none)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("", ["a"], None), "empty"),
        (("run.py 'x", ["a"], None), "closing quotation"),
        (("run.py", ["a|a"], None), "twice"),
        (("run.py", ["a|b"], "c"), "none of the variations: 'a', 'b'"),
        (("run.py", ["a|b"] * 40, None), "limit of 4,096"),
    ],
)
def test_a_wrong_command_line(arguments, message):
    with pytest.raises(UsageError, match=message):
        from_command_line(*arguments)


def test_dimensions_are_not_taken_for_flags():
    words = ["--variations", "--fp16|--bf16", "--a=1|--a=2", "-n 1", "--base-variation", "--fp16", "-o=json"]
    assert as_argparse_reads(words) == [
        "--variations=--fp16|--bf16",
        "--variations=--a=1|--a=2",
        "--variations=-n 1",
        "--base-variation=--fp16",
        "-o=json",
    ]


def test_the_table_of_the_script_with_a_note_on_what_else_changes():
    slow = "--optim adamw_torch --gradient_accumulation_steps 1 --tf32 0"
    fast = "--optim adamw_apex_fused --gradient_accumulation_steps 8 --tf32 --bf16"
    figures = {slow: (93.40, 2.20), fast: (178.90, 2.62)}
    spec = sweep_spec(figures, repeats=1, report=["train_loss"], words={name: name.split() for name in figures})
    result, _ = play(
        spec, lambda launch: {"metrics": dict(zip((TARGET, "train_loss"), figures[launch.variant.name], strict=True))}
    )
    table = report.table(result.ranking)
    assert table.header == ["Variation", "Train samples per second", "Diff %", "Train loss"]
    assert table.rows == [[slow, "93.40", "0", "2.20"], [fast, "178.90", "92", "2.62"]]
    [[note]] = [block.items for block in report.blocks(result) if isinstance(block, Bullets)]
    assert "the loss, from 2.20 to 2.62" in note and "the effective batch, from 8 to 64" in note
    assert result.exit_code == 0


def test_repeats_are_interleaved_on_one_node_with_a_seed_a_round():
    launches = []

    def trainer(launch):
        launches.append(launch)
        return {"metrics": {TARGET: 1}, "placement": Placement(nodes=[f"node-{launch.slot.pair}"])}

    play(sweep_spec("abc", repeats=3, words={"b": ["--fast"]}), trainer)
    assert "".join(launch.variant.name for launch in launches) == "abccbaabc"
    assert [(launch.seed, launch.nodes) for launch in launches[3:6]] == [(43, ()), *[(43, ("node-1",))] * 2]
    assert launches[1].workload.command == ("python", "train.py", "--fast")
    assert all(launch.steps is None for launch in launches)


def test_those_far_behind_stop_early_unless_a_count_is_given():
    speeds = {str(n): 100 + 20 * n for n in range(10)} | {"close": 392, "best": 400}
    result, trials = play(sweep_spec(speeds), noisy(speeds))
    runs = Counter(trial.slot.variant for trial in trials)
    assert result.ranking.best == "best" and runs["close"] > 2
    assert {(runs[name], rows(result)[name].standing) for name in "0123456789"} == {(2, "behind")}
    low, high = rows(result)["best"].change_interval
    assert low < 3 < high
    assert len(play(sweep_spec(speeds, repeats=4), noisy(speeds))[1]) == 48


def test_a_variation_that_is_better_by_the_threshold_is_seldom_lost():
    speeds = dict.fromkeys("abcde", 100) | {"best": 105}
    found = [play(sweep_spec(speeds), noisy(speeds, 0.03, seed))[0].ranking.best for seed in range(40)]
    assert found.count("best") >= 38


def test_intervals_cover_the_true_difference():
    speeds = {"a": 100, "b": 120}
    results = [play(sweep_spec(speeds, base="a"), noisy(speeds, 0.05, seed))[0] for seed in range(100)]
    assert sum(low <= 0.2 <= high for low, high in (rows(result)["b"].change_interval for result in results)) >= 92


def test_the_lowest_time_wins():
    times = {"slow": 20, "fast": 10}
    result, _ = play(
        sweep_spec(times, target="train_runtime"),
        lambda launch: {"metrics": {"train_runtime": times[launch.variant.name]}},
    )
    assert (result.ranking.best, rows(result)["slow"].diff, rows(result)["slow"].standing) == ("fast", 100, "behind")
    assert not Sweep(target="eval_steps_per_second").lower_is_better


def test_a_failure_shows_its_cause_and_is_not_repeated():
    oom = {"outcome": "gpu-oom", "evidence": "CUDA out of memory"}
    result, trials = play(sweep_spec("abc", repeats=2, base="a"), lambda x: oom if x.variant.name == "a" else 5)
    assert report.table(result.ranking).rows[0][:3] == ["a", "gpu-oom", "-"]
    assert "CUDA out of memory" in rows(result)["a"].cause
    assert (len(trials), result.ranking.base, result.exit_code) == (5, "b", 0)


def test_an_eviction_is_tried_again():
    result, trials = play(sweep_spec("ab", repeats=1), lambda x: 5 if x.slot.stage else {"outcome": "evicted"})
    assert len(trials) == 4 and [len(row.runs) for row in rows(result).values()] == [1, 1]


@pytest.mark.parametrize(
    ("fields", "count", "message"),
    [({"metrics": {"loss": 1}}, 2, "It has loss"), ({"outcome": "image-not-pulled"}, 1, "image-not-pulled")],
)
def test_a_failure_that_all_would_share_ends_the_sweep(fields, count, message):
    result, trials = play(sweep_spec("abcdef"), lambda _: fields)
    assert (len(trials), result.exit_code) == (count, 3) and message in result.error


@given(st.randoms(use_true_random=True), st.sampled_from([None, 1, 3]))
def test_any_course_ends_and_can_be_resumed_at_any_point(rng, repeats):
    odd = [{"outcome": "evicted"}, {"outcome": "error"}, {}, 0, {"metrics": {TARGET: math.nan}}, -1]
    spec = sweep_spec("abcd", repeats=repeats, max_runs=5)
    result, trials = play(spec, lambda _: rng.choice(odd) if rng.random() < 0.15 else rng.uniform(90, 110))
    assert len({trial.slot for trial in trials}) == len(trials)
    assert result.verdict is None and report.blocks(result)
    cut = rng.randrange(len(trials))
    assert SweepPlan(spec).next_round(trials[:cut])[0].slot == trials[cut].slot
    assert SweepPlan(spec).result(trials[:cut]).verdict == "inconclusive"
