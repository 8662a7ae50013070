"""What can be learnt about a PyTorch loop without touching its model: its ranks, its batches and its length."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections import deque
from collections.abc import Iterator
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from fmsperf import protocol
from fmsperf.channel import emit
from fmsperf.guards import optional
from fmsperf.probe import ran
from fmsperf.training.rows import tensors_of

MOST_DRAWN_AHEAD = 64
FRAMEWORKS = ("lightning", "pytorch_lightning", "accelerate", "deepspeed")


def rank_and_world(torch: Any) -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)


def _weights(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def device_of(torch: Any, optimizer: Any) -> Any:
    """Where the model trains. An offloaded optimizer's weights are on the CPU all the same."""
    device = next((weight.device for weight in _weights(optimizer)), torch.device("cpu"))
    if device.type == "cpu" and torch.cuda.is_initialized() and torch.cuda.memory_allocated():
        return torch.device("cuda", torch.cuda.current_device())
    return device


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@optional
def describe(optimizer: Any, model: Any, world: int, batch: Any) -> None:
    """Says which loop is timed, since a script may have several."""
    callers, weights = list(_callers()), _weights(optimizer)
    framework = next((name for name in FRAMEWORKS if name in map(_package, callers)), "torch").removeprefix("pytorch_")
    trained = sum(weight.numel() for weight in weights)
    emit(
        protocol.Arguments(
            arguments={"loop": framework, "optim": type(optimizer).__name__, "trained_parameters": trained}
        )
    )
    ran.describe_model(model, world, None)
    if batch:
        ran.say(batch=f"{len(batch['input_ids'])} a device in each backward pass")


class Models:
    """The modules that have others in them, among which is the model that an optimizer trains."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._parents: WeakValueDictionary[int, Any] = WeakValueDictionary()
        torch.nn.modules.module.register_module_module_registration_hook(self.add)

    def add(self, parent: Any, *_: Any) -> None:
        self._parents[id(parent)] = parent

    @optional
    def trained_by(self, optimizer: Any) -> Any:
        """The outermost with most of its weights. An engine's optimizer has only copies, so then it is the largest."""
        weights = _weights(optimizer)
        own = set(map(id, weights))

        def fit(module: Any) -> tuple[int, ...]:
            held = list(module.parameters())
            return sum(id(p) in own for p in held), sum(p.requires_grad for p in held), len(list(module.modules()))

        models = [module for module in list(self._parents.values()) if "_parameters" in vars(module)]
        return max(models, key=fit) if models else self._torch.nn.ParameterList(weights)


class Batches:
    """Gives each backward pass its batch. Frameworks draw batches ahead, and evaluation draws from other loaders."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._queues: WeakKeyDictionary[Any, deque[Any]] = WeakKeyDictionary()
        self._queue: deque[Any] = deque()
        self._drawing: Any = None
        self.taken: Any = None

    @optional
    def use(self, loader: Any) -> None:
        self._drawing = self._queues.setdefault(loader, deque(maxlen=MOST_DRAWN_AHEAD))

    @optional
    def add(self, batch: Any, with_rows: bool) -> None:
        mask: Any = None
        if hasattr(batch, "get"):
            ids, mask = batch.get("input_ids", batch.get("tokens")), batch.get("attention_mask")
        else:
            ids = batch[0] if isinstance(batch, (tuple, list)) and batch else batch
        torch = self._torch
        if type(ids) is torch.Tensor and ids.dim() == 2 and ids.dtype in (torch.int32, torch.int64):
            # The batch itself is not kept: a tensor from a loader's worker holds a file open.
            mask = mask.clone() if type(mask) is torch.Tensor and mask.shape == ids.shape else None
            self._queue = self._drawing
            given = tensors_of({**tensors_of(batch), "input_ids": ids}) if with_rows else {}
            rows = {key: tensor.clone() for key, tensor in given.items()}
            self._queue.append(
                {"input_ids": torch.empty_like(ids, device="meta"), "attention_mask": mask, "rows": rows}
            )

    def take(self) -> Any:
        self.taken = self._queue.popleft() if self._queue else None
        return self.taken


class Schedules:
    """The steps of the full run, as Lightning or a learning-rate schedule knows them."""

    def __init__(self) -> None:
        self._made: WeakSet[Any] = WeakSet()

    @optional
    def watch(self, torch: Any) -> None:
        self._collect(torch.optim.lr_scheduler.LRScheduler)
        if accelerate := sys.modules.get("accelerate.scheduler"):
            self._collect(accelerate.AcceleratedScheduler)

    def _collect(self, kind: Any) -> None:
        initialise = kind.__init__

        @functools.wraps(initialise)
        def watched(schedule: Any, *args: Any, **kwargs: Any) -> None:
            initialise(schedule, *args, **kwargs)
            if type(schedule).__hash__ is not None:
                self._made.add(schedule)

        kind.__init__ = watched

    def of(self, optimizer: Any) -> Any:
        """Its schedule, if it has just one."""
        own = [made for made in self._made if vars(made).get("optimizer") is optimizer]
        return own[0] if len(own) == 1 else None

    @optional
    def planned_steps(self, world: int) -> int | None:
        for frame in _callers():
            # Only this frame's locals are read: reading them keeps them alive.
            if frame.f_code.co_name == "fit" and _package(frame).endswith("lightning"):
                return _count(frame.f_locals["self"].estimated_stepping_batches)
        totals = set(map(_total, self._made)) - {None}
        total = totals.pop() if len(totals) == 1 else None
        # accelerate moves a schedule on once for each process.
        shared = any(getattr(made, "step_with_optimizer", False) and not made.split_batches for made in self._made)
        return total and total // (world if shared else 1)


def _total(schedule: Any) -> int | None:
    """Only totals that are named as steps: `T_max` and `total_iters` are often epochs."""
    values = dict(vars(schedule))
    for function in getattr(schedule, "lr_lambdas", ())[:1]:
        values.update(getattr(function, "keywords", {}))
        if inspect.isfunction(function):
            values.update(inspect.getclosurevars(function).nonlocals)
    return _count(values.get("num_training_steps", values.get("total_steps")))


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
