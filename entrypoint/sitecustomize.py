"""Loaded by every Python that a trial starts. It imports nothing heavy, and patches libraries as they are imported."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The top-level package is lazy, so these are the modules that define what we wrap.
PATCHES = {
    "transformers.trainer": [("fmsperf_probe_trainer", "attach"), ("fmsperf_overrides", "patch_trainer")],
    "transformers.training_args": [("fmsperf_overrides", "patch_arguments")],
    "transformers.hf_argparser": [("fmsperf_arguments", "watch_parser")],
    "transformers.modeling_utils": [("fmsperf_model", "patch_loading")],
    "datasets.arrow_dataset": [("fmsperf_preparation", "watch")],
    "torch": [("fmsperf_turns", "pause_before_the_model"), ("fmsperf_probe_loop", "attach")],
    "torch.utils.data.dataloader": [("fmsperf_loader", "watch")],
    "deepspeed.runtime.engine": [("fmsperf_probe_loop", "attach_deepspeed")],
}


class Finder:
    """Lets the other finders find a module, and patches it once it has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in PATCHES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                spec.loader = Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        for ours, function in PATCHES[module.__name__]:
            try:
                getattr(__import__(ours), function)(module)
            except Exception as error:
                print(f"fms-perf cannot attach to {module.__name__}: {error!r}", file=sys.stderr)


def _profile() -> None:
    from fmsperf_records import read_settings

    if read_settings()["profile"]:
        import fmsperf_explain

        PATCHES["torch"].append(("fmsperf_explain", "torch_imported"))
        fmsperf_explain.begin_process()


def _run_shadowed() -> None:
    """Runs the image's own sitecustomize, which this one hides."""
    from importlib.machinery import PathFinder

    here = os.path.realpath(__file__.rpartition(os.sep)[0])
    spec = PathFinder.find_spec(__name__, [entry for entry in sys.path if os.path.realpath(entry) != here])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if "FMS_PERF_CHANNEL" in os.environ:
    if "FMS_PERF_ORIGIN" in os.environ:  # A real job, whose trackers, uploads and checkpoints are not the trial's.
        import fmsperf_isolation

        for name, patch in fmsperf_isolation.PATCHES.items():
            PATCHES.setdefault(name, []).insert(0, patch)
    if "FMS_PERF_COMPARED" in os.environ:
        import atexit

        atexit.register(lambda: __import__("fmsperf_ran").report_imports())
    sys.meta_path.insert(0, Finder())
    _profile()
_run_shadowed()
