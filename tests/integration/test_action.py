"""The Action's steps, with a Python that is not where it was built to be, as on a self-hosted runner."""

import os
import subprocess

import yaml

from tests.commands import ROOT

STEPS = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
# It stands for python, and for each program of the environment that it makes.
PYTHON = """#!/bin/sh
case ":$LD_LIBRARY_PATH:" in *":$RUNNER_TOOL_CACHE/x64/lib:"*) ;; *) echo "no libpython" >&2; exit 127 ;; esac
if [ "$2" = venv ]; then mkdir -p "$3/bin"; cp "$0" "$3/bin/pip"; cp "$0" "$3/bin/fms-perf"; fi
echo "$LD_LIBRARY_PATH" "$@"
"""


def test_each_step_that_runs_python_names_its_library(tmp_path):
    python = tmp_path / "x64/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(PYTHON)
    python.chmod(0o755)
    runner = {"RUNNER_TEMP": tmp_path, "RUNNER_TOOL_CACHE": tmp_path, "GITHUB_REPOSITORY": "team/images"}
    for step in (step for step in STEPS if step.get("id") in ("install", "gate")):
        env = runner | {name: python for name, value in step["env"].items() if "python-path" in value}
        env |= {"PATH": os.defpath, "LD_LIBRARY_PATH": "/own"}
        printed = subprocess.check_output(["bash", "-eo", "pipefail", "-c", step["run"]], env=env, text=True)
        assert "x64/lib:/own " in printed
    assert f"--results {tmp_path}/fms-perf-results/team/images " in printed


def test_a_refused_upload_does_not_fail_the_gate():
    assert [step.get("continue-on-error") for step in STEPS if "upload" in step.get("uses", "")] == [True]
