"""A pass needs every figure, measured alike on both sides, and nothing left out that speaks against it."""

import random
from functools import partial

import pytest

from fms_perf.plan import for_spec
from fms_perf.trial import Part, Rank, Trial
from tests.made_trials import MIB, kinds, play, spec_of
from tests.unit.test_false_passes import said
from tests.unit.test_verdicts import IMAGES, compare

GIB = 1024 * MIB


def gpu(size=10, **rank):
    return {"rank": {"device": "cuda", "peak_gpu_memory": int(size * GIB)} | rank}


def reasons(result):
    return " ".join(entry.reason for entry in result.comparisons[0].left_out)


@pytest.mark.parametrize(("step", "tokens"), [(0.13, 170), (0.12, 120)], ids=["no mask", "a longer template"])
@pytest.mark.parametrize("planned", [3250, None])
def test_more_tokens_in_the_same_steps_excuse_no_time(step, tokens, planned):
    result, *_ = compare({"step": step, "tokens": tokens, "planned": planned}, {"planned": planned})
    metrics = result.comparisons[0].metrics
    assert (result.exit_code, "loss" in metrics, kinds(result)) == (1, True, {"different-work"})
    assert metrics["step_time"].change == pytest.approx(step / 0.1 - 1, abs=0.02)


def test_more_rows_in_each_of_the_same_steps_are_more_work():
    def rows(count):
        return {"arguments": {"per_device_train_batch_size": count, "gradient_accumulation_steps": 1}}

    result, *_ = compare({"step": 0.2, "tokens": 200} | rows(8), rows(4))
    assert result.verdict == "unchanged" and "different batches" in reasons(result)


def in_turns(slowdown_without_turns, slowdown_in_turns=0):
    """A command, whose first pair takes no turns."""

    def behave(launch):
        turns = launch.sides[0].pauses[0] if launch.sides else 0
        slower = launch.slot.variant == "b" and (
            slowdown_in_turns if turns else slowdown_without_turns(launch.slot.pair)
        )
        return {"step": 0.1 * (1 + slower), "took_turns_from": turns, "rank": {"spare_host_memory": 8 * GIB}}

    return compare(behave, behave, workload={"command": ["train"]})[0]


@pytest.mark.parametrize("slowdown", [0.08, 0.16, 0.3])
def test_turns_never_overrule_the_other_pairs(slowdown):
    result = in_turns(lambda _: slowdown)
    assert result.exit_code == 1 and "show otherwise" in said(result)
    assert result.comparisons[0].metrics["step_time"].change == pytest.approx(slowdown, abs=0.02)


def test_turns_make_up_no_regression():
    assert in_turns(lambda _: 0, 0.2).verdict == "unchanged"
    assert in_turns(lambda pair: 0.2 * (pair > 0), 0.2).verdict == "regression"


def test_one_noisy_pair_without_turns_is_checked_and_cleared():
    result = in_turns(lambda pair: 0.08 * (pair == 0))
    assert result.verdict == "unchanged" and "took no turns" in reasons(result)


@pytest.mark.parametrize(("size", "code"), [(13, 1), (10, 4)])
def test_a_part_that_only_one_side_shows_is_missing_evidence(size, code):
    result, *_ = compare(gpu(size), gpu(parts={"worst_batch": Part(count=1, peak_gpu_memory=15 * GIB)}))
    assert result.exit_code == code and "b never showed it" in said(result)
    assert result.comparisons[0].metrics["gpu_memory"].change == pytest.approx(size / 10 - 1)


LOSSES = {
    "peaks": gpu(peak_gpu_memory=None),
    "detached": {"probe_error": "KeyError: 'loss'.", "probed": False, "ranks": []},
    "detached in an older release": {"probed": False, "ranks": [], "metrics": {"train_steps_per_second": 10}},
}


