"""Whether an environment can train at all. Requirements often allow versions that do not work together."""

import os
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

_SCRIPT = """
import importlib, importlib.util, sys
for name in sys.argv[1:]:
    if importlib.util.find_spec(name):
        importlib.import_module(name)

import torch
from transformers import Trainer, TrainingArguments

class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).sum()}

arguments = TrainingArguments("output", max_steps=1, report_to=[], save_strategy="no")
Trainer(Model(1, 1), arguments, train_dataset=[{"x": [1.0]}]).train()
"""


def failure(python: Path, overlay: Path | None, packages: Iterable[str]) -> str:
    """The error from importing the packages that have a module of their name, and making one step. Empty if none."""
    modules = [name.replace("-", "_") for name in packages]
    env = os.environ | {"PYTHONPATH": str(overlay or ""), "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryDirectory() as folder:
        command = [str(python), "-c", _SCRIPT, *modules]
        done = subprocess.run(command, env=env, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return (done.stderr.rpartition("Traceback")[2] or f"exit code {done.returncode}") if done.returncode else ""
