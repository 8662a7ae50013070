"""Figures that a reader can set side by side, and references from older releases."""

import re

import pytest

from fms_perf import report, tables
from fms_perf.cli.progress import Display
from fms_perf.engine.loop import RunState
from fms_perf.judge.recorded import reference
from fms_perf.report import plots
from fms_perf.result.cause import Cause
from fms_perf.trial import Slot
from tests.made_trials import MIB, kinds, make, play, spec_of
from tests.unit.test_false_passes import said
from tests.unit.test_verdicts import compare


@pytest.mark.parametrize(
    ("metric", "values", "unit"),
    [
        ("full_run_time", [0, 2840], "min"),
        ("step_time", [0.3, 1.4], "s"),
        ("host_memory", [300 * MIB, 2000 * MIB], "GiB"),
    ],
)
def test_an_axis_has_one_unit_and_round_marks(metric, values, unit):
    assert all(re.fullmatch(rf"\d+(\.\d)? {unit}", label) for _, label in plots.axis_of(metric, values).ticks)


def test_the_wait_for_a_core_is_named_in_progress_and_report(capsys):
    alone = {"device": "cpu", "helper_share": 0, "sections": [[0, 0.1, 0.15, 0.032, 0]] * 25}
    waiting = {"step": 0.45, "rank": alone}
    Display(None)(RunState([], finished=make(**waiting)))
    assert "450 ms a step (282 ms without the wait for a core)" in capsys.readouterr().err
    text = said(compare(waiting, waiting, decision={"steps": 25})[0])
    assert "282 ms 282 ms" in text and "Left out the wait for a core of pairs 1, 2, 3" in text


@pytest.mark.parametrize(
    ("source", "markdown", "html"),
    [
        ("y = x[0] * w < 1", "`y = x[0] * w < 1`", "<code>y = x[0] * w &lt; 1</code>"),
        ("a = `b` <i>", "`` a = `b` <i> ``", "<code>a = `b` &lt;i&gt;</code>"),
    ],
)
def test_a_blamed_line_is_set_as_code(source, markdown, html):
    result = compare({"step": 0.2})[0]
    cause = Cause(metric="step_time", kind="line", share=0.5, summary=f"m.py:3 adds 1 s: {source}", source=source)
    explained = result.comparisons[0].model_copy(update={"causes": [cause, cause], "causes_sought": True})
    result = result.model_copy(update={"comparisons": [explained]})
    assert (report.render(result, "markdown").count(markdown), report.render(result, "html").count(html)) == (3, 3)
    assert f"adds 1 s: {source}" in said(result)


@pytest.mark.parametrize(
    ("pattern", "short"),
    [
        ("registry.example/team/fms-hf-tuning:v{}", "v2 has"),
        ("torch==2.5.1,transformers==4.4{},peft==0.13", "transformers==4.42 has"),
    ],
)
def test_long_names_are_shortened_to_what_differs(pattern, short):
    old, new = pattern.format(1), pattern.format(2)
    result, trials, _ = play(
        spec_of(old, new, decision={"profile": "never"}),
        lambda launch: {"step": 0.1 + 0.1 * (launch.slot.variant == new)},
    )
    assert said(result).startswith(f"Regression: {short}") and said(result).count(new) == 1
    experiment = make(slot=Slot(variant="an experiment", stage="settings 1.1"))
    page = report.render(result, "html", [*trials, experiment])
    assert page.count(new) == 1 and "an experiment" not in page
    assert result.document()["comparisons"][0]["candidate"] == new


def matrix(**fields):
    return play(spec_of("a", matrix={"gpus": [1, 2]}), lambda _: fields)[0]


@pytest.mark.parametrize("stored_as", ["run", "csv", "csv of an older release"])
@pytest.mark.parametrize(
    ("then", "now", "code", "found"),
    [
        (0, {}, 0, set()),
        (0, {"memory": 580 * MIB}, 4, {"different-method"}),
        (0, {"memory": 580 * MIB, "step": 0.2}, 1, {"different-method"}),
        (0, {"outcome": "gpu-oom"}, 1, set()),
        (1, {"memory": 580 * MIB}, 1, set()),
    ],
)
def test_another_method_is_no_regression_against_a_reference(tmp_path, stored_as, then, now, code, found):
    earlier = matrix(method=then)
    text = report.render(earlier, "csv")
    if stored_as.endswith("release") and not then:
        text = re.sub(r",[^,\n]*$", "", text, flags=re.MULTILINE)
        assert "revision" not in text
    (tmp_path / "old.csv").write_text(text)
    before = reference.table_of(earlier.cells, "old") if stored_as == "run" else tables.read(tmp_path / "old.csv")
    result = reference.against(before, matrix(method=1, **now))
    assert (result.exit_code, kinds(result), result.table.findings) == (code, found, [])
