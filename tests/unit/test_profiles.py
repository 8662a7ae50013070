import json
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from fms_perf.judge.causes import lines, profiles
from fms_perf.result import cause
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison
from fms_perf.trial import Measurement
from tests.entry import ENTRYPOINT

sys.path.append(str(ENTRYPOINT))
from fmsperf.profiler import profile, sites


def recorded(*sites, qualified=True):
    """A profile from (callers innermost first, line, source, seconds a step). A caller may be (name, source)."""
    frames, rows = [], []
    for (function, *callers), line, source, seconds in sites:
        calls = [(caller, "call()") if isinstance(caller, str) else caller for caller in callers]
        stack = [["model.py", function, line, source], *(["model.py", name, 1, text] for name, text in calls)]
        rows.append(
            {"stack": list(range(len(frames), len(frames) + len(stack))), "phase": "forward", "amount": seconds}
        )
        frames += stack
    steps = {"sites": rows, "phases": {"forward": sum(row["amount"] for row in rows)}}
    return Measurement(profile={"qualified": qualified, "frames": frames, "steps": steps})


def causes(before, after):
    was, now = (sum(side.profile["steps"]["phases"].values()) for side in (before, after))
    metric = MetricChange(baseline=was, candidate=now, change=now / was - 1, verdict="regression")
    comparison = Comparison(baseline="a", candidate="b", verdict="regression", pairs=3, metrics={"step_time": metric})
    return lines.causes(comparison, "step_time", before, after)


def layers(slowness=1.0, under=()):
    return [([f"Layer{n}.forward", *under], n, f"x = op{n}(x)", 0.01 * n * slowness) for n in range(1, 13)]


@pytest.fixture
def profiled(tmp_path):
    def run(step, device="cpu", steps=6):
        profiler = profile.Profiler(["steps"], steps, tmp_path)
        profiler.begin_training(SimpleNamespace(type=device))
        for number in range(1, steps + 1):
            step()
            profiler.end_step(number)
        profiler.stop()
        return Measurement(profile=json.loads(json.dumps(profiler.record())))

    return run


def test_functions_and_lines_are_matched_although_line_numbers_move():
    before = recorded((["Big.forward"], 10, "x = matmul(x)", 0.5), (["Mask.make"], 50, "m = ones()", 0.01))
    after = recorded(
        (["Big.forward"], 90, "x = matmul(x)", 0.5),
        (["Mask.make"], 130, "m = ones()", 0.01),
        (["Mask.make"], 131, "m = m.repeat(n)", 0.1),
    )
    (top,) = profiles.compare(before, after).functions
    assert (top.name, top.added) == ("Mask.make", pytest.approx(0.1))
    assert [(line.number, line.name) for line in top.lines] == [(131, "m = m.repeat(n)")]
    assert [(c.file, c.line, c.share) for c in causes(before, after)] == [("model.py", 131, pytest.approx(1))]


def test_code_that_was_only_renamed_or_split_off_does_not_come_first():
    before = recorded(
        (["Old.attend", "Layer.forward"], 1, "a()", 0.5),
        (["Mlp.forward"], 2, "b()", 0.4),
        (["collate"], 3, "c()", 0.01),
    )
    after = recorded(
        (["attend", "Layer.forward"], 1, "a()", 0.5),
        (["helper", "Mlp.forward"], 2, "b()", 0.4),
        (["collate"], 3, "c()", 0.11),
    )
    assert [top.name for top in profiles.compare(before, after).functions] == ["collate"]


def test_a_heavy_line_that_was_only_reworded_does_not_take_its_neighbours_blame():
    before = recorded((["f"], 1, "out = attend(q, k, v)", 0.5))
    after = recorded((["f"], 1, "out = attend(q, k, v, scale=s)", 0.5), (["f"], 2, "flush()", 0.1))
    assert [each.source for each in causes(before, after)] == ["flush()"]


def test_a_machine_that_was_busier_for_one_run_does_not_put_the_heaviest_line_first():
    after = recorded(*layers(1.6), (["log"], 1, "write()", 0.06))
    assert [top.name for top in profiles.compare(recorded(*layers()), after).functions] == ["log"]


def test_a_new_call_of_old_code_is_named_and_not_the_old_code():
    usual = layers(under=[("step", "loss = model(x)")])
    after = recorded(*usual, *layers(under=[("step", "reference = model(x)")]))
    assert [each.source for each in causes(recorded(*usual), after)] == ["reference = model(x)"]


