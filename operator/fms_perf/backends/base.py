"""What the engine needs from a place that runs trials."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from fms_perf.plan.launch import Launch, Round
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import Outcome, Placement


@dataclass(frozen=True)
class State:
    phase: Literal["waiting", "starting", "running", "ended"]
    """`waiting` is for a queue or a GPU; `starting` is scheduled, and pulling. The deadline runs from `running`."""
    message: str = ""
    outcome: Outcome | None = None
    """Once ended, a cause that the platform knows and the log may not, with `message` as its evidence."""
    exit_code: int | None = None


class Job(Protocol):
    """A started trial. The engine polls it often, so `state` must answer from memory."""

    logs: list[Path]
    """One for each node, the first node's first. They grow while it runs and are whole once it has ended."""

    def state(self) -> State:
        """Raises RunError for what no trial could survive, such as a quota or a missing permission."""

    def placement(self) -> Placement:
        """What is known so far. `started` and `finished` are the present until they have happened."""

    def release(self, at: float) -> None:
        """Lets a gated trial go on at this time, in seconds since the epoch."""

    def remove(self) -> None:
        """Stops it and frees all that it holds. Safe to repeat."""


class Backend(Protocol):
    def prepare(self, spec: Spec) -> None:
        """Checks that the spec can run here and fetches what its trials share, before any device is held."""

    def resolve(self, spec: Spec, variant: Variant) -> Variant:
        """The variant with its image pinned by digest where possible. UsageError if it does not exist."""

    def check_fit(self, launches: Round) -> None:
        """Raises RunError if these could never run at the same time."""

    def start(self, name: str, launch: Launch, folder: Path) -> Job:
        """Starts the job, or adopts the one of this name that is already there. Its logs go to `NAME.NODE.log`."""

    def remove(self, name: str) -> None:
        """Removes the job of this name, if a process that was killed left it behind."""

    def close(self) -> None: ...

    def left_behind(self) -> str | None:
        """After `close`: which jobs may still be running because they could not be removed, and how to remove them."""
