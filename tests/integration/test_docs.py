"""The manual's commands: all of them must parse, and those marked with an exit code are run."""

import re
import shlex

import pytest

from fms_perf.cli import app
from tests.commands import ROOT, fms_perf

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = dict(re.findall(r"^## (\d)\.(.*?)(?=^## |\Z)", (ROOT / "docs/recipes.md").read_text(), re.M | re.S))
SHOWN = {
    "1": ["step time", "host memory", "4.37.2", "modeling_llama.py", "### To reproduce"],
    "2": ["Scaling", "2 ran"],
    "3": ["does not divide", "left out"],
    "4": ["Diff %", "effective batch"],
    "5": ["1 ran", "48-51", "ok"],
}


def commands(text):
    """Arguments, and the exit code if one is given."""
    for block in re.findall(r"^```(?:sh|console)\n(.*?)^```", text, re.M | re.S):
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.search(r"(?:^(?:\$ )?|\| |-- |bin/)fms-perf (.*?)(?: [|>] .*)?$", line):
                code = re.search(r"# exits (\d)", line)
                yield shlex.split(found[1], comments=True), code and int(code[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_links_lead_somewhere_and_python_runs(page):
    text = page.read_text()
    for arguments, _ in commands(text):
        app.build().parse_args(app.normalised(arguments), exit_on_error=False)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for code in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        exec(code)


@pytest.mark.parametrize("number", SHOWN)
def test_recipe(number, tmp_path):
    printed = ""
    for arguments, code in commands(RECIPES[number]):
        if code is not None:
            done = fms_perf(ROOT, *arguments, env={"FMS_PERF_RESULTS": str(tmp_path)})
            assert done.returncode == code, done.stdout + done.stderr
            printed += done.stdout + done.stderr
    assert not [text for text in SHOWN[number] if text not in printed], printed
