"""Loaded by every Python that a trial starts. It imports nothing heavy, and patches libraries as they are imported."""

import os
import sys


def _join_the_trial() -> None:
    import atexit

    from fmsperf import patches
    from fmsperf.channel import read_settings
    from fmsperf.probe import signs

    patches.install()
    signs.give_when_asked()
    if read_settings().compared:
        from fmsperf.probe.ran import report_imports

        atexit.register(report_imports)
    if read_settings().profile:
        from fmsperf.profiler.hooks import begin_process

        begin_process()


def _run_shadowed() -> None:
    """Runs the image's own sitecustomize, which this one hides."""
    from importlib.machinery import PathFinder

    here = os.path.realpath(__file__.rpartition(os.sep)[0])
    spec = PathFinder.find_spec(__name__, [entry for entry in sys.path if os.path.realpath(entry) != here])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if sys.version_info >= (3, 9):  # noqa: UP036  An image's system tools may have an older Python.
    from fmsperf.protocol import Variable

    if Variable.CHANNEL in os.environ:
        _join_the_trial()
_run_shadowed()
