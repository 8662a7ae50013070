"""One trial to start, complete and frozen: a dry run and a real one use the same."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol, cast

from fms_perf import protocol
from fms_perf.result.model import Result
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.spec.workload import Workload
from fms_perf.trial import Slot, Trial

FIRST_SEED = protocol.Settings.seed
_ALWAYS = ("workload", "packages", "steps", "seed")
"""The settings that a manifest shows even at their defaults, so that they can be edited."""


@dataclass(frozen=True)
class Side:
    """One of the variants that share a job."""

    variant: Variant
    pauses: tuple[int, ...]
    """The steps after which it waits for the others' turns. 0 is before it loads its model."""
    needs_room: float = 0
    """If no pair has shown that it may pause between steps: the free memory for that, as a multiple of its own."""


@dataclass(frozen=True)
class WholeRun:
    real_steps: tuple[int, ...] = ()
    """Nothing is skipped around these, where an earlier trial failed."""
    seconds_allowed: float = 0
    """Where that is more than the probe would allow."""


@dataclass(frozen=True)
class Launch:
    slot: Slot
    spec: Spec
    """The spec of its cell."""
    variant: Variant
    steps: int | None
    """Stop after this many optimizer steps. None runs to the end."""
    seed: int = FIRST_SEED
    """Seeds the model and the data order, unless the arguments hold a `seed`."""
    nodes: tuple[str, ...] = ()
    """Run on these nodes, as the other side of its pair did."""
    lane: int = 0
    """Launches of different lanes run side by side, and must not share a node."""
    gate: int | None = None
    """In a concurrent round: wait after this many steps until released, and train on past `steps` until stopped."""
    profile: tuple[str, ...] = ()
    """What an unscored trial profiles: `startup`, `steps`, `slowing`, `memory`, `leak`, or parts of the whole run."""
    whole_run: WholeRun | None = None
    """If set, a trial runs on after its timed steps to the program's end, with the arithmetic skipped."""
    repeat: range = range(0)
    """The steps, from 1, whose batches it trains on again, to tell what the first sight of a shape costs."""
    sides: tuple[Side, ...] = ()
    """The launches of its round, itself included, if they take turns in one job."""

    @property
    def image(self) -> str | None:
        return self.spec.image_of(self.variant)

    @property
    def workload(self) -> Workload:
        workload = self.spec.workload
        changes = {"args": workload.args | self.variant.args, "env": workload.env | self.variant.env}
        return workload.model_copy(update={"trainer": self.spec.trainer, **changes})

    def job_name(self, benchmark: str, run: str) -> str:
        """A DNS-1035 name of at most 47 characters, the tightest limit of any job kind."""
        digest = hashlib.sha256(f"{benchmark}/{run}/{self.slot.model_dump_json()}".encode()).hexdigest()
        stem = re.sub("[^a-z0-9]+", "-", benchmark if benchmark[0].isalpha() else f"b-{benchmark}")
        return f"{stem[:28].rstrip('-')}-{self.slot.pair}-{digest[:12]}"

    def settings(self) -> dict[str, Any]:
        """What the entrypoint is told."""
        whole_run = self.whole_run or WholeRun()
        settings = protocol.Settings(
            workload=cast(protocol.Workload, self.workload.model_dump(mode="json")),
            packages=list(self.variant.packages),
            compared=list(self.spec.named_packages),
            steps=self.steps,
            seed=self.seed,
            gate=self.gate,
            profile=list(self.profile),
            whole_run=bool(self.whole_run),
            real_steps=list(whole_run.real_steps),
            seconds_allowed=whole_run.seconds_allowed,
            repeat=list(self.repeat),
            sides=[self._settings_of(side) for side in self.sides],
        )
        usual = asdict(protocol.Settings(settings.workload))
        return {name: value for name, value in asdict(settings).items() if value != usual[name] or name in _ALWAYS}

    def _settings_of(self, side: Side) -> protocol.Side:
        own = replace(self, variant=side.variant).workload.model_dump(mode="json")
        return protocol.Side(own["args"], own["env"], list(side.variant.packages), list(side.pauses), side.needs_room)


Round = tuple[Launch, ...]
"""Launches that start together."""


class Plan(Protocol):
    """A pure function of a spec and the trials so far, so that resuming needs no code of its own."""

    def next_round(self, trials: Sequence[Trial]) -> Round:
        """What to run now. Empty when the plan is finished."""

    def result(self, trials: Sequence[Trial]) -> Result:
        """What these trials show, finished or not."""
