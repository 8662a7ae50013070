"""Decides which steps after the timed ones are real, keeps the accounts, and reports the parts of the whole run.

Ranks must skip the same steps. So each decision follows from the step's number, or is taken by all of them together.
"""

from __future__ import annotations

import itertools
import statistics
import sys
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from fmsperf import protocol
from fmsperf.channel import emit
from fmsperf.guards import detach_on_error
from fmsperf.profiler import hooks as profiler
from fmsperf.protocol import PARTS
from fmsperf.whole_run import loaders, preparation
from fmsperf.whole_run.arithmetic import Arithmetic, Step, Window
from fmsperf.whole_run.overhead import BLOCK, Overhead
from fmsperf.whole_run.skipping import Skipper

if TYPE_CHECKING:
    from fmsperf.probe.steps import Probe

WINDOW = 4
"""Real steps in a row. Their median stands a cold first one."""
_WINDOWS = 4
"""Spread over a run of known length, the last at its end. In any other run, one comes each time it has doubled."""
FETCHED_STEPS, SHORT_RUN = 1000, 2500
"""Data is fetched for so many steps, or for all of a run that is short. The rest is crossed without it."""
_DEAR, _FEWEST_FETCHED = 0.1, 400
"""Fetching ends sooner where a skipped step costs this share of a real one."""
_LEAST_SECONDS, _SHARE_OF_THE_RUN, _STEPS_IF_ENDLESS = 30, 0.1, 200
"""What it may take in all. A run of unknown length may have no end, so there it is the time of so many real steps."""


