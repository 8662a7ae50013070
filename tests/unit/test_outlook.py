"""What a run says beside its verdict, or in place of one."""

from fms_perf import report
from tests.fake_backend import FakeBackend, benchmark_of, measure
from tests.made_trials import MIB, kinds, play, spec_of
from tests.unit.test_causes import NEW_CODE, record


def restless(launch):
    step = (0.105, 0.14, 0.12)[launch.slot.pair % 3] if launch.slot.variant == "b" else 0.1
    return {"step": step, "profile": record(1.3 * step - 0.03, 500 * MIB, NEW_CODE) if launch.profile else None}


def test_a_budget_that_is_too_small_is_named_after_the_first_pair(tmp_path, monkeypatch, caplog):
    backend = FakeBackend(monkeypatch)
    warned_after = []
    monkeypatch.setattr(caplog.handler, "emit", lambda record: warned_after.append(len(backend.launches)))
    measure(tmp_path, benchmark_of("a", "b", decision={"budget": 35}), backend)
    assert warned_after == [2]


def test_an_ample_budget_is_not_mentioned(tmp_path, monkeypatch, caplog):
    result, _ = measure(tmp_path, benchmark_of("a", "b", decision={"budget": 600}), FakeBackend(monkeypatch))
    assert (result.verdict, caplog.text, kinds(result)) == ("unchanged", "", set())


def test_the_last_of_the_budget_shows_where_the_time_goes(tmp_path, monkeypatch):
    result, _ = measure(tmp_path, benchmark_of("a", "b", decision={"budget": 85}), FakeBackend(monkeypatch, restless))
    assert (result.exit_code, result.comparisons[0].causes, result.device_seconds <= 85) == (4, [], True)
    text = " ".join(report.render(result, "table").split())
    assert "If the change is real: model.py:9" in text
    assert "is ruled out" in text and "this machine can detect a change of about" in text


def test_a_companion_that_had_to_change_is_named():
    def behave(launch):
        peft, transformers = {"a": ("1", "4.57"), "b": ("2", "5.0")}[launch.slot.variant]
        return {"packages": {"peft": peft, "transformers": transformers, "six": peft}}

    variants = [{"name": name, "packages": [f"peft=={number}"]} for number, name in enumerate("ab", 1)]
    [finding] = play(spec_of(variants=variants), behave)[0].comparisons[0].findings
    assert (finding.kind, finding.message) == ("companions", "transformers (4.57 to 5.0) had to change too.")
