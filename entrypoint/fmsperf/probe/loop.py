"""Connects the probe to any PyTorch training loop, through torch's optimizer hooks.

Nothing is watched until the process makes an optimizer, so launchers and loader workers run as they are. No hook is
put on a model, where it would be pickled, copied and compiled with it.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from time import perf_counter
from typing import Any, Callable
from weakref import WeakSet

from fmsperf.channel import read_settings
from fmsperf.guards import detach_on_error, optional
from fmsperf.phases import phases
from fmsperf.probe.loop_facts import Batches, Models, Schedules, describe, device_of, rank_and_world
from fmsperf.probe.steps import Probe
from fmsperf.training.watcher import Watcher
from fmsperf.whole_run import skipping

LONGEST_PRELUDE = 25
"""If another optimizer takes the lead within so many steps, they were part of start-up, and the trial begins again."""
MOST_LOSSES = 4096
"""In one step. Backward passes may go on for ever without an update."""


def seed(torch: Any) -> None:
    """Gives both sides one start, where the program sets no seed itself. Two pairs share each seed, which shows what
    still varies by chance."""
    torch.manual_seed(read_settings().seed // 2 * 2**16 + int(os.environ.get("RANK") or 0))


def attach(torch: Any) -> None:
    """Starts to watch when this process makes its first optimizer, unless a Trainer has the probe by then."""
    if read_settings().workload["trainer"] != "command" or not hasattr(torch, "_disable_dynamo"):  # torch 2.1
        return

    @functools.cache
    def end_imports() -> None:
        if "transformers.trainer" not in sys.modules:
            phases.end("imports")

    weights = torch.nn.modules.module.register_module_parameter_registration_hook(lambda *_: end_imports())
    models, initialise = Models(torch), torch.optim.Optimizer.__init__

    @functools.wraps(initialise)
    def watched(*args: Any, **kwargs: Any) -> None:
        initialise(*args, **kwargs)
        weights.remove()
        if not (Loop.current or Probe.current or torch.utils.data.get_worker_info()):
            Loop(torch, models).install()

    torch.optim.Optimizer.__init__ = watched


def attach_deepspeed(_: Any) -> None:
    """DeepSpeed may be imported before or after the optimizer is made."""
    if Loop.current:
        Loop.current.watch_deepspeed()


class Loop:
    """A step ends with each update by one optimizer, the leader. The work of any others falls inside its steps.

    Only updates decide where a step ends, never the clock, so all ranks stop at the same one.
    """

    current: Loop | None = None

    def __init__(self, torch: Any, models: Models) -> None:
        Loop.current = self
        self.torch, self.probe = torch, Probe()
        Probe.current = None  # A Trainer that starts later takes over.
        self._batches, self._schedules = Batches(torch), Schedules()
        self._models, self._watcher = models, Watcher(self.probe)
        self._watched: Any = None
        """The optimizer whose model the watcher follows."""
        self._thread = threading.get_ident()
        self._pid: int | None = None
        """Of the process that began to train. Those that it forks do not report."""
        self._steps = 0
        self._leader: Any = None
        self._others: WeakSet[Any] = WeakSet()
        """The optimizers that have made an update since the leader's last."""
        self._backward_began = self._backward_seconds = 0.0
        self._unscaled = 0
        """How many of this step's losses have had a scaler's factor taken out."""
        self._leave_calls()

    def _leave_calls(self) -> None:
        self._backward_depth = 0
        self._updating: Any = None
        """The outermost optimizer whose `step` is running. Some call another's."""
        self._scaling: Any = None
        """The same, while a loss scaler or DeepSpeed decides whether to call it."""
        self._updated_in_backward: Any = None

    @property
    def _is_watching(self) -> bool:
        if not self.probe.recording or Probe.current or self._pid not in (None, os.getpid()):
            return False
        # While a CUDA graph is captured nothing runs, and a reading would spoil the capture.
        capturing = self.torch.cuda.is_initialized() and self.torch.cuda.is_current_stream_capturing()
        return not capturing and not self.torch.utils.data.get_worker_info()

    @detach_on_error
    def install(self) -> None:
        torch, optimizers = self.torch, sys.modules["torch.optim.optimizer"]
        phases.end("model")
        optimizers.register_optimizer_step_pre_hook(self._hook(self._before_update))
        optimizers.register_optimizer_step_post_hook(self._hook(self._after_update))
        self._surround(torch.autograd, "backward", self._before_backward, self._after_backward)
        self._surround(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._before_draw, self._after_draw)
        scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
        self._surround(scaler, "step", self._before_scaler, self._after_scaling)
        self._schedules.watch(torch)
        if "deepspeed.runtime.engine" in sys.modules:
            self.watch_deepspeed()

    @detach_on_error
    def watch_deepspeed(self) -> None:
        """It calls torch's optimizer once for each group of weights, and not at all after an overflow."""
        engine = sys.modules["deepspeed.runtime.engine"].DeepSpeedEngine
        if self.probe.settings.whole_run:
            skipping.watch_deepspeed(self.torch, engine)
        self._surround(engine, "_take_model_step", self._before_deepspeed, self._after_scaling)

    def _hook(self, method: Callable[..., None]) -> Any:
        """The method as a function that raises nothing, and that torch.compile does not trace."""

        @functools.wraps(method.__func__)  # type: ignore[attr-defined]
        def if_watching(loop: Loop, *args: Any, **kwargs: Any) -> None:
            if loop._is_watching:
                method(*args, **kwargs)

        guarded = detach_on_error(if_watching)
        return self.torch._disable_dynamo(lambda *args, **kwargs: guarded(self, *args, **kwargs))

    def _surround(self, owner: Any, name: str, before: Callable[..., None], after: Callable[..., None]) -> None:
        """`before` gets the function's arguments, and `after` its result."""
        original = getattr(owner, name)
        before, after, leave = self._hook(before), self._hook(after), self._hook(self._leave_calls)

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            before(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except Exception as error:  # A script may go on, with a smaller batch.
                if not isinstance(error, StopIteration):
                    leave()
                raise
            after(result)
            return result

        setattr(owner, name, self.torch._disable_dynamo(watched, recursive=False))

    def _before_draw(self, loader: Any) -> None:
        self._batches.use(loader)
        if threading.get_ident() == self._thread:
            self.probe.end_section("update")

    def _after_draw(self, batch: Any) -> None:
        self._batches.add(batch, self._watcher.wants_rows)
        if threading.get_ident() == self._thread:
            self.probe.end_section("loading")

    def _before_backward(self, tensors: Any = None, *_: Any, **__: Any) -> None:
        self._backward_depth += 1  # Activation checkpointing starts one backward pass inside another.
        if self._backward_depth == 1:
            self._backward_began = self.probe.end_section("forward")
            self.probe.compute_seconds = self._backward_began - self.probe.started - self._backward_seconds
            self.probe.count_batch(self._batches.take())
            self._watcher.add_batch((self._batches.taken or {}).get("rows"))
            self._keep_loss(tensors)

    @optional
    def _keep_loss(self, loss: Any) -> None:
        # Reading a subclass, such as a DTensor, could start a collective on this rank alone.
        if type(loss) is self.torch.Tensor and loss.numel() == 1 and len(self.probe.losses) < MOST_LOSSES:
            self.probe.losses.append(loss.detach().reshape(()).clone())

    def _after_backward(self, _: None) -> None:
        self._backward_depth -= 1
        if not self._backward_depth:
            self._backward_seconds += self.probe.end_section("backward") - self._backward_began
            optimizer, self._updated_in_backward = self._updated_in_backward, None
            # A skipped pass calls no optimizer, but ends a step all the same.
            if optimizer is not None or (self._leader is self and self.probe.run):
                self._count_update(optimizer, in_backward=True)  # Each weight has its own, in an order that may vary.

    def _before_update(self, optimizer: Any, *_: Any) -> None:
        if self._watched is None:
            self._watch(optimizer)
        if self._updating is None:
            self._updating = optimizer

    def _watch(self, optimizer: Any) -> None:
        began, self._watched = perf_counter(), optimizer
        self._watcher.schedule = self._schedules.of(optimizer)
        self._watcher.begin(self._models.trained_by(optimizer), optimizer, rank_and_world(self.torch)[1])
        phases.leave_out(seconds := perf_counter() - began)
        self._backward_began += seconds * bool(self._backward_began)

    def _after_update(self, *_: Any) -> None:
        optimizer, self._updating = self._updating, None
        if self._backward_depth:
            self._updated_in_backward = self._updated_in_backward or optimizer
        elif optimizer is not None and self._scaling is None:
            self._count_update(optimizer)

    def _before_scaler(self, scaler: Any, optimizer: Any, *_: Any, **__: Any) -> None:
        self._begin_scaling(optimizer, getattr(scaler, "_scale", None))

    def _before_deepspeed(self, engine: Any, *_: Any, **__: Any) -> None:
        self._models.add(engine)  # It takes in its model without telling torch.
        self._begin_scaling(engine.optimizer, getattr(engine.optimizer, "loss_scale", None))

    def _begin_scaling(self, optimizer: Any, scale: Any) -> None:
        self._scaling = optimizer
        if self._watched is None:
            self._watch(optimizer)
        if scale is not None and self._unscaled < len(self.probe.losses):
            self.probe.losses[self._unscaled :] = [loss / scale for loss in self.probe.losses[self._unscaled :]]
            self._unscaled = len(self.probe.losses)

    def _after_scaling(self, _: Any) -> None:
        """An update that was skipped counts too: its batches were trained on all the same."""
        optimizer, self._scaling = self._scaling, None
        if optimizer is not None:
            self._count_update(optimizer)

    def _count_update(self, optimizer: Any, in_backward: bool = False) -> None:
        who = self if in_backward else optimizer
        if who is not self._leader:
            if self._leader is not None and who not in self._others:
                self._others.add(who)
                self.probe.end_section("update")
                return
            self._leader = who
            if self._steps <= LONGEST_PRELUDE and not self.probe.run:
                if self._steps:
                    self._watch(optimizer)
                self._begin(optimizer)
        self._others.clear()
        self._steps += 1
        self._backward_seconds, self._unscaled = 0.0, 0
        self.probe.end_step()
        if not self.probe.run:
            self._watcher.end_step()
        if self.probe.has_its_steps and not self.probe.run:
            self.probe.go_on(finds_passes=True)

    def _begin(self, optimizer: Any) -> None:
        """Training shows only at its first update. Step 1 is that and one backward pass; all before is set-up."""
        probe, now = self.probe, perf_counter()
        seconds = now - self._backward_began if self._backward_began > probe.started else 0.0
        losses = probe.losses[-1:]
        rank, world = rank_and_world(self.torch)
        self._pid = os.getpid()
        phases.end("setup")
        phases.seconds["setup"] -= seconds
        probe.prepare(rank, device_of(self.torch, optimizer))
        if rank == 0:
            describe(optimizer, self._models.trained_by(optimizer), world, self._batches.taken)
        probe.begin(world, self._schedules.planned_steps(world))
        probe.leave_out(-seconds)
        probe.end_section("backward")
        probe.count_batch(self._batches.taken)
        probe.losses += losses
        probe.began = probe.started
