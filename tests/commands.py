"""Runs the command line as a user would."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
STANDIN = shlex.join(["python", str(ROOT / "tests/standin_trainer/train.py")])


def start(folder, *arguments, env=None, **options):
    command = [sys.executable, "-m", "fms_perf", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), **pipes, **options)


def fms_perf(folder, *arguments, **options):
    process = start(folder, *arguments, **options)
    stdout, stderr = process.communicate()
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def standins(*flags, **candidate):
    """Arguments that compare the stand-in trainer with itself under other settings."""
    settings = [f"--set=variants.1.args.{name}={value}" for name, value in candidate.items()]
    return ["compare-images", sys.executable, sys.executable, "--command", STANDIN, *settings, *flags]