class FastForward:
    def __init__(self, probe: Probe, finds_passes: bool) -> None:
        self.probe, self.world, self.recurring = probe, probe.world, probe.recurring
        self.step, self.planned = probe.step, probe.planned
        self.is_real = self.is_learning = self.is_fetching = True
        self.is_skipping = False
        """The running step has had its arithmetic skipped so far."""
        self.has_left_out = False
        """A loader has given a batch without fetching it."""
        self.overhead = Overhead()
        timed = probe.timed[len(probe.timed) // 5 :]  # without warm-up
        rare = protocol.rare_steps([step.sizes for step, _ in timed])
        timed = [entry for place, entry in enumerate(timed) if place not in rare]
        self.step_time = statistics.fmean(step.seconds + waiting for step, waiting in timed)
        self._arithmetic = Arithmetic([step for step, _ in timed])
        self.by_shape = len(probe.settings.repeat) > protocol.CHECKED_STEPS
        """New shapes are dear, and the timed steps were repeated to price them."""
        self._first, self._jumped, self._fetched = self.step, 0, 0
        self._charged = self._forgiven = self._in_passes = 0.0
        self._sizes: list[int] = []
        self._pass_began: float | None = None
        self._has_begun = self._in_pass = self._has_skipped = self._last_was_skipped = self._part_was_new = False
        self._turns = itertools.count(probe.step + len(probe.settings.repeat) + 1)
        self._began = probe.settled_clock()
        self._skipper = Skipper(self, sys.modules["torch"], finds_passes) if "torch" in sys.modules else None
        probe.waiting.forgive_backlog(self._forgive)
        loaders.watch(self)
        if finds_passes:
            loaders.watch_saving(self)
        self.recurring.look_at_memory("")
        emit(protocol.FastForward(probe.rank))
        profiler.fast_forward()
        self._window: Window | None = None
        self._open_window()
        self._marked = self.clock()

    def clock(self) -> float:
        """It runs as the real run's would, through skipped evaluations too."""
        return self.probe.settled_clock() + self._charged

    def charge(self, seconds: float) -> None:
        """For a call of an evaluation that was skipped."""
        self._charged, self._has_skipped = self._charged + seconds, True

    def _forgive(self, seconds: float) -> None:
        """As much of a wait as the skipped steps would have given the other thread time for."""
        hidden = len(self.overhead.blocks) * BLOCK * self.step_time - self._forgiven
        self._forgiven += min(seconds, hidden)
        self._charged -= min(seconds, hidden)

    def skipped(self) -> None:
        self.is_skipping = self._has_skipped = True

    @property
    def must_be_real(self) -> bool:
        """An earlier trial failed here, and only real steps can tell whether the skipping was the cause."""
        return any(abs(self.step + 1 - step) <= 2 for step in self.probe.settings.real_steps)

    def any_rank(self, *flags: bool) -> list[bool]:
        torch = sys.modules.get("torch")
        if self.world == 1 or not (torch and torch.distributed.is_initialized()):
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32, device=self.probe.device)
        try:
            torch.distributed.all_reduce(votes)
        except RuntimeError as error:  # No fault of the probe's: the program's next collective would fail too.
            self.probe.report(error)
            sys.exit(f"RuntimeError: A rank has left by step {self.step + 1}, while this one went on. {error}")
        return list(map(bool, votes.tolist()))

    @detach_on_error
    def begin_pass(self, size: int, model: Any) -> None:
        """A forward and backward pass over a batch of this size begins, unless one is under way."""
        if self._in_pass:
            return
        self.begin_step()
        self._in_pass, self._model = True, model
        self._sizes.append(size)
        if self.is_fetching:
            self._arithmetic.count(size)
        if not self.is_real and self.any_rank(self._arithmetic.wants(size))[0]:
            self.make_real()
        self._pass_began = self.clock() if self.is_real else None

    def make_real(self) -> None:
        """From this pass to the end of its step."""
        if self.is_skipping:
            self._give_gradients()  # as the skipped passes would have
        self.is_real, self.is_skipping, self._has_skipped = True, False, False

    @detach_on_error
    def end_pass(self) -> None:
        if self._pass_began is not None:
            seconds = self.clock() - self._pass_began
            self._arithmetic.trained(self._sizes[-1], seconds)
            self._in_passes += seconds
        elif self.probe.settings.real_steps and self._in_pass:  # The program may have failed for want of them.
            self._give_gradients()
        self._in_pass, self._pass_began = False, None

    def _give_gradients(self) -> None:
        for weight in self._model.parameters() if self.world == 1 else ():
            if weight.requires_grad and weight.grad is None:
                weight.grad = weight.new_zeros(weight.shape)

    @detach_on_error
    def end_part(self, part: str, is_over: bool = False) -> None:
        """Books the time since the last step or part. `is_over` if no more of this one follows."""
        self._part_was_new |= not self.recurring.times(part)
        self.recurring.add(part, self.step, self._take())
        self.probe.waiting.take()
        self.recurring.look_at_memory(part, self.step if is_over else None)
        if is_over:
            self._has_skipped = self._last_was_skipped
        profiler.book(part)
        self._marked = self.clock()

    def _take(self) -> float:
        seconds = self.clock() - self._marked
        self._marked += seconds
        return seconds

    @property
    def lacks_gradients(self) -> bool:
        """Also just after a skipped step, where a loss scaler is updated."""
        return self.is_skipping or (self._last_was_skipped and not self._sizes)

    @property
    def has_jumped(self) -> bool:
        return bool(self._jumped)

    @property
    def in_a_window(self) -> bool:
        return bool(self._window)

    def train_again(self, steps: int) -> None:
        """The program begins another training run, perhaps of another model."""
        self.planned, self.is_learning = self.step + steps, True
        self._open_window(follows_a_part=True)

    def jump(self, steps: int) -> None:
        self.step, self._jumped = self.step + steps, self._jumped + steps

    @detach_on_error
    def end_step(self) -> None:
        self.step += 1
        self._fetched += self.is_fetching
        waiting = self.probe.waiting.take()
        work = self._take() - waiting
        if self.is_real:
            self._end_real_step(work)
        elif self._jumped:
            self.overhead.strays.append(work - self.overhead.pace())
        elif self.overhead.add(work, waiting):
            self._end_block()
        profiler.book("other_work" if not self.is_real else "later_steps" if self._window else "batch_sizes")
        if self._skipper:
            self._skipper.end_step()
        self._has_skipped = self._last_was_skipped = not self.is_real
        self._sizes, self._in_passes = [], 0.0
        self._has_begun = self._in_pass = self.is_skipping = False
        if self._window and len(self._window.steps) >= WINDOW and not self.is_near_the_end:
            self._close_window()
        elif not self._window and self.next_window() <= self.step:
            self._open_window()
        self.is_real = bool(self._window) or self.must_be_real
        self._marked = self.clock()

    @detach_on_error
    def begin_step(self) -> None:
        """Once the parts that follow the last step are over. The first of each kind may have changed the steps."""
        if self._has_begun:
            return
        [is_new], self._part_was_new, self._has_begun = self.any_rank(self._part_was_new), False, True
        if is_new and not self._window:
            self._open_window(follows_a_part=True)

    def next_window(self) -> int:
        """The step after which it is due."""
        last = self._arithmetic.windows[-1].step
        if not self.planned or last >= self.planned - WINDOW:
            return max(2 * last, 5 * BLOCK)
        due = (self.planned * number // _WINDOWS for number in range(1, _WINDOWS))
        return next((step for step in due if step > last + BLOCK), self.planned - WINDOW)

    @property
    def is_near_the_end(self) -> bool:
        return 0 < (self.planned or 0) - self.step <= WINDOW

    def _end_real_step(self, work: float) -> None:
        if self._window:
            self._window.steps.append(Step(self._sizes, work - self.overhead.added_to_a_step()))
        self.overhead.strays.append(work - self._in_passes - self.step_time)
        self.recurring.look_at_memory("later_steps" if self._window else "worst_batch")

    def _end_block(self) -> None:
        self.overhead.end_block(not self.has_left_out, self.probe.meter.in_use())
        self.recurring.look_at_memory("other_work")
        most = SHORT_RUN if (self.planned or 0) <= SHORT_RUN else FETCHED_STEPS
        is_dear = self.step >= _FEWEST_FETCHED and self.overhead.pace() > _DEAR * self.step_time
        run = self.step_time * (_SHARE_OF_THE_RUN * self.planned if self.planned else _STEPS_IF_ENDLESS)
        allowed = max(_LEAST_SECONDS, run, self.probe.settings.seconds_allowed)
        crosses, stops = self.any_rank(self.step >= most or is_dear, self.probe.settled_clock() - self._began > allowed)
        self.is_fetching &= not crosses
        if stops:
            self.report(ended=False)
            self.probe.finish(stopped=True)

    def _open_window(self, follows_a_part: bool = False) -> None:
        self._window = Window(self.step, [], follows_a_part)
        self.is_real = True
        self._arithmetic.windows.append(self._window)
        self.probe.take_turns(next(self._turns))

    def _close_window(self) -> None:
        if len(self._arithmetic.windows) == 1:
            self._arithmetic.calibrate()
        self._window, self.is_learning = None, False
        self.probe.meter.look_at_children()
        self.probe.take_turns(next(self._turns))

    @detach_on_error
    def fail(self) -> None:
        """The program has raised an error."""
        emit(protocol.Covered(self.probe.rank, self.step, "skipped" if self._has_skipped else "failed"))

    @detach_on_error
    def report(self, ended: bool) -> None:
        recurring, rank, steps = self.recurring, self.probe.rank, self.step
        # Skipped steps learn nothing, which early stopping takes for the end.
        stopped_early = recurring.happened("evaluation", steps) and steps < (self.planned or 0)
        if ended:
            if self._skipper and self._skipper.finds_passes:
                recurring.move(steps, "checkpoints", to="final_save")
            self.end_part("final_save")
        if self.planned and (stopped_early or not ended):
            steps = max(steps, self.planned)
            for part in "evaluation", "checkpoints", "epoch_turns":
                so_far = recurring.times(part) + recurring.left_out[part]
                recurring.left_out[part] += round(so_far * (steps / self.step - 1))
        self.overhead.flush()
        sizes = self._arithmetic.unusual_batches() * (steps - self._first) / max(1, self._fetched)
        seconds = defaultdict(float, self.overhead.seconds(steps - self._first, self.step_time))
        seconds["later_steps"] += self._arithmetic.later_steps(steps, against_first=self.probe.meter.queued)
        seconds["batch_sizes"] = 0 if self.by_shape else sizes
        seconds["data_preparation"] = preparation.seconds_for_the_whole_dataset()
        for part in PARTS:
            kept = self.overhead.kept(self._jumped + steps - self.step) if part == "other_work" else None
            shape = self._arithmetic.largest if part == "worst_batch" else None
            recurring.report(rank, part, seconds[part], kept, shape=shape)
        recurring.report_outside_allocator(rank)
        reserved = self.probe.meter.peaks().get("peak_gpu_reserved")
        emit(protocol.Covered(rank, steps, "ended" if ended else "cut", ended and stopped_early, reserved))
