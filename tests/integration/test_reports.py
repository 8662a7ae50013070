"""Every format, with hostile text and at size, and the HTML in a real browser."""

import csv
import io
import json
import os
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from fms_perf import report
from fms_perf.trial import GpuSeries, Note
from tests.made_trials import MIB, play, spec_of

HOSTILE = "=cmd|'x' \"q\" $(X) {{ 7*7 }} <script>document.title='owned'</script> [red]*a* `b`\n\x1b[31m\x00\u202e"
LONG = "quay.io/modh/fms-hf-tuning@sha256:" + "0123456789abcdef" * 4


def measured(names, behave, **spec):
    result, trials, _ = play(spec_of(*names, **spec), behave)
    return result.model_copy(update={"name": "demo", "finished": 1.8e9, "command": f"fms-perf {names[1]}"}), trials


@pytest.fixture(scope="module")
def hostile():
    def behave(launch):
        if launch.slot.variant == "a":
            return {"packages": {"x": "1"}, "arguments": {"y": 1}, "began": 1000.0}
        gpu = [GpuSeries(gpu=HOSTILE, quantity="power", source="sampler", times=[1006, 1007], values=[200, 300])]
        texts = {"packages": {"x": HOSTILE}, "arguments": {"y": HOSTILE}, "notes": [Note(kind="k", message=HOSTILE)]}
        return {"step": 0.2, "began": 1000.0, "gpu": gpu, **texts}

    return measured(["a", HOSTILE], behave, matrix={"env.X": [HOSTILE]})


@pytest.fixture(scope="module")
def large():
    def behave(launch):
        cell, slower = launch.slot.cell, launch.slot.variant != LONG
        return (
            {"outcome": "gpu-oom"}
            if slower and cell == 7
            else {"step": 0.1 + slower * cell % 50 / 400, "memory": 900 * MIB}
        )

    matrix = {"args.learning_rate": list(range(1, 51)), "gpus": [1, 2, 4, 8]}
    return measured([LONG, LONG[:-1]], behave, matrix=matrix, decision={"maxRuns": 4})


@pytest.mark.parametrize("output", ["table", "json", "markdown", "csv", "junit", "html"])
def test_no_control_character_gets_through(hostile, output):
    result, trials = hostile
    text = report.render(result, output, trials)
    assert "7*7" in text.replace("\\", "")
    assert not {"\x1b", "\x00", "\u202e"} & set(text)


def test_text_stays_text(hostile):
    result, _ = hostile
    assert json.loads(report.render(result, "json"))["comparisons"][0]["candidate"] == HOSTILE
    assert "[red]*a*" in report.render(result, "table")
    cells = [cell for row in csv.reader(io.StringIO(report.render(result, "csv"))) for cell in row]
    assert any("cmd" in cell for cell in cells) and not any(cell.startswith("=") for cell in cells)
    page = MarkdownIt("commonmark").enable("table").render(report.render(result, "markdown"))
    assert "<table>" in page and not any(tag in page for tag in ("<script", "<em>", "<code>b"))


def test_junit_agrees_with_the_exit_code(large):
    for result, _ in large, measured(["a", "b"], lambda _: {}), measured(["a", "b"], lambda _: {"outcome": "access"}):
        suite = ElementTree.fromstring(report.render(result, "junit"))[0]
        assert int(suite.get("tests")) == len(suite.findall("testcase"))
        assert bool(suite.findall("*/failure")) == (result.exit_code == 1)
        assert bool(suite.findall("*/error")) == (result.exit_code == 3)


def test_junit_names_each_case_once_and_says_in_its_body_why_it_failed():
    result, _ = measured(["a", "é"], lambda launch: {"step": 0.1 if launch.slot.variant == "a" else 0.2})
    text = report.render(result.model_copy(update={"comparisons": result.comparisons * 2}), "junit")
    root = ElementTree.fromstring(text.encode("ascii"))
    names = [(case.get("classname"), case.get("name")) for case in root.iter("testcase")]
    assert len(set(names)) == len(names) == int(root.get("tests")) and ("é against a", "step_time (2)") in names
    assert all("%" in failure.text for failure in root.iter("failure"))


def test_the_terminal_table():
    result, *_ = play(
        spec_of("old", "new"), lambda launch: {"step": 0.1 if launch.slot.variant == "old" else 0.168}, noise=0
    )
    paragraphs = report.render(result, "table").split("\n\n")
    assert paragraphs[0] == "Regression: new has step time +68.0% against old."
    assert "2 pairs. A full run would take 551 s instead of 330 s." in paragraphs
    assert next(text for text in paragraphs if text.startswith("METRIC")).splitlines() == [
        "METRIC           BASELINE  CANDIDATE  CHANGE           INTERVAL  VERDICT",
        "step time          100 ms     168 ms  +68.0%  +24.7% to +126.4%  regression",
        "full run time       330 s      551 s  +67.0%  +18.3% to +135.7%  regression",
        "host memory       500 MiB    500 MiB   +0.0%   -10.3% to +11.5%  inconclusive",
        "start-up time      5.00 s     5.00 s   +0.0%                  -  inconclusive",
        "loss                    2          2   +0.0%   -12.4% to +14.1%  inconclusive",
        "tokens a second     1,000      595.2  -40.5%                  -",
    ]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI needs chromium"
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


CONTRAST = """() => {
  const light = colour => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map(v => v / 255)
      .map(v => v <= .04045 ? v / 12.92 : ((v + .055) / 1.055) ** 2.4);
    return .2126 * r + .7152 * g + .0722 * b + .05;
  };
  const paper = light(getComputedStyle(document.body).backgroundColor);
  const inks = [...document.querySelectorAll("p, td, th, small, h1, svg")].map(e => light(getComputedStyle(e).color));
  return Math.min(...inks.map(ink => Math.max(ink / paper, paper / ink)));
}"""


@pytest.mark.parametrize(("width", "scheme"), [(360, "light"), (1280, "dark")])
@pytest.mark.parametrize("case", ["hostile", "large"])
def test_the_page_is_offline_inert_legible_and_fits(browser, request, tmp_path, case, width, scheme):
    result, trials = request.getfixturevalue(case)
    (tmp_path / "report.html").write_text(report.render(result, "html", trials, [result]), encoding="utf-8")
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True)
    requests = []
    page.on("request", lambda sent: requests.append(sent.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert (len(requests), page.title(), page.locator("script").count()) == (1, "demo: fms-perf", 0)
    assert page.locator(".verdict").first.inner_text().startswith("Regression: ")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CONTRAST) >= 4.5
    titles = set(page.locator("h2, figcaption b").all_inner_texts())
    assert {
        "Changes",
        "Step time after warm-up",
        "Loss",
        "Where the wall time went",
        "Cells",
        "History",
        "To reproduce",
    } <= titles
    assert ("GPU: power" in titles, "Scaling" in titles) == (case == "hostile", case == "large")
    assert "Bisection" not in titles
    page.close()