@pytest.mark.parametrize("lost", LOSSES)
@pytest.mark.parametrize("pair", range(2))
def test_one_trial_without_a_figure_hides_nothing(lost, pair):
    result, *_ = compare(lambda launch: LOSSES[lost] if launch.slot.pair == pair else gpu(15), gpu())
    assert result.comparisons[0].metrics["gpu_memory"].verdict == "regression"
    assert pair + 1 in {entry.pair for entry in result.comparisons[0].left_out}


@pytest.mark.parametrize(("lost", "code"), list(zip(LOSSES, (4, 3, 4), strict=True)))
def test_a_figure_that_stays_missing_is_no_pass_and_ends_soon(lost, code):
    result, trials, _ = compare(LOSSES[lost], gpu())
    assert (result.exit_code, len(trials) <= 8) == (code, True)


@pytest.mark.parametrize("unlike", [{"method": 0}, {"attached": {"Trainer.train": False}}])
def test_sides_that_were_not_measured_alike_do_not_pass(unlike):
    assert compare(unlike, {"attached": {"Trainer.train": True}})[0].exit_code == 4


def test_an_error_of_ours_is_no_regression():
    result, *_ = compare({"outcome": "error", "probe_error": "AttributeError: _globalstep_last_logged."})
    assert result.exit_code == 3 and "_globalstep_last_logged" in result.error
    assert compare(lambda launch: {"probe_error": "Once."} if launch.slot.pair == 1 else {})[0].exit_code == 0


@pytest.mark.parametrize("fields", [{}, {"matrix": {"gpus": [1, 2]}}])
def test_an_error_of_ours_is_no_measurement(fields):
    result, *_ = play(spec_of("a", **fields), lambda launch: LOSSES["detached"] if launch.workload.gpus < 2 else {})
    assert result.exit_code == 3 and "KeyError" in result.error


def test_a_shared_job_that_went_down_is_no_credit_to_the_baseline():
    def out_of_memory(*pairs):
        return lambda launch: {"outcome": "host-oom"} if launch.slot.pair in pairs else {}

    result, _, launches = compare(out_of_memory(0, 2), out_of_memory(0))
    assert (bool(launches[0].sides), result.exit_code) == (True, 4)
    assert compare(out_of_memory(0, 2, 5), out_of_memory(0))[0].exit_code == 1
    result, *_ = compare(out_of_memory(0), out_of_memory(0))
    assert (result.exit_code, result.comparisons[0].pairs) == (0, 3) and "counts against nobody" in said(result)


@pytest.mark.parametrize("pair", range(3))
def test_a_slow_machine_excuses_no_more_than_it_did_to_the_baseline(pair):
    def slowed(factor):
        return lambda launch: {"step": 0.1 * factor} if launch.slot.pair == pair else {}

    result, *_ = compare(slowed(4.5), slowed(1.5))
    assert result.exit_code == 4 and "disturbed" not in kinds(result)


def test_memory_counts_even_in_a_pair_whose_times_do_not():
    def behave(launch):
        return {"gpu_name": "T4", "memory": 1500 * MIB} if launch.slot.pair == 0 else {}

    assert compare(behave, {"gpu_name": "H100"})[0].exit_code == 4


def test_the_parts_add_up_to_the_full_run():
    def uneven(launch):
        return {"startup": (5, 90, 5)[launch.slot.pair], "planned": 300}

    comparison = compare(uneven, uneven, decision={"maxRuns": 3})[0].comparisons[0]
    sums = tuple(map(sum, zip(*comparison.full_run.parts.values(), strict=True)))
    assert sums == pytest.approx(comparison.projected_run_time)


@pytest.mark.parametrize("pairs", range(2, 8))
def test_what_is_said_of_two_modes_is_consistent(pairs):
    text = said(compare(lambda launch: {"step": (0.03, 0.3)[launch.slot.pair % 2]}, decision={"maxRuns": pairs})[0])
    assert "would probably settle" not in text
    assert ("two modes" in text) == (pairs >= 4)


