"""A run that is stopped stores and prints what it has, and is never a pass."""

import json

import pytest

from tests.fake_backend import FakeBackend, benchmark_of, command


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, stop=lambda launch: False, step=0.1, names="ab", **spec):
        def behave(launch):
            if stop(launch):
                raise KeyboardInterrupt
            return {"step": step if launch.variant.name == "b" else 0.1}

        (tmp_path / "b.yaml").write_text(json.dumps(benchmark_of(*names, **spec).document()))
        FakeBackend(monkeypatch, behave)
        return command("run", "-f", "b.yaml", *flags)

    return run


RATES = {"args.learning_rate": [0.1, 0.2]}


@pytest.mark.parametrize(
    ("stop", "spec"),
    [
        (lambda launch: launch.slot.pair == 1, {}),
        (lambda launch: launch.slot.cell == 1, {"matrix": RATES}),
        (lambda launch: launch.slot.cell == 1, {"matrix": RATES, "names": "a"}),
    ],
)
def test_it_is_printed_stored_and_reported_in_place_of_the_pass_before(run, tmp_path, stop, spec):
    assert run(**spec).code == 0
    stopped = run("-o=json", stop=stop, **spec)
    printed = json.loads(stopped.stdout)
    assert (stopped.code, printed["verdict"], printed["findings"][0]["kind"]) == (130, "inconclusive", "interrupted")
    assert printed["device_seconds"] > 0 and len(list(tmp_path.rglob("report.html"))) == 2

    for output in "table", "markdown", "junit", "html":
        shown = command("report", "-o", output)
        assert shown.code == 4 and "nconclusive" in shown.stdout and printed["run"] in shown.stderr
    resumed = run("-o=json", **spec)
    assert (resumed.code, json.loads(resumed.stdout)["run"]) == (0, printed["run"])
    assert command("report").code == 0


def test_a_run_that_is_stopped_before_its_first_trial_is_the_latest(run):
    assert run().code == 0
    assert run(stop=lambda launch: True).code == 130
    assert command("report").code == 4


def test_a_regression_that_was_shown_stands(run):
    stopped = run(stop=lambda launch: launch.slot.is_profile, step=0.2)
    assert stopped.code == 130 and "Regression" in stopped.stdout
    assert command("report").code == 1


def test_a_resumed_run_is_later_than_one_that_was_made_in_between(run):
    run(stop=lambda launch: launch.slot.pair == 1, step=0.2)
    assert run(names="ac").code == 0
    assert run(step=0.2).code == command("report").code == 1
