"""Takes a trial's fingerprints. An adapter calls it between steps, and its time is left out of them."""

from __future__ import annotations

import copy
import pickle
import random
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from multiprocessing.util import Finalize
from time import perf_counter
from typing import TYPE_CHECKING, Any

from fmsperf import protocol
from fmsperf.channel import emit
from fmsperf.guards import optional
from fmsperf.training.rows import MOST_ROWS, Rows, tensors_of
from fmsperf.training.weights import Samples
from fmsperf.workload.arguments import public

if TYPE_CHECKING:
    from fmsperf.probe.steps import Probe

READINGS = 4, 15, 25
"""The steps after which weights are read. Direction is judged up to the first, before rounding sets runs apart."""
_OPTIONS = ("betas", "eps", "weight_decay", "momentum", "maximize")
_POINTS = 50


class Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._samples: Samples | None = None
        self._batches: list[dict[str, Any]] = []
        self._rows = Rows(1)
        self._is_done = "torch" not in sys.modules
        self.schedule: Any = None

    @optional
    def begin(self, model: Any, optimizer: Any, world: int) -> None:
        """Call before the first update."""
        self._samples, self._rows, self._optimizer = Samples(model), Rows(world), optimizer
        self._steps, self._rate, self._is_done = 0, 0.0, False
        self._random_states: list[int] = []
        Finalize(None, self.report, exitpriority=101)  # For a loop that ends by itself, ahead of the probe's.

    @property
    def wants_rows(self) -> bool:
        return self._rows.wants_more and not self._is_done

    @optional
    def add_batch(self, batch: Any) -> None:
        if self.wants_rows and len(self._batches) < 1024:
            self._batches.append(tensors_of(batch))

    @contextmanager
    def seeing_inputs(self, model: Any, batch: Any) -> Iterator[None]:
        """Trainers may cut and join a batch's rows on their way to the model, so its own inputs count. Rows that a
        model generates differ by chance, and a compiled model would be compiled again for the hook."""
        self.add_batch(batch)
        has_rows = isinstance(batch, Mapping) and any(str(key).endswith("input_ids") for key in batch)
        is_compiled = hasattr(model, "_orig_mod") or getattr(model, "_compiled_call_impl", None)
        hook = self._hook(model) if self.wants_rows and has_rows and not is_compiled else None
        try:
            yield
        finally:
            if hook:
                hook.remove()

    @optional
    def _hook(self, model: Any) -> Any:
        torch, batch = sys.modules["torch"], self._batches[-1]

        def see(_: Any, args: Any, kwargs: Any) -> None:
            if torch.is_grad_enabled():
                batch.update(tensors_of({"input_ids": args[0], **kwargs} if args else kwargs))

        return model.register_forward_pre_hook(see, with_kwargs=True) if hasattr(torch, "compile") else None

    def end_step(self) -> None:
        """Call once the probe has ended a timed step."""
        if not self._is_done:
            began = perf_counter()
            self._end_step()
            self._probe.leave_out(perf_counter() - began)
        if self._probe.has_its_steps:
            self.report()

    @optional
    def _end_step(self) -> None:
        batches, self._batches = self._batches, []
        if not self._samples:
            return
        if self._rows.wants_more:
            self._rows.add_step(batches)
        self._steps += 1
        if isinstance(rate := self._group().get("lr"), (int, float)):  # Reading a tensor would wait for the device.
            self._rate += rate
        if self._steps in (1, READINGS[0]):
            self._random_states.append(_random_state(self._probe.device))
        if self._steps in READINGS:
            self._samples.read()
        self._is_done = self._steps == READINGS[-1]

    def _group(self) -> dict[str, Any]:
        """The optimizer's group with most weights."""
        groups: list[dict[str, Any]] = getattr(self._optimizer, "param_groups", None) or [{"params": ()}]
        return max(groups, key=lambda group: sum(getattr(p, "ds_numel", p.numel()) for p in group["params"]))

    def report(self) -> None:
        began = perf_counter()
        self._report()
        self._samples, self._rows, self._optimizer, self._is_done = None, Rows(1), None, True
        self._probe.leave_out(perf_counter() - began)

    @optional
    def _report(self) -> None:
        is_overtaken = self._probe.current not in (None, self._probe)  # by a Trainer
        if not self._samples or self._steps < READINGS[0] or is_overtaken:
            return
        if self._steps not in READINGS:
            self._samples.read()
        asked = public(self._probe.settings.workload["args"])
        group, (first, last) = self._group(), self._random_states
        training = protocol.Training(
            rank=self._probe.rank,
            steps=self._steps,
            weights=self._samples.summary(),
            rows=(rows := self._rows.summary())[:MOST_ROWS],
            rows_a_step=len(rows) / self._rows.steps,
            random_draws=0 if first == last else last,
            rate=self._rate / self._steps,
            schedule=self._rates() or [],
            options=public({name: group[name] for name in _OPTIONS if name in group}),
            asked={name: zlib.crc32(repr(value).encode()) for name, value in asked.items()},
        )
        emit(training)

    @optional
    def _rates(self) -> list[float] | None:
        """The learning rate over the whole run, if its schedule is a function of the step."""
        schedule, planned = getattr(self.schedule, "scheduler", self.schedule), self._probe.planned
        if not planned or not (hasattr(schedule, "lr_lambdas") or hasattr(schedule, "_get_closed_form_lr")):
            return None
        pace = round(schedule.last_epoch / self._probe.step)  # accelerate moves it on once for each process
        ahead, rates = copy.copy(schedule), []
        ahead._get_lr_called_within_step = True
        for point in range(_POINTS):
            ahead.last_epoch = pace * int(planned * (point + 0.5) / _POINTS)
            rates.append(float(max(getattr(ahead, "_get_closed_form_lr", ahead.get_lr)())))
        return rates


def _random_state(device: Any) -> int:
    """A GPU's generator is on the host, too."""
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy.random")
    on_device = getattr(getattr(torch, device.type, None), "get_rng_state", None)
    states = [torch.get_rng_state(), *([on_device(device)] if on_device else [])]
    return zlib.crc32(
        pickle.dumps([[state.tolist() for state in states], random.getstate(), numpy and numpy.get_state()])
    )
