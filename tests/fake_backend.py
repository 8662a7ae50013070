"""A backend that starts nothing, for the engine and all that stands on it. Its jobs end at once, in made-up time."""

import contextlib
import io
import sys
from dataclasses import dataclass
from types import SimpleNamespace

from fms_perf import logs, store
from fms_perf.backends import choice, recording
from fms_perf.backends.base import State
from fms_perf.cli import app
from fms_perf.cli.stderr import SafeStream
from fms_perf.engine import loop
from fms_perf.spec.files import validate
from fms_perf.trial import Measurement, Placement
from tests.made_trials import make, ran_on

_MADE = "made "


@dataclass
class FakeJob:
    logs: list
    ended: State
    where: Placement

    def state(self):
        return self.ended

    def placement(self):
        return self.where

    def remove(self):
        pass


class FakeBackend:
    """`behave(launch)` gives the arguments of `made_trials.make`, or the output of a trainer that fails."""

    def __init__(self, monkeypatch, behave=lambda _: {}):
        self.behave, self.launches, self.left, self._clock = behave, [], None, 1000.0
        monkeypatch.setattr(recording, "logs", SimpleNamespace(read=_read))
        monkeypatch.setattr(choice, "site_for", lambda *_: choice.Site(lambda _: self, []))

    def start(self, name, launch, folder):
        self.launches.append(launch)
        behaviour = self.behave(launch)
        fails = isinstance(behaviour, str)
        trial = make(
            **{"steps": launch.steps or 50, "began": self._clock} | ran_on(launch) | ({} if fails else behaviour)
        )
        self._clock = trial.placement.finished
        log = folder / f"{name}.0.log"
        log.write_text(behaviour if fails else _MADE + trial.model_dump_json())
        where = trial.placement.model_copy(update={"gpus": launch.workload.gpus})
        return FakeJob([log], State("ended", exit_code=int(fails)), where)

    def resolve(self, spec, variant):
        return variant

    def left_behind(self):
        return self.left

    prepare = check_fit = remove = close = lambda self, *_: None


def _read(paths, **ending):
    text = paths[0].read_text()
    return Measurement.model_validate_json(text[len(_MADE) :]) if text.startswith(_MADE) else logs.read(paths, **ending)


def benchmark_of(*names, **spec):
    return validate({"spec": {"variants": [{"name": name} for name in names], **spec}})


def measure(results, benchmark, backend, **options):
    with store.open_run(results, benchmark) as run:
        return loop.measure(benchmark, run, backend, **options), run


def command(*arguments):
    """One command line in this process, with standard error as `main` sets it up."""
    arguments = [str(argument) for argument in arguments]
    stdout, stderr, argv = io.StringIO(), io.StringIO(), sys.argv
    sys.argv = ["fms-perf", *arguments]
    try:
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(SafeStream(stderr)):
            code = app.execute(arguments)
    finally:
        sys.argv = argv
    assert "Traceback" not in stderr.getvalue(), stderr.getvalue()
    return SimpleNamespace(code=code, stdout=stdout.getvalue(), stderr=stderr.getvalue())
