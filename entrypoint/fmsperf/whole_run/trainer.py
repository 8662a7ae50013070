"""A Trainer's part in a fast-forward, through its public state and flags: it leaves out repeats, and crosses long
stretches by moving its step counter."""

from __future__ import annotations

import copy
import math
import sys
from typing import Any, Callable

from fmsperf.whole_run.fast_forward import FastForward
from fmsperf.whole_run.recurring import Recurring
from fmsperf.whole_run.replay import shapes_in, size_of

FLAGS = {"checkpoints": "should_save", "evaluation": "should_evaluate"}
"""For each part, the flag of TrainerControl that asks for it."""
_STEMS = {"checkpoints": "save", "evaluation": "eval"}
_STOPS = 100
"""A long stretch is crossed by about so many round step numbers, which is where a callback's schedule falls."""
_DEAR, _TRIED = 0.05, 3
"""If the first few skipped passes cost this share of a step, the work around the model is arithmetic too."""


class Passes:
    """Runs `training_step`. While that is cheap and works, only the model's calls in it are skipped, so that what a
    subclass does there still shows. Otherwise all of it is."""

    def __init__(self, run: FastForward, trainer: Any) -> None:
        self._run, self._loss = run, None
        # Ranks cannot recover from an error together, and DeepSpeed makes its update in there.
        self._whole = run.world > 1 or "torch" not in sys.modules or bool(getattr(trainer.args, "deepspeed", None))
        self._costs: list[float] = []

    def make(self, model: Any, inputs: Any, training_step: Callable[[Any], Any]) -> Any:
        run = self._run
        run.begin_pass(size_of(shapes_in(inputs)), model)
        if run.is_real:
            self._loss = loss = training_step(inputs)
        else:
            run.skipped()
            loss = self._loss if self._whole else self._around_the_model(inputs, training_step)
        run.end_pass()
        return loss

    def _around_the_model(self, inputs: Any, training_step: Callable[[Any], Any]) -> Any:
        start = self._run.clock()
        try:
            training_step(copy.copy(inputs))
        except Exception:  # If that was the program's own error, the real pass raises it again.
            self._whole = True
            self._run.make_real()
            return training_step(inputs)
        if len(self._costs) < _TRIED:
            self._costs.append(self._run.clock() - start)
            self._whole |= len(self._costs) == _TRIED and min(self._costs) > _DEAR * self._run.step_time
        return self._loss


class Crossing:
    def __init__(self, trainer: Any, steps_an_epoch: int) -> None:
        self._args, self._steps_an_epoch = trainer.args, steps_an_epoch
        self._periods = {part: self._period(trainer.state, stem) for part, stem in _STEMS.items()}
        self._periods["epoch_turns"] = steps_an_epoch
        rough = max(1, trainer.state.max_steps / _STOPS)
        self._stride = max(_STOPS, 10 ** math.floor(math.log10(rough)))
        self._stride *= next(factor for factor in (1, 2, 5, 10) if factor * self._stride >= rough)

    def _period(self, state: Any, stem: str) -> int:
        names = f"{stem}_strategy", f"{stem}uation_strategy"  # the latter up to transformers 4.40
        strategy = next(filter(None, (getattr(self._args, name, None) for name in names)), None)
        steps = getattr(state, f"{stem}_steps", None) or getattr(self._args, f"{stem}_steps", None) or 0
        return int(self._steps_an_epoch if strategy == "epoch" else steps if strategy == "steps" else 0)

    def begin_step(self, run: FastForward, state: Any) -> None:
        """Makes this the next step at which something may happen."""
        step = state.global_step
        if run.is_fetching or run.is_real:
            return
        stride = self._stride * (_STOPS // 10 if self._stops_are_dear(run) else 1)
        due = [period for part, period in self._periods.items() if period and not self._is_known(run, part)]
        stops = [(step // period + 1) * period for period in (stride, *due)]
        stops += [real - 3 for real in run.probe.settings.real_steps if real - 3 > step]
        jumped = max(0, min(*stops, run.next_window() - (run.step - step), state.max_steps) - 1 - step)
        for part, period in self._periods.items():
            run.recurring.left_out[part] += period and (step + jumped) // period - step // period
        state.global_step += jumped
        run.jump(jumped)

    def end_step(self, run: FastForward, state: Any, control: Any) -> None:
        """The loader has not been drawn from for the steps that were crossed, so it would end its epoch too late."""
        is_behind = run.has_jumped or bool(run.probe.settings.sample)
        if is_behind and self._steps_an_epoch and state.global_step % self._steps_an_epoch == 0:
            control.should_epoch_stop = True

    @staticmethod
    def _is_known(run: FastForward, part: str) -> bool:
        return not run.any_rank(not run.recurring.is_known(part, run.step_time))[0]

    @staticmethod
    def _stops_are_dear(run: FastForward) -> bool:
        """Once they have cost more than all the steps before them, only every tenth is made."""
        spent = sum(block.work + block.waiting for block in run.overhead.blocks)
        return run.any_rank(sum(max(0.0, stray) for stray in run.overhead.strays) > spent)[0]


def leave_out_repeats(run: FastForward | None, recurring: Recurring, state: Any, control: Any) -> None:
    """Takes back the Trainer's flags for what is not to happen now: during the timed steps, that is everything."""
    due = [part for part, flag in FLAGS.items() if getattr(control, flag, False)]
    if not due or state.global_step >= state.max_steps or (run and run.must_be_real):
        return
    unknown = (
        run.any_rank(*(not recurring.is_known(part, run.step_time) for part in due))
        if run and not run.is_learning
        else []
    )
    wanted = [part for part, needed in zip(due, unknown) if needed]
    # A checkpoint may be chosen as the best by the evaluation before it.
    for part in () if "checkpoints" in wanted else set(due) - set(wanted):
        setattr(control, FLAGS[part], False)
        recurring.left_out[part] += 1
