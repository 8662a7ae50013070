"""Everything that a trial changes in the libraries of the image, and what happens where it cannot."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from types import ModuleType
from typing import Any, Literal, NamedTuple

from fmsperf import protocol
from fmsperf.channel import Failure, emit


class Patch(NamedTuple):
    target: str
    """The module after whose import it is applied. Packages are often lazy, so it is the one that defines the class."""
    function: str
    """`MODULE:NAME` within this package. It is called with the target, and its module is imported only then."""
    needs: tuple[str, ...] = ()
    """The dotted names that the target must have."""
    otherwise: Literal["go on", "detach", "fail"] = "go on"
    """If it lacks those, or the function raises: go on without it, give up the trial's figures, or end the trial."""


PATCHES = [
    Patch("transformers.trainer", "probe.trainer:attach", ("Trainer.train", "Trainer.training_step"), "detach"),
    Patch("torch", "probe.turns:pause_before_the_model"),
    Patch("torch", "probe.loop:seed"),
    Patch("torch", "probe.loop:attach", otherwise="detach"),
    Patch("torch", "profiler.hooks:torch_imported"),
    Patch("deepspeed.runtime.engine", "probe.loop:attach_deepspeed", ("DeepSpeedEngine",), "detach"),
    Patch("torch.distributed.launcher.api", "workload.processes:launch_within_the_trial"),
    Patch("torch.distributed.rendezvous", "workload.processes:meet_within_the_trial"),
    Patch("datasets.arrow_dataset", "whole_run.preparation:watch", ("Dataset.map", "Dataset.filter")),
    Patch("transformers.hf_argparser", "workload.arguments:watch_parser", ("HfArgumentParser",)),
    Patch("transformers.modeling_utils", "workload.model:patch_loading", otherwise="fail"),
    Patch("transformers.training_args", "workload.overrides:patch_arguments", otherwise="fail"),
    Patch("transformers.trainer", "workload.overrides:patch_trainer", otherwise="fail"),
]


def install() -> None:
    from fmsperf.confinement.patches import PATCHES as PROTECTION

    sys.meta_path.insert(0, _Finder([*PROTECTION, *PATCHES]))


def apply(patch: Patch, target: ModuleType) -> None:
    module, _, name = patch.function.partition(":")
    try:
        for needed in patch.needs:
            functools.reduce(getattr, needed.split("."), target)
        getattr(importlib.import_module(f"fmsperf.{module}"), name)(target)
    except Exception as error:
        message = f"cannot attach to {patch.target}: {error!r}"
        emit(protocol.Attached(patch.function, message))
        if patch.otherwise != "go on":
            emit(protocol.Detached(message))
        if patch.otherwise == "fail":
            Failure(f"The trial was stopped, since fms-perf {message}.", "error").report()
            os._exit(1)
    else:
        emit(protocol.Attached(patch.function))


class _Finder:
    """Lets the other finders find a module, and patches it once it has run."""

    def __init__(self, patches: list[Patch]) -> None:
        self._patches: dict[str, list[Patch]] = {}
        for patch in patches:
            self._patches.setdefault(patch.target, []).append(patch)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._patches:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                spec.loader = _Loader(spec.loader, self._patches[name])  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, patches: list[Patch]) -> None:
        self._loader, self._patches = loader, patches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        for patch in self._patches:
            apply(patch, module)
