"""Progress goes to standard error: a live line on a terminal, and otherwise one line for each change of state."""

import sys
from typing import Self

from rich.console import Console
from rich.text import Text

from fms_perf import units
from fms_perf.engine import Progress
from fms_perf.judge.measuring import figures
from fms_perf.report.text import plain
from fms_perf.store import Run
from fms_perf.trial import Trial


class Display:
    def __init__(self, run: Run, *, verbose: bool = False) -> None:
        self._run, self._verbose = run, verbose
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)
        self._status = self._console.status("")
        self._shown = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def __call__(self, progress: Progress) -> None:
        if progress.finished:
            self._finished(progress.finished)
            return
        live = self._console.is_interactive
        line = plain(progress.message) + (f", step {progress.step}" if live and progress.step else "")
        if line != self._shown and live:
            self._status.update(Text(line))
            self._status.start()
        elif line != self._shown and not line.endswith(": running"):
            print(line, file=sys.stderr)
        self._shown = line

    def _finished(self, trial: Trial) -> None:
        for path in sorted(self._run.trial_folder.glob(f"{trial.name}.*.log")) if self._verbose else ():
            with path.open(errors="replace") as log:
                sys.stderr.writelines(plain(line.rstrip("\n")) + "\n" for line in log)
        step_time = figures.of(trial).step_time
        what = f"{units.duration(step_time)} a step" if trial.outcome == "ok" and step_time else trial.outcome
        took = units.duration(trial.placement.finished - trial.placement.started)
        self._console.print(Text(plain(f"{trial.slot.label}: {what}, in {took}")))