def test_a_slowdown_of_everything_has_no_single_cause():
    assert cause.sentence(causes(recorded(*layers()), recorded(*layers(1.3)))).startswith("No single cause")


def test_a_secret_in_a_source_line_is_not_shown():
    sides = recorded((["f"], 1, "a()", 0.1)), recorded((["f"], 1, "upload(token='hunter2')", 0.5))
    shown = profiles.compare(*sides).model_dump_json() + causes(*sides)[0].model_dump_json()
    assert "upload(token=" in shown
    assert "hunter2" not in shown


def test_an_old_python_without_class_names_still_matches():
    before = recorded((["forward"], 1, "a()", 0.5), qualified=False)
    (top,) = profiles.compare(before, recorded((["Layer.forward"], 1, "a()", 0.6))).functions
    assert (top.baseline, top.new) == (pytest.approx(0.5), False)


@pytest.mark.parametrize("damage", [{"steps": None}, {"frames": []}, {"steps": "text"}])
def test_a_missing_or_damaged_record_gives_no_profile(damage):
    whole = recorded((["f"], 1, "a()", 0.5))
    assert profiles.compare(whole, Measurement()) is None
    assert profiles.compare(whole, Measurement(profile=whole.profile | damage)) is None


def test_plain_python_is_sampled_although_it_keeps_the_interpreter_lock(profiled):
    def spin():
        assert sys.getswitchinterval() < interval
        end = time.perf_counter() + 0.15
        while time.perf_counter() < end:
            pass

    interval = sys.getswitchinterval()
    diff = profiles.compare(profiled(lambda: time.sleep(0.003)), profiled(spin, steps=3))
    assert diff.functions[0].name.endswith("spin")
    assert sys.getswitchinterval() == interval


def test_time_in_the_standard_library_belongs_to_the_line_that_called_it(profiled):
    def collate():
        threading.Event().wait(0.15)

    top = profiles.compare(profiled(lambda: time.sleep(0.003)), profiled(collate, steps=3)).functions[0]
    assert (top.phase, top.lines[0].name) == ("data loading", "threading.Event().wait(0.15)")
    assert top.lines[0].inside == "threading.py:Condition.wait"


def test_our_own_frames_never_appear():
    script, ours = ("/job/train.py", "main", 3), (str(ENTRYPOINT / "fmsperf/probe/loop.py"), "wrapper", 9)
    found = sites.sites_of({(("<string>", "step", 1), ours, script): 2.0, (ours, script): 5.0})
    assert [(site.frames, seconds) for site, seconds in found.items()] == [((script,), 2.0)]


def test_the_record_is_bounded_and_light_lines_count_for_their_caller():
    caller = ("/job/train.py", "<module>", 1)
    tally = {((f"/job/module{n}.py", "<module>", 1), caller): 0.001 for n in range(3000)}
    listing = sites.Listing()
    rows = listing.rows(sites.sites_of(tally))
    assert ([row["amount"] for row in rows], [frame[0] for frame in listing.frames()]) == ([3], ["train.py"])


def test_waiting_for_the_gpu_is_blamed_on_the_line_that_launched_the_kernel(profiled, monkeypatch):
    def on_pretend_gpu(kernel_seconds):
        gpu = SimpleNamespace(idle=True)
        cuda = SimpleNamespace(
            current_stream=lambda device: SimpleNamespace(query=lambda: gpu.idle),
            memory_stats_as_nested_dict=dict,
            Event=None,
        )
        span = {"ph": "X", "tid": 1, "ts": 0, "dur": 1, "args": {"correlation": 7}}
        events = [
            span | {"cat": "user_annotation", "name": "fms-perf line 0"},
            span | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 2},
            span | {"cat": "kernel", "name": "softmax", "ts": 4, "dur": kernel_seconds * 2e6},
        ]
        tracer = SimpleNamespace(stop=lambda: (events, [(("/job/model.py", "entropy", 12),)]))
        autograd = SimpleNamespace(set_multithreading_enabled=bool)
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, autograd=autograd))
        monkeypatch.setattr(profile.kernels, "Tracer", lambda gpu: tracer)

        def read_loss():
            gpu.idle = False
            time.sleep(kernel_seconds)
            gpu.idle = True

        return profiled(read_loss, "cuda", steps=5)

    diff = profiles.compare(on_pretend_gpu(0.005), on_pretend_gpu(0.2))
    assert (diff.functions[0].name, diff.functions[0].lines[0].number) == ("entropy", 12)
    assert (diff.operators[0].name, diff.operators[0].added) == ("softmax", pytest.approx(0.195))
