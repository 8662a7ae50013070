"""Whether two sides train the same, on made-up fingerprints, through the real plans and reports."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import bisect_simulation
from fms_perf import report
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.training import sameness
from fms_perf.nightly import summary
from fms_perf.protocol import Row, Training, Weights
from fms_perf.trial import Note, Trial
from tests.made_trials import make, play, spec_of

NAMES = [f"layers.{number}.weight" for number in range(4)]
STILL = {"direction": "0" * 128, "change": 0, "late_change": 0, "moving": 0}


def weights(seed=0, **fields):
    direction = "".join(random.Random(seed).choices("+-", k=128))
    usual = Weights(4096, True, False, False, seed, 0, 1e-9, 1e-11, direction, 1e-3, 5e-4, 120)
    return replace(usual, **fields)


def rows(seed=0, count=100):
    numbers = random.Random(seed).sample(range(1000), count)
    return [Row(20 + number % 60, 5 + number % 9, number, number) for number in numbers]


def training(seed=0, layer=(), **fields):
    """`layer` is what differs in the third."""
    own = {name: weights(number) for number, name in enumerate(NAMES)}
    own[NAMES[2]] = replace(own[NAMES[2]], **dict(layer))
    usual = Training(0, 25, own, rows(seed), 4, 0, 1e-4, [1e-3] * 50, {"weight_decay": 0}, {})
    return replace(usual, **fields)


def compare(candidate, baseline=training, step=0.1, decision=(), **fields):
    def behave(launch):
        is_old = launch.slot.variant == "old"
        return (
            {"training": baseline(launch.seed)}
            if is_old
            else {"training": candidate(launch.seed), "step": step} | fields
        )

    return play(spec_of("old", "new", decision=dict(decision)), behave)


def edited(change):
    return lambda seed: training(seed, rows=[change(row) for row in rows(seed)])


def changed(**fields):
    return lambda seed: training(seed, **fields)


REVERSED = weights(2).direction.translate(str.maketrans("+-", "-+"))


@pytest.mark.parametrize(
    ("candidate", "verdict", "said"),
    [
        (changed(layer=STILL | {"is_frozen": True}), "regression", "layers.2.weight no longer train"),
        (changed(layer=STILL), "regression", "layers.2.weight no longer train"),
        (changed(layer={"late_change": 0}), "regression", "layers.2.weight no longer train"),
        (changed(layer={"direction": REVERSED}), "regression", "layers.2.weight are reversed"),
        (changed(drifted=[NAMES[1]]), "regression", "layers.1.weight drift apart"),
        (edited(lambda row: row._replace(labels=row.labels * (row.mark % 2))), "regression", "have no labels"),
        (lambda seed: training(seed, rows=rows(seed, 10) * 10), "regression", "10 of 100 are distinct"),
        (changed(schedule=[0] * 50), "regression", "the learning rate is 0 instead"),
        (changed(layer={"change": 1e-4}), "inconclusive", "layers.2.weight are 0.1 times as large"),
        (changed(schedule=[1e-3] * 25 + [5e-4] * 25), "inconclusive", "0.0005 instead of 0.001 at 51% of the run"),
        (changed(options={"weight_decay": 0.1}), "inconclusive", "weight_decay is 0.1 instead of 0"),
        (changed(rows_a_step=2), "inconclusive", "a step has 2 rows instead of 4"),
        (edited(lambda row: row._replace(tokens=min(row.tokens, 40))), "inconclusive", "longest rows have 40 tokens"),
        (edited(lambda row: row._replace(checksum=-row.checksum)), "inconclusive", "rows have other tokens"),
        (edited(lambda row: row._replace(labels=row.labels - 1)), "inconclusive", "trained labels instead of"),
        (lambda seed: None, "inconclusive", "on one side only"),
    ],
)
def test_a_faster_candidate_that_trains_differently_does_not_pass(candidate, verdict, said):
    result, trials, _ = compare(candidate, step=0.08)
    assert result.verdict == verdict
    assert len(trials) <= len(compare(training, step=0.08)[1])
    assert said in report.render(result, "markdown").split("\n\n")[0] + summary.sentence(result)


def test_a_difference_is_accepted_by_its_id_and_harm_never_is():
    slower = changed(options={"weight_decay": 0.1})
    result = compare(slower)[0]
    [difference] = result.comparisons[0].training
    assert f"--accept {difference.id}" in " ".join(report.render(result, "table").split())
    assert compare(slower, decision={"accept": [difference.id]})[0].verdict == "unchanged"
    assert compare(changed(rows_a_step=2), decision={"accept": [difference.id]})[0].verdict == "inconclusive"
    [harm] = compare(changed(layer=STILL))[0].comparisons[0].training
    assert compare(changed(layer=STILL), decision={"accept": [harm.id]})[0].verdict == "regression"


@pytest.mark.parametrize(
    ("varied", "change", "verdict"),
    [
        ("learning_rate", {"schedule": [2e-3] * 50}, "unchanged"),
        ("peft_method", {"layer": STILL | {"is_frozen": True}}, "unchanged"),
        ("gradient_checkpointing", {"layer": STILL}, "regression"),
        ("learning_rate", {"layer": {"direction": REVERSED}}, "regression"),
    ],
)
def test_what_the_user_varied_excuses_only_what_follows_from_it(varied, change, verdict):
    assert compare(changed(asked={varied: 1}, **change))[0].verdict == verdict


def test_a_setting_that_is_not_in_effect_never_passes():
    result = compare(training, notes=[Note(kind="ignored-setting", message="`deepspeed` is not in effect.")])[0]
    assert (result.verdict, "deepspeed" in result.comparisons[0].reason) == ("inconclusive", True)


def test_what_the_baseline_varies_by_itself_is_no_alarm():
    chance = random.Random(0)

    def augmented(_):
        return training(rows=[row._replace(checksum=chance.getrandbits(32)) for row in rows()])

    assert compare(augmented, augmented)[0].verdict == "unchanged"


def test_an_improvement_says_how_its_set_up_differs():
    def behave(launch):
        is_new = launch.slot.variant == "new"
        ran = {"trained": f"9 in {'float32' if is_new else 'bfloat16'}"}
        return {"training": training(), "step": 0.1 - 0.02 * is_new, "ran": ran, "arguments": {"adam_beta2": is_new}}

    result = play(spec_of("old", "new"), behave)[0]
    assert result.verdict == "improvement"
    assert result.comparisons[0].training_setup == [
        "adam_beta2 from False to True",
        "trained from 9 in bfloat16 to 9 in float32",
    ]


def found(before, after, **fields):
    return [own.message for own in sameness.between([Pair(make(training=before), make(training=after, **fields))])]


@given(st.integers(1, 10**6), st.integers(16, 256))
def test_another_order_and_other_directions_are_no_alarm(seed, count):
    other = {name: weights(seed + number, start=number) for number, name in enumerate(NAMES)}
    assert found(training(rows=rows(0, count)), training(rows=rows(seed, count), weights=other)) == []


def test_the_same_batches_must_move_the_weights_alike_unless_the_dropout_masks_differ():
    other = {name: weights(9 + number, start=number) for number, name in enumerate(NAMES)}
    assert "in another direction" in found(training(), training(weights=other))[0]
    assert found(training(random_draws=1), training(random_draws=2, weights=other)) == []


def test_reversed_lora_is_seen_in_any_order_although_half_of_it_moves_as_before():
    before, after = (
        training(seed, layer={"spacing": 0} | own) for seed, own in enumerate([{}, {"direction": REVERSED}])
    )
    assert found(before, after) == ["the updates of layers.2.weight are reversed"]


def test_updates_that_a_coarser_type_rounds_away_are_not_taken_for_frozen_weights():
    coarse = {"ran": {"precision": "bfloat16"}}
    assert found(training(), training(layer=STILL | {"sampled_spacing": 1e-2}), **coarse) == []
    assert "no longer train" in found(training(), training(layer=STILL), **coarse)[0]
    assert "layers.2.weight is too coarse" in found(training(), training(layer={"spacing": 1e-2}), **coarse)[0]


def test_renamed_weights_are_followed_and_a_moved_adapter_is_not_one_of_them():
    renamed = {f"decoder.{name}": own for name, own in training(layer=STILL).weights.items()}
    assert found(training(), training(weights=renamed)) == ["the weights of layers.2.weight no longer train"]
    before, after = (training(weights=training().weights | {f"layers.{n}.lora.weight": weights(7)}) for n in (0, 1))
    assert found(before, after) == ["other weights train in layers.0 and 1 more (+0 in all)"]


def test_a_stored_trial_keeps_its_fingerprints():
    trial = make(training=training())
    assert Trial.model_validate_json(trial.model_dump_json()) == trial


@pytest.mark.parametrize("change", [{"layer": STILL}, {"rows_a_step": 2}])
def test_a_bisection_takes_one_run_for_each_candidate(change):
    def world(launch):
        own = training(launch.seed, **(change if int(launch.variant.name) >= 11 else {}))
        outcome = {"outcome": "not-installed"} if launch.variant.name == "7" else {"training": own}
        return bisect_simulation.trial(launch, 1, phases={"imports": 5}, **outcome)

    found = bisect_simulation.search(bisect_simulation.spec_of(*map(str, range(16))), world)[0].bisection
    assert (found.symptom, found.last_good, found.first_bad) == ("training", "10", "11")
    assert {step.runs for step in found.steps if step.purpose == "search"} == {1}
