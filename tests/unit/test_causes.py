"""What follows a regression: experiments on settings, the profiled pair, and the answer on top."""

import itertools
import json

import pytest

from fms_perf import report
from fms_perf.plan import for_spec
from fms_perf.report import bug_report
from tests.made_trials import MIB, kinds, play, spec_of

OLD = {
    "gradient_checkpointing": False,
    "optim": "adamw_torch",
    "logging_steps": 500,
    "bf16": False,
    "hub_strategy": "a",
}
NEW = {"gradient_checkpointing": True, "optim": "fused", "logging_steps": 10, "bf16": True, "hub_strategy": "b"}
USUAL, NEW_CODE = ["model.py", "forward", 7, "x = layer(x)"], ["model.py", "report", 9, "kept.append(logits.clone())"]
CHECKPOINTED = ["layers.py", "__call__", 9, "return self._gradient_checkpointing_func(layer, x)"]


def record(step, memory, line):
    """All that it takes beyond the usual is in `line`."""

    def sites(usual, total):
        return [{"stack": [n], "phase": "forward", "amount": amount} for n, amount in enumerate([usual, total - usual])]

    steps = {"sites": sites(0.1, step), "phases": {"forward": step}}
    return {
        "qualified": True,
        "frames": [USUAL, line],
        "steps": steps,
        "memory": {"host_memory": {"peak": sites(min(500 * MIB, memory), memory)}},
    }


def compared(cost, new=NEW, spec=None, line=USUAL, **luck):
    """`cost` gives the fields of a trial from its variant's name and its effective arguments."""

    def behave(launch):
        name = launch.variant.name[0]
        arguments = (OLD if name == "a" else new) | json.loads(launch.variant.env.get("FMS_PERF_ARGUMENTS", "{}"))
        fields = {"arguments": arguments, "packages": {"trl": "1" if name == "a" else "2"}} | cost(name, arguments)
        profile = record(fields.get("step", 0.1), fields.get("memory", 500 * MIB), line)
        return {"profile": profile if launch.profile else None} | fields

    return play(spec or spec_of("a", "b"), behave, **luck)


def checkpointing(_, arguments):
    return {"step": 0.14, "memory": 400 * MIB} if arguments["gradient_checkpointing"] else {}


def test_a_changed_default_is_confirmed_and_leads_with_its_price():
    result, _, launches = compared(checkpointing, line=CHECKPOINTED)
    (cause,) = result.document()["comparisons"][0]["causes"]
    assert [cause[key] for key in ("metric", "kind", "setting", "value", "confirmed")] == [
        *("step_time", "setting", "gradient_checkpointing", False, True)
    ]
    assert cause["share"] > 0.9
    assert cause["summary"].startswith("Set gradient_checkpointing=False: step time returns to ")
    assert cause["summary"].endswith("host memory rises 25%.")
    tried = {launch.variant.env["FMS_PERF_ARGUMENTS"] for launch in launches if launch.variant.env}
    assert tried == {'{"gradient_checkpointing": false}'}


@pytest.mark.parametrize("output", ["table", "markdown", "html", "junit", "csv"])
def test_the_first_cause_is_in_every_format(output):
    result, trials, _ = compared(checkpointing)
    assert "Set gradient_checkpointing=False" in report.render(result, output, trials)


def test_two_settings_that_cure_it_only_together():
    result, *_ = compared(lambda _, args: {"step": 0.2} if args["bf16"] or args["optim"] == "fused" else {})
    assert {cause.setting for cause in result.comparisons[0].causes} == {"bf16", "optim"}


def slow_and_hungry(name, _):
    return {"step": 0.3, "memory": 800 * MIB} if name == "b" else {}


def test_new_code_that_names_no_setting_is_the_cause_without_an_experiment():
    result, trials, _ = compared(slow_and_hungry, line=NEW_CODE)
    causes = result.comparisons[0].causes
    assert [(c.metric, c.kind, c.line, c.confirmed) for c in causes if c.share > 0.5] == [
        ("step_time", "line", 9, False),
        ("host_memory", "line", 9, False),
    ]
    assert {trial.slot.stage for trial in trials} == {"", "profile"}


def test_where_old_code_does_more_innocent_settings_cost_one_run_for_all_symptoms():
    _, trials, launches = compared(slow_and_hungry)
    assert [trial.slot.stage for trial in trials[-3:]] == ["profile", "profile", "settings 1.1.1"]
    assert "hub_" not in str(launches[-1].variant.env)


def test_a_setting_that_cures_only_the_second_symptom_is_still_found():
    def cost(name, arguments):
        return {"step": 0.3 if name == "b" else 0.1, "memory": (800 if arguments["bf16"] else 500) * MIB}

    causes = compared(cost)[0].comparisons[0].causes
    assert [(cause.metric, cause.setting) for cause in causes] == [("step_time", None), ("host_memory", "bf16")]


