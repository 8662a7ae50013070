import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.bisect_simulation import laid, search, simulate, spec_of, trial
from fms_perf.errors import UsageError
from fms_perf.plan.bisect.plan import BisectPlan
from fms_perf.plan.experiments.search import SetSearch, narrow
from fms_perf.report import bisection as section
from fms_perf.report.blocks import Code

TAGS = spec_of(*map(str, range(16)))
NAMES = ["torch", "transformers", "accelerate", "peft", "aiohttp", "idna", "rich", "six", "tqdm", "yarl"]


def tags(fields, noise=0.01):
    """A world in which `fields` says, by a tag's number, how its trials go."""
    luck = random.Random(7)

    def world(launch):
        own = {"phases": {"imports": 5}} | fields(int(launch.variant.name))
        return trial(launch, own.pop("slowness", 1) * luck.lognormvariate(0, noise), **own)

    return world


def images(slow, *, good=(), bad=(), missing=None, crashes=None, requires=()):
    """Two images with every package at 1 and at 2; `slow` says whether a set of versions is slow."""
    luck = random.Random(7)

    def world(launch):
        own = dict.fromkeys(NAMES, "1") | dict(good)
        if launch.variant.image == "bad":
            own = dict.fromkeys(NAMES, "2") | dict(bad)
        over = laid(launch)
        over |= {needed: "2" for name, needed in requires if over.get(name) == "2"}
        if missing in over:
            return trial(launch, outcome="not-installed", evidence=f"No matching distribution found for {missing}==2")
        if crashes in over:
            return trial(launch, outcome="dependency", evidence="ImportError: undefined symbol")
        versions = own | over
        return trial(launch, (2 if slow(versions) else 1) * luck.lognormvariate(0, 0.01), packages=versions)

    return search(spec_of("good", "bad"), world)[0]


def kinds(result):
    return [finding.kind for finding in result.findings]


def test_at_three_percent_noise_a_fifteen_percent_regression_is_found():
    right, wrong, _ = simulate(40, 0.15)
    assert right >= 0.95
    assert wrong == 0


def test_no_culprit_is_named_when_the_ends_do_not_differ():
    assert simulate(40, 0)[1] == 0
    result, trials = search(TAGS, tags(lambda tag: {"slowness": 2 if tag == 8 else 1}))
    assert (result.exit_code, result.bisection.first_bad, result.bisection.comparisons_run) == (0, None, 1)
    assert {trial.slot.variant for trial in trials} == {"0", "15"}


def test_a_large_effect_takes_one_run_a_step():
    result, _ = search(TAGS, tags(lambda tag: {"slowness": 4 if tag >= 11 else 1}))
    assert (result.document()["last_good"], result.document()["first_bad"], result.exit_code) == ("10", "11", 1)
    assert [step.runs for step in result.bisection.steps] == [6, 1, 1, 1, 1, 6]


@pytest.mark.parametrize("outcome", ["image-not-pulled", "not-installed", "error"])
def test_a_broken_tag_is_skipped_and_reported(outcome):
    result, _ = search(TAGS, tags(lambda tag: {"outcome": outcome} if tag == 8 else {"slowness": 1 + (tag >= 4)}))
    assert result.bisection.first_bad == "4"
    assert [finding.message for finding in result.findings] == [f"Skipped 8, which ended with {outcome}"]


def test_a_broken_tag_at_the_boundary_stays_a_suspect():
    result, _ = search(TAGS, tags(lambda tag: {"outcome": "error"} if tag == 8 else {"slowness": 1 + (tag >= 8)}))
    assert (result.bisection.last_good, result.bisection.remaining) == ("7", ["8", "9"])
    assert "may have begun with 8" in result.bisection.summary


def test_a_memory_rise_is_found():
    result, _ = search(TAGS, tags(lambda tag: {"memory": 1.3 if tag >= 5 else 1}))
    assert (result.bisection.first_bad, result.bisection.symptom) == ("5", "host_memory")


def test_a_slowdown_is_followed_past_a_memory_rise_that_came_earlier():
    world = tags(lambda tag: {"memory": 1.3 if tag >= 2 else 1, "slowness": 1.2 if tag >= 12 else 1}, noise=0.03)
    assert search(TAGS, world)[0].bisection.first_bad == "12"