def test_durations_side_by_side_have_one_unit():
    text = said(compare({"step": 0.87}, {"step": 0.13}, noise=0)[0])
    assert "7.1 min 47.2 min" in text and "7.0 min 47.1 min" in text


def evaluating(seconds=5, size=11):
    return gpu(parts={"evaluation": Part(count=2, seconds=seconds, peak_gpu_memory=size * GIB)})


REGRESSIONS = {
    "steps": {"step": 0.112},
    "start-up": {"startup": 50},
    "host memory": {"memory": 600 * MIB},
    "GPU memory": {"rank": evaluating()["rank"] | {"peak_gpu_memory": 14 * GIB}},
    "loss": {"loss": 2.3},
    "a part's time": evaluating(seconds=60),
    "a part's memory": evaluating(size=15),
    "a failure": {"outcome": "gpu-oom"},
}
SPEC = spec_of(variants=IMAGES, decision={"profile": "never"})


def regressed(name):
    def behave(launch):
        return evaluating() | (REGRESSIONS[name] if launch.slot.variant == "b" else {})

    result, trials, _ = play(SPEC, behave, noise=0.01, seed=len(name))
    assert result.exit_code == 1
    return trials


def with_rank(trial, **fields):
    return trial.model_copy(update={"ranks": [rank.model_copy(update=fields) for rank in trial.ranks]})


def removals():
    for model, change in (Trial, lambda trial, **fields: trial.model_copy(update=fields)), (Rank, with_rank):
        for name, field in model.model_fields.items():
            if not field.is_required():
                yield name, partial(change, **{name: field.get_default()})


@pytest.mark.parametrize("name", REGRESSIONS)
def test_no_loss_of_a_record_or_a_field_turns_a_regression_into_a_pass(name):
    trials = regressed(name)
    for index in range(len(trials)):
        assert for_spec(SPEC).result(trials[:index] + trials[index + 1 :]).exit_code
    choices = [{trial.name} for trial in trials] + [{t.name for t in trials if t.slot.variant == v} for v in "ab"]
    for field, remove in removals():
        for chosen in choices:
            damaged = [remove(trial) if trial.name in chosen else trial for trial in trials]
            assert for_spec(SPEC).result(damaged).exit_code, (field, chosen)


def worsened(trial, luck):
    rank, factor = trial.ranks[0], luck.choice([1.01, 1.1, 1.5, 3, 20])
    steps = luck.choice([range(len(rank.seconds)), [luck.randrange(len(rank.seconds))]])
    part = rank.parts["evaluation"]
    changes = [
        {name: [v * factor ** (n in steps) for n, v in enumerate(getattr(rank, name))]} for name in ("seconds", "loss")
    ]
    changes += [{name: int(getattr(rank, name) * factor)} for name in ("peak_host_memory", "peak_gpu_memory")]
    changes += [{"tokens": [int(count * factor) for count in rank.tokens]}]
    for name in "seconds", "peak_gpu_memory":
        changes.append({"parts": {"evaluation": part.model_copy(update={name: int(getattr(part, name) * factor)})}})
    others = [{"phases": {"imports": trial.phases["imports"] * factor}}, {"outcome": "error"}]
    others += [{"planned_steps": int(trial.planned_steps * factor)}]
    return [with_rank(trial, **change) for change in changes] + [trial.model_copy(update=each) for each in others]


@pytest.mark.parametrize("name", REGRESSIONS)
def test_making_the_candidate_worse_never_turns_a_regression_into_a_pass(name):
    trials = regressed(name)
    for seed in range(12):
        chosen = [trial for trial in trials if trial.slot.variant == "b" and (seed % 2 or trial.slot.pair == seed % 3)]
        others = [trial for trial in trials if trial not in chosen]
        for worse in zip(*(worsened(trial, random.Random(seed)) for trial in chosen), strict=True):
            assert for_spec(SPEC).result([*others, *worse]).exit_code, seed