def test_new_code_for_other_batches_clears_no_setting():
    def cost(_, arguments):
        return {"step": 0.2, "tokens": 200} if arguments["bf16"] else {}

    assert compared(cost, line=NEW_CODE)[0].comparisons[0].causes[0].setting == "bf16"


def test_a_setting_that_cures_a_failure():
    result, *_ = compared(lambda _, args: {"outcome": "gpu-oom"} if args["bf16"] else {})
    assert result.comparisons[0].causes[0].summary == "Set bf16=False: it no longer ends with gpu-oom."


@pytest.mark.parametrize("seed", range(6))
def test_noise_does_not_confirm_an_innocent_setting(seed):
    result, *_ = compared(
        lambda name, _: {"step": 0.13} if name == "b" else {}, OLD | {"bf16": True}, noise=0.05, seed=seed
    )
    assert [cause.kind for cause in result.comparisons[0].causes] == ["line"]


def test_a_failure_that_comes_and_goes_is_not_cured_by_luck():
    fails = itertools.cycle([True, False])
    result, trials, _ = compared(lambda name, _: {"outcome": "diverged"} if name == "b" and next(fails) else {})
    assert (result.verdict, all(trial.slot.is_ordinary for trial in trials)) == ("regression", True)


def test_a_setting_that_breaks_the_candidate_is_set_aside():
    def cost(name, arguments):
        return {"outcome": "error"} if (name, arguments["bf16"]) == ("b", False) else checkpointing(name, arguments)

    assert [cause.setting for cause in compared(cost)[0].comparisons[0].causes] == ["gradient_checkpointing"]


def test_identical_sides_get_no_cause_and_no_further_run():
    result, trials, _ = compared(lambda *_: {})
    assert (result.comparisons[0].causes, "cause" in report.render(result, "table").lower()) == ([], False)
    assert all(trial.slot.is_ordinary for trial in trials)


@pytest.mark.parametrize("step", [0.02, 0.5, 20])
@pytest.mark.parametrize("startup", [1, 60])
def test_the_profile_takes_at_most_half_of_the_verdicts_device_time(step, startup):
    def cost(name, _):
        return {"startup": startup, "step": step * (1 + (name == "b")), "memory": (500 + 300 * (name == "b")) * MIB}

    _, trials, _ = compared(cost, new=OLD)
    profiled, scored = (sum(t.device_seconds for t in trials if t.slot.is_profile == own) for own in (True, False))
    assert 0 < profiled <= scored / 2


def test_a_profile_of_memory_runs_on_to_the_part_that_raised_the_peak():
    def cost(name, _):
        peaks = {"evaluation": 900 if name == "b" else 500, "checkpoints": 500}
        parts = {part: {"seconds": 1, "peak_host_memory": peak * MIB} for part, peak in peaks.items()}
        return {"rank": {"parts": parts}}

    *_, launches = compared(cost, new=OLD)
    assert {(launch.profile, bool(launch.whole_run)) for launch in launches if launch.profile} == {
        (("host_memory",), True)
    }


def test_a_profile_that_fails_is_explained():
    result, *_ = compared(lambda name, _: {"step": 0.3, "profile": None} if name == "b" else {}, new=OLD)
    assert ("no-profile" in kinds(result), result.comparisons[0].causes_sought) == (True, False)


def test_each_candidate_is_investigated_and_a_new_plan_resumes_anywhere():
    spec = spec_of("a", "b", "c")
    result, trials, _ = compared(
        lambda name, args: {"step": 0.3} if name == "c" else checkpointing(name, args), spec=spec
    )
    assert [comparison.causes[0].kind for comparison in result.comparisons] == ["setting", "line"]
    assert len({trial.slot for trial in trials}) == len(trials)
    for done, following in enumerate(trials):
        assert for_spec(spec).next_round(trials[:done])[0].slot == following.slot


def test_never_means_no_experiment_either():
    _, trials, _ = compared(checkpointing, spec=spec_of("a", "b", decision={"profile": "never"}))
    assert all(trial.slot.is_ordinary for trial in trials)


def test_the_markdown_has_the_versions_and_a_script_that_needs_nothing_of_the_authors():
    spec = spec_of("a", "b", workload={"model": "/home/me/model", "command": ["python", "/home/me/train.py"]})
    result, *_ = compared(checkpointing, spec=spec)
    *_, script, commands = bug_report.blocks(result)
    compile(script.text, "reproduce.py", "exec")
    assert "/home/me" not in script.text + commands.text
    assert "gradient_checkpointing" not in script.text
    assert [line.split()[4] for line in commands.text.splitlines()] == ["trl==1", "trl==2"]
