"""Skips the arithmetic of a program, and nothing else.

A call of an outermost module returns its last real result. The backward pass of such a result does nothing, and an
optimizer that finds no gradients has nothing to do. Long evaluations are cut in the same way.
"""

from __future__ import annotations

import functools
import os
import statistics
import sys
import threading
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any, Callable, ClassVar

from fmsperf.whole_run.replay import Replay, Shapes, shapes_in, size_of

if TYPE_CHECKING:
    from fmsperf.whole_run.fast_forward import FastForward

Key = tuple[int, str, bool, bool]
"""A module, its method, whether gradients are on, and whether it is in training mode."""
_FIRST_CALLS = 4
"""So many calls of each evaluation are real. Later ones are if their number is a power of two, or their batch is the
largest so far, since evaluation data is often sorted."""


@functools.cache
def watch_backward(torch: Any) -> None:
    """Call before anything else wraps these, so that the probe still sees the calls that do nothing."""
    _unless_skipped(torch, torch.autograd, "backward", ends_a_pass=True)
    scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    for kind in scaler, *scaler.__subclasses__():  # A loss scaler insists on gradients.
        for name in vars(kind).keys() & {"unscale_", "step", "update"}:
            _unless_skipped(torch, kind, name)


def watch_deepspeed(torch: Any, engine: Any) -> None:
    _unless_skipped(torch, engine, "backward", ends_a_pass=True)
    _unless_skipped(torch, engine, "_take_model_step")


def _unless_skipped(torch: Any, owner: Any, name: str, ends_a_pass: bool = False) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def unless_skipped(*args: Any, **kwargs: Any) -> Any:
        skipper = Skipper.current
        if not (skipper and skipper.is_on_this_thread):
            return original(*args, **kwargs)
        is_skipped = skipper.run.is_skipping if ends_a_pass else skipper.run.lacks_gradients
        result = None if is_skipped else skipper.really(original, args, kwargs)
        if ends_a_pass and skipper.finds_passes:
            skipper.run.end_pass()
        return result

    disabled = getattr(torch, "_disable_dynamo", None)  # from torch 2.1
    setattr(owner, name, disabled(unless_skipped, recursive=False) if disabled else unless_skipped)


class Skipper:
    current: ClassVar[Skipper | None] = None

    def __init__(self, run: FastForward, torch: Any, finds_passes: bool) -> None:
        """`finds_passes` unless a framework says when each forward and backward pass begins and ends."""
        Skipper.current, self.run, self.finds_passes = self, run, finds_passes
        self._torch, self._thread, self._inside = torch, (os.getpid(), threading.get_ident()), False
        self._replays: dict[Key, Replay] = defaultdict(Replay)
        self._steps_with: Counter[Key] = Counter()
        """In how many of the first real steps each call was made."""
        self._calls: Counter[Key] = Counter()
        """Since the last step."""
        self._prices: dict[Key, list[float]] = defaultdict(list)
        """The seconds for each element of the real calls of this evaluation."""
        self._largest: Counter[Key] = Counter()
        self._module_call = torch.nn.Module.__call__
        self._watched_call = torch.nn.Module.__call__ = self._watched(self._module_call)
        if generation := getattr(sys.modules.get("transformers.generation.utils"), "GenerationMixin", None):
            generation.generate = self._watched(generation.generate)

    @property
    def is_on_this_thread(self) -> bool:
        return not self._inside and self.run.probe.recording and self._thread == (os.getpid(), threading.get_ident())

    def end_step(self) -> None:
        if self.run.is_learning:
            self._steps_with.update(self._calls.keys())
        self._calls.clear()
        self._prices.clear()

    def really(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Inner modules run unwatched, so that they cost what they would and torch.compile finds nothing new."""
        self._inside, self._torch.nn.Module.__call__ = True, self._module_call
        try:
            return function(*args, **kwargs)
        finally:
            self._inside, self._torch.nn.Module.__call__ = False, self._watched_call

    def _watched(self, method: Callable[..., Any]) -> Callable[..., Any]:
        is_compiling = getattr(getattr(self._torch, "compiler", None), "is_compiling", bool)

        @functools.wraps(method)
        def watched(module: Any, *args: Any, **kwargs: Any) -> Any:
            # A module without weights is a loss, a metric or a transform.
            if is_compiling() or not self.is_on_this_thread or next(module.parameters(), None) is None:
                return method(module, *args, **kwargs)
            return self._call(method, (module, *args), kwargs)

        return watched

    def _call(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        run, module, trains = self.run, args[0], self._torch.is_grad_enabled()
        key, shapes = (id(module), method.__name__, trains, module.training), shapes_in([args[1:], kwargs])
        self._calls[key] += 1
        replay = self._replays[key]
        # A reference model is called in every step too, and an evaluation is not.
        in_every_step = run.is_learning or self._steps_with[key] > 1
        if in_every_step and trains and self.finds_passes:
            run.begin_pass(size_of(shapes), module)
        if in_every_step and not run.is_real and replay.fits(shapes):
            run.skipped()
            return replay.result(shapes)
        if in_every_step:
            result = self.really(method, args, kwargs)
            replay.learn(shapes, result)
            return result
        result = self._evaluate(key, shapes, lambda: self.really(method, args, kwargs))
        if self.finds_passes:
            run.end_part("evaluation")
        return result

    def _evaluate(self, key: Key, shapes: Shapes, call: Callable[[], Any]) -> Any:
        run, replay, number, size = self.run, self._replays[key], self._calls[key], size_of(shapes) or 1
        # Ranks must make the same calls, and cannot ask each other here, since one may be evaluating alone.
        is_sample = (
            number <= _FIRST_CALLS or not number & (number - 1) or (run.world == 1 and size > self._largest[key])
        )
        if is_sample or run.must_be_real or not replay.fits(shapes):
            start = run.clock()
            result = call()
            self._prices[key].append((run.clock() - start) / size)
            self._largest[key] = max(self._largest[key], size)
            replay.learn(shapes, result)
            return result
        start = run.clock()
        result = replay.result(shapes)
        run.charge(statistics.median(self._prices[key]) * size - (run.clock() - start))
        return result
