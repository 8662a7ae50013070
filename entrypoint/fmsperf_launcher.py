"""What fms-hf-tuning's launcher does for a single trainer.

It imports nearly all that the trainer imports again, which is a third of a short trial. Where all that comes of it is a
few variables, later trials set those themselves.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmsperf_company import seconds_of, statistics_of
from fmsperf_memory import descendants

TRAINER = [sys.executable, "-m", "tuning.sft_trainer"]
_SETTING = re.compile(r"((ACCELERATE|OMP|KMP|MKL|CUDA|TORCH[A-Z]*)_\w+|TERMINATION_LOG_FILE)=[\w,=./-]{0,80}")
_IDLE_SECONDS = 0.025
_NICE, _STARTED = 19, 22


def are_settings(variables: Mapping[str, str]) -> bool:
    """Only these are stored and set again. Any other may hold a secret, or name something of one trial alone."""
    return all(_SETTING.fullmatch(f"{name}={value}") for name, value in variables.items())


class Watch:
    """Make it as the launcher starts."""

    def __init__(self, pid: int, env: Mapping[str, str]) -> None:
        self._pid, self._env = pid, env
        self._config = Path(env["SFT_TRAINER_CONFIG_JSON_PATH"])
        self._given = self._config.read_bytes()
        self._trainer, self._worked = 0, 0.0

    def training_began(self, trainer: int) -> None:
        self._trainer, self._worked = trainer, seconds_of(self._pid)

    def handover(self) -> dict[str, Any] | None:
        """The fields of a Handover, while the trainer still lives. None if the launcher did anything else."""
        with suppress(OSError, ValueError):
            env = dict(entry.split("=", 1) for entry in self._words("environ"))
            added = {name: value for name, value in env.items() if self._env.get(name) != value}
            if self._only_started_it() and self._env.keys() <= env.keys() and are_settings(added):
                began, handed = (int(statistics_of(pid)[_STARTED]) for pid in (self._pid, self._trainer))
                return {"variables": added, "seconds": (handed - began) / os.sysconf("SC_CLK_TCK")}
        return None

    def _only_started_it(self) -> bool:
        return (
            self._words("cmdline") == TRAINER
            and set(descendants(os.getpid())) == {self._pid, self._trainer, *descendants(self._trainer)}
            and seconds_of(self._pid) - self._worked < _IDLE_SECONDS
            and self._config.read_bytes() == self._given
            and _conditions(self._pid) == _conditions(self._trainer) == _conditions(os.getpid())
        )

    def _words(self, file: str) -> list[str]:
        return Path(f"/proc/{self._trainer}/{file}").read_text().split("\0")[:-1]


def _conditions(pid: int) -> tuple[Any, ...]:
    """What a process hands down, apart from its variables."""
    folder = Path(f"/proc/{pid}")
    limits, place = (folder / "limits").read_text(), (folder / "cwd").readlink()
    return limits, place, os.sched_getaffinity(pid), statistics_of(pid)[_NICE]
