"""Progress goes to standard error: a live line on a terminal, else a line for each change and each half minute."""

import sys
import time
from typing import Self

from rich.console import Console
from rich.text import Text

from fms_perf import units
from fms_perf.engine.loop import RunState
from fms_perf.judge.measuring import figures, run_queue
from fms_perf.report.text import plain
from fms_perf.store import Run
from fms_perf.trial import Trial

_QUIET_SECONDS = 30
"""The longest silence when piped: people and CI systems take a long one for a hang."""
_NOTICEABLE = 0.02


class Display:
    def __init__(self, run: Run, *, verbose: bool = False) -> None:
        self._run, self._verbose = run, verbose
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)
        self._status = self._console.status("")
        self._shown = ""
        self._changed = self._printed = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def __call__(self, state: RunState) -> None:
        message, step = plain(state.message), f", step {state.step}" if state.step else ""
        if state.finished:
            self._finished(state.finished)
        elif not self._console.is_interactive:
            self._piped(message, step)
        elif message + step != self._shown:
            self._shown = message + step
            self._status.update(Text(self._shown))
            self._status.start()

    def _piped(self, message: str, step: str) -> None:
        now = time.monotonic()
        if message != self._shown:
            self._shown, self._changed, self._printed = message, now, now
            if not message.endswith(": running"):
                print(message, file=sys.stderr)
        elif now - self._printed >= _QUIET_SECONDS:
            self._printed = now
            print(f"{message}{step}, for {units.duration(now - self._changed)}", file=sys.stderr)

    def _finished(self, trial: Trial) -> None:
        for path in sorted(self._run.trial_folder.glob(f"{trial.name}.*.log")) if self._verbose else ():
            with path.open(errors="replace") as log:
                sys.stderr.writelines(plain(line.rstrip("\n")) + "\n" for line in log)
        step_time = figures.of(trial).step_time
        what = f"{units.duration(step_time)} a step" if trial.outcome == "ok" and step_time else trial.outcome
        own = figures.of(run_queue.without_wait(trial, trial)[0]).step_time
        if step_time and own and own < (1 - _NOTICEABLE) * step_time:
            what += f" ({units.duration(own)} without the wait for a core)"
        took = units.duration(trial.own_seconds)
        self._console.print(Text(plain(f"{trial.slot.label}: {what}, in {took}")))