def test_a_new_failure_is_found_and_another_kind_is_skipped():
    def fields(tag):
        evidence = "KeyError: 'x'" if tag == 8 else "TypeError: unexpected keyword" if tag >= 13 else None
        return {"outcome": "error", "evidence": evidence} if evidence else {}

    result, _ = search(TAGS, tags(fields))
    assert (result.bisection.first_bad, result.bisection.symptom, kinds(result)) == ("13", "error", ["skipped"])


@pytest.mark.parametrize(("end", "outcome"), [(0, "error"), (15, "image-not-pulled")])
def test_an_end_that_cannot_run_is_an_error_and_no_regression(end, outcome):
    result, _ = search(TAGS, tags(lambda tag: {"outcome": outcome} if tag == end else {}))
    assert (result.exit_code, result.bisection.first_bad) == (3, None)
    assert outcome in result.error


def test_an_inconclusive_step_does_not_narrow():
    erratic = iter([1.095, 0.7, 1.7, 0.7, 1.7, 1.095])
    spec = spec_of(*map(str, range(16)), decision={"maxRuns": 6, "profile": "never"})
    world = tags(lambda tag: {"slowness": next(erratic) if tag == 8 else 1.2 if tag >= 3 else 1})
    steps = search(spec, world)[0].bisection
    assert steps.first_bad == "3"
    assert [step.answer for step in steps.steps if step.candidate == "8"] == ["unclear"]


def test_a_machine_that_slows_down_after_the_ends_misleads_only_for_a_while():
    ran = []

    def fields(tag):
        ran.append(tag)
        return {"slowness": (2 if tag >= 13 else 1) * (2 if len(ran) > 6 else 1)}

    result, _ = search(TAGS, tags(fields))
    assert result.bisection.first_bad == "13"
    assert [step.answer for step in result.bisection.steps if step.purpose == "confirmation"] == ["good", "bad"]


def test_a_gradual_slowdown_has_no_culprit():
    result, _ = search(TAGS, tags(lambda tag: {"slowness": 1.015**tag}, noise=0.002))
    assert (result.verdict, result.bisection.first_bad) == ("regression", None)
    assert "gradually" in result.bisection.summary


def test_one_of_two_regressions_is_called_partial():
    result, _ = search(TAGS, tags(lambda tag: {"slowness": 1.5 ** ((tag >= 4) + (tag >= 12))}))
    assert result.bisection.first_bad in ("4", "12")
    assert kinds(result) == ["partial-cause"]


def test_evicted_trials_are_repeated_and_a_new_plan_resumes_anywhere():
    plain, count = tags(lambda tag: {"slowness": 1 + (tag >= 6)}), iter(range(1000))
    result, trials = search(TAGS, lambda launch: plain(launch) if next(count) % 7 else trial(launch, outcome="evicted"))
    assert result.bisection.first_bad == "6"
    assert len({trial.name for trial in trials}) == len(trials)
    for done, following in enumerate(trials):
        assert [launch.slot for launch in BisectPlan(TAGS).next_round(trials[:done])] == [following.slot]
        assert BisectPlan(TAGS).result(trials[:done]).bisection.first_bad is None
    assert BisectPlan(TAGS).result(trials) == result


@pytest.mark.parametrize("guilty", NAMES[::3])
def test_the_guilty_package_is_named_with_its_pin(guilty):
    result = images(lambda versions: versions[guilty] == "2")
    assert (result.bisection.packages, result.bisection.pin) == ([guilty], [f"{guilty}==1"])
    assert result.bisection.steps[-1].answer == "good"
    assert section.blocks(result)[-1] == Code(f"{guilty}==1")


def test_a_pair_that_is_slow_only_together():
    result = images(lambda versions: versions["accelerate"] == versions["six"] == "2")
    assert result.bisection.packages == ["accelerate", "six"]
    assert "only together" in result.bisection.summary


