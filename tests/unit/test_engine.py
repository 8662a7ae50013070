"""The engine and the commands on it, with a backend that starts nothing."""

import json
import threading

import pytest

from fms_perf import store
from fms_perf.backends.kube import by_hand, client, collecting, monitoring
from fms_perf.cli import progress
from fms_perf.engine.loop import RunState
from fms_perf.plan import for_spec
from fms_perf.spec import matrix
from fms_perf.spec.files import validate
from fms_perf.trial import GpuSeries
from tests.fake_backend import FakeBackend, benchmark_of, command, measure
from tests.made_trials import kinds, make


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def file_of(*names, **spec):
    with open("benchmark.yaml", "w") as file:  # noqa: PTH123
        json.dump(benchmark_of(*names, **spec).document(), file)
    return "-f", file.name


def slower_candidate(launch):
    return {"step": 0.2 if launch.variant.name == "b" else 0.1}


@pytest.mark.parametrize(("step", "flags", "code"), [(0.13, [], 1), (0.107, [], 0), (0.107, ["--threshold=5%"], 1)])
def test_run_report_and_history_agree_on_a_run_against_a_reference(monkeypatch, step, flags, code):
    file = file_of("a", matrix={"args.learning_rate": [0.1, 0.2]})
    FakeBackend(monkeypatch)
    assert command("run", *file, "--results=before").code == 0
    FakeBackend(monkeypatch, lambda _: {"step": step})
    assert command("run", *file, "--reference=before", *flags).code == code
    assert command("report").code == command("report", "-o=html").code == code
    [result] = json.loads(command("history", "-o=json").stdout)
    assert result["verdict"] == ("regression" if code else "unchanged") and len(result["rows"]) == 2


def test_gpu_metrics_that_discard_the_last_pair_are_followed_by_another(tmp_path, monkeypatch):
    benchmark = benchmark_of("a", "b")
    usual = len(measure(tmp_path / "usual", benchmark, FakeBackend(monkeypatch))[1].trials())
    backend, seemed_finished, plan_type = FakeBackend(monkeypatch), threading.Event(), type(for_spec(benchmark.spec))
    next_round = plan_type.next_round
    monkeypatch.setattr(plan_type, "next_round", lambda *given: next_round(*given) or seemed_finished.set() or ())

    def late_prometheus(trial):
        if trial.slot != backend.launches[min(usual, len(backend.launches)) - 1].slot or len(backend.launches) < usual:
            return []
        assert seemed_finished.wait(60)
        times = trial.ranks[0].ended
        return [GpuSeries(gpu="0", quantity="throttle", source="dcgm", times=times, values=[0x40] * len(times))]

    result, run = measure(tmp_path, benchmark, backend, gpu_source=late_prometheus)
    assert result.verdict == "unchanged" and len(run.trials()) == usual + 2 and "throttled" in kinds(result)


@pytest.mark.parametrize(("share", "profiled"), [(0.3, 0), (0.9, 0), (2, 2)])
def test_a_profiled_pair_is_begun_only_if_the_budget_holds_it_all(tmp_path, monkeypatch, share, profiled):
    _, unlimited = measure(tmp_path / "unlimited", benchmark_of("a", "b"), FakeBackend(monkeypatch, slower_candidate))
    trials = unlimited.trials()
    first = next(index for index, trial in enumerate(trials) if trial.slot.is_profile)
    before, pair = (sum(trial.device_seconds for trial in part) for part in (trials[:first], trials[first : first + 2]))
    benchmark = benchmark_of("a", "b", decision={"budget": before + share * pair})
    result, run = measure(tmp_path, benchmark, FakeBackend(monkeypatch, slower_candidate))
    assert result.verdict == "regression" and sum(trial.slot.is_profile for trial in run.trials()) == profiled
    assert any("budget cannot hold a profiled pair" in finding.message for finding in result.findings) != bool(profiled)


@pytest.mark.parametrize("left", [None, "The Job x may still run. Remove it with `fms-perf clean --all`."])
def test_ctrl_c_says_what_may_be_left(monkeypatch, left):
    def interrupt(_):
        raise KeyboardInterrupt

    FakeBackend(monkeypatch, interrupt).left = left
    done = command("run", *file_of("a", "b"))
    assert done.code == 130 and ("No job is left running" in done.stderr) == (left is None)
    assert (left or "") in done.stderr


def test_a_job_that_could_not_be_removed_is_named_after_a_verdict_too(monkeypatch):
    FakeBackend(monkeypatch).left = "The Job x may still run."
    done = command("run", *file_of("a", "b"))
    assert done.code == 0 and "The Job x may still run." in done.stderr


def test_a_piped_run_is_never_silent_for_long(tmp_path, monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    display = progress.Display(store.Run(tmp_path))
    for now in range(100):
        display(RunState([], "a, run 1: running", step=now // 2))
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 3 and lines[1] == "a, run 1: running, step 30, for 60.0 s"


def test_the_dry_run_estimates_from_earlier_runs_of_the_same_workload(monkeypatch):
    workload = {"args": {"packing": True}, "env": {"SOME_LOGIN": "made-up-1234"}}
    FakeBackend(monkeypatch, lambda _: {"steps": 30, "startup": 7.0})
    assert command("run", *file_of("old", workload=workload), "--name=other").code == 0
    file = file_of("a", "b", workload=workload)
    assert "60 s to 600 s of device time if each lasts 10.0 s, as in earlier runs" in command(
        "run", *file, "--dry-run"
    ).stderr.replace("60.0", "60")
    assert "if each lasts 2 minutes" in command("run", *file, "--dry-run", "--model=another").stderr
    assert (
        "10.0 s, as in earlier runs (2 minutes in 1 new cell)"
        in command("run", *file, "--dry-run", "--set=matrix.args.packing=[true, false]").stderr
    )


def collected(monkeypatch, step_of, *names, **spec):
    """`collect -o json`, for jobs whose tickets have been through `render`."""
    rendered = validate({"spec": {"variants": [{"name": name, "image": name} for name in names], **spec}})
    launches = list(by_hand.launches(matrix.expand(rendered.spec), 1))
    ticket = by_hand.Ticket.model_validate_json(by_hand.render(rendered, launches[0])[0]["data"][by_hand.TICKET])
    job = {"metadata": {"creationTimestamp": "2027-01-01T00:00:00Z", "uid": "1"}}
    trials = [make(slot=launch.slot, step=step_of(launch.slot.variant)) for launch in launches]
    monkeypatch.setattr(client, "connect", lambda *_: None)
    monkeypatch.setattr(monitoring, "source", lambda *_: None)
    monkeypatch.setattr(collecting, "find", lambda *_: [collecting.Batch(validate(ticket.benchmark), [(job, ticket)])])
    monkeypatch.setattr(collecting, "read", lambda *_: trials)
    return json.loads(command("collect", "-o=json").stdout)


@pytest.mark.parametrize(("decision", "verdict"), [({}, "unchanged"), ({"threshold": "5%"}, "regression")])
@pytest.mark.parametrize("varied", [{}, {"gpus": [1, 2]}])
def test_collect_keeps_a_threshold_that_was_set_to_its_default(monkeypatch, decision, verdict, varied):
    result = collected(monkeypatch, {"a": 0.1, "b": 0.107}.get, "a", "b", decision=decision, matrix=varied)
    assert result["verdict"] == verdict


def test_collect_counts_jobs_that_ran_together_as_run(monkeypatch):
    [cell] = collected(monkeypatch, lambda _: 0.1, "a", concurrency=3)["cells"]
    assert (cell["status"], cell["runs"]) == ("ran", 3)
