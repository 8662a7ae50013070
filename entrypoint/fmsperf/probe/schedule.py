"""How often a Trainer's full run will log, evaluate and save, and what its script does after training."""

from __future__ import annotations

import copy
import dis
import math
import sys
import sysconfig
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

from fmsperf.channel import ROOT

# For each recurring part: the flag of TrainerControl that asks for it, and the stem of its settings.
FLAGS = {"logging": "should_log", "evaluation": "should_evaluate", "checkpoints": "should_save"}
_STEMS = {"logging": "logging", "evaluation": "eval", "checkpoints": "save"}
SAVING = {"save_model", "save_pretrained"}
_TRIFLES = {"save_state", "save_metrics", "log_metrics", "metrics", "output_dir", "exit", "args", "model"}


def strategy(args: Any, part: str) -> str:
    """`no`, `steps`, `epoch` or `best`."""
    chosen = getattr(args, f"{_STEMS[part]}_strategy", None)
    if part == "evaluation" and chosen is None:  # Its name up to transformers 4.40.
        chosen = getattr(args, "evaluation_strategy", None)
    return str(getattr(chosen, "value", chosen) or "no")


def interval(args: Any, state: Any, part: str) -> int:
    """Steps from one to the next, or 0 if it does not go by steps."""
    name = f"{_STEMS[part]}_steps"
    steps = getattr(state, name, None) or getattr(args, name, None) or 0
    return math.ceil(steps * state.max_steps if steps < 1 else steps) if strategy(args, part) == "steps" else 0


def count(args: Any, state: Any, part: str, epochs: int) -> int:
    if strategy(args, part) == "best":
        return count(args, state, "evaluation", epochs)
    if strategy(args, part) == "epoch":
        return epochs
    if not (steps := interval(args, state, part)):
        return 0
    delay = getattr(args, "eval_delay", 0) or 0 if part == "evaluation" else 0
    before_the_last = (state.max_steps - 1) // steps - max(0, int(delay) - 1) // steps
    return int(max(0, before_the_last) + _after_the_last_step(args, state, part))


def _after_the_last_step(args: Any, state: Any, part: str) -> bool:
    """Releases differ in this, so the Trainer's own flow is asked."""
    flow = sys.modules["transformers.trainer_callback"]
    last, control = copy.copy(state), flow.TrainerControl()
    last.global_step = state.max_steps
    flow.DefaultFlowCallback().on_step_end(args, last, control)
    return bool(getattr(control, FLAGS[part]))


def used_after_this_call() -> set[str]:
    """The methods and attributes that the user's own code names after the call that is under way."""
    names: set[str] = set()
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if not _is_the_users(frame.f_code.co_filename):
            continue
        later = [each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti]
        for called in [frame.f_globals.get(each.argval) for each in later if each.opcode in dis.hasname]:
            if isinstance(called, FunctionType) and _is_the_users(called.__code__.co_filename):
                later += dis.get_instructions(called)
        names |= {each.argval for each in later if each.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    return names - _TRIFLES


def _is_the_users(file: str) -> bool:
    ours = Path(file).is_relative_to(ROOT)
    return not (ours or file.startswith(("<", sysconfig.get_path("stdlib"))) or "-packages/" in file)