def test_a_pin_that_leaves_a_second_cause_says_so():
    result = images(lambda versions: "2" in (versions["accelerate"], versions["six"]))
    assert (result.bisection.packages, "pin-not-enough" in kinds(result)) == (["accelerate"], True)


@pytest.mark.parametrize("trouble", ["missing", "crashes"])
def test_a_package_that_cannot_be_laid_over_is_set_aside(trouble):
    result = images(lambda versions: versions["peft"] == "2", **{trouble: "torch"})
    assert result.bisection.packages == ["peft"]
    assert "Skipped torch==2" in result.findings[0].message


def test_a_package_that_only_brings_the_culprit_along_is_not_blamed():
    result = images(lambda versions: versions["tqdm"] == "2", requires=[("transformers", "tqdm")])
    assert result.bisection.packages == ["tqdm"]


def test_a_package_that_was_dropped_is_found_by_putting_it_back():
    result = images(lambda versions: "flash-attn" not in versions, good={"flash-attn": "2.5"})
    assert result.bisection.pin == ["flash-attn==2.5"]


def test_a_package_that_was_added_is_to_be_removed():
    result = images(lambda versions: "tracer" in versions, bad={"tracer": "0.1", "odd": "not a version"})
    assert (result.bisection.packages, result.bisection.pin) == (["tracer"], [])
    assert "Remove tracer" in result.bisection.summary


def test_no_package_is_blamed_for_the_rest_of_an_image():
    result = images(lambda versions: "kernel" in versions, bad={"kernel": "not a version"})
    assert (result.bisection.first_bad, result.bisection.packages) == ("bad", [])


def test_releases_end_with_the_pin():
    spec = spec_of(*({"name": f"lib=={n}", "packages": [f"lib=={n}"]} for n in range(1, 10)))
    result, _ = search(spec, lambda launch: trial(launch, 4 if int(laid(launch)["lib"]) >= 7 else 1))
    assert (result.bisection.first_bad, result.bisection.pin) == ("lib==7", ["lib==6"])
    assert result.bisection.comparisons_run == 5


@pytest.mark.parametrize(
    ("slow", "guilty", "named"),
    [
        ("trl", ["trl"], "is trl (1 to 2)."),
        ("transformers", ["transformers"], "is transformers (1 to 2)."),
        (None, ["trl"], "or one that changed with it: transformers."),
    ],
)
def test_a_companion_that_changed_with_the_release_is_tried_alone(slow, guilty, named):
    def world(launch):
        versions = {"transformers": laid(launch)["trl"]} | laid(launch)
        if not slow and len(set(versions.values())) > 1:
            return trial(launch, outcome="not-installed")
        return trial(launch, int(versions[slow or "trl"]), packages=versions)

    result, _ = search(spec_of(*({"name": f"trl=={n}", "packages": [f"trl=={n}"]} for n in (1, 2))), world)
    assert (result.bisection.packages, result.comparisons[-1].causes[0].confirmed) == (guilty, bool(slow))
    assert named in result.bisection.summary


@pytest.mark.parametrize("fields", [{"matrix": {"gpus": [1, 2]}}, {"concurrency": 2}, {"variants": TAGS.variants[:1]}])
def test_what_cannot_be_bisected_is_refused(fields):
    with pytest.raises(UsageError):
        BisectPlan(TAGS.model_copy(update=fields))


@given(st.integers(1, 60), st.integers(0, 60), st.sets(st.integers(1, 59)))
def test_narrowing_brackets_the_culprit_with_only_skipped_ones_between(first_bad, more, skipped):
    good, bad = narrow(first_bad + more, lambda n: "broken" if n in skipped else "bad" if n >= first_bad else "good")
    assert good < first_bad <= bad
    assert set(range(good + 1, bad)) <= skipped


@given(st.permutations(NAMES), st.integers(1, 4), st.integers(0, 3))
def test_the_smallest_set_is_found_among_packages_that_break(order, guilty, breaking):
    def ask(names):
        return "broken" if set(names) & set(order[guilty:][:breaking]) else "bad" if wanted <= set(names) else "good"

    wanted = set(order[:guilty])
    assert set(SetSearch(ask, lambda names: []).within(NAMES)) == wanted
