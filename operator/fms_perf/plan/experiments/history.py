"""Lets a search be written as if it could wait for each measurement.

It is replayed from the start over the trials so far, and stops at the first that is missing.
"""

from collections import defaultdict
from collections.abc import Sequence

from fms_perf.plan.launch import Round
from fms_perf.plan.pairs import PairedRuns
from fms_perf.result.model import Comparison
from fms_perf.spec.variant import Variant
from fms_perf.trial import INTERRUPTED, Trial


class TrialsNeeded(Exception):
    """The search has come to trials that have not been run."""

    def __init__(self, launches: Round) -> None:
        self.launches = launches


Finished = dict[tuple[int, str], tuple[list[Trial], Comparison]]
"""By cell and stage, so that replaying a search does not judge its finished comparisons again."""


class History:
    """The trials of one cell so far, by stage and side."""

    def __init__(self, trials: Sequence[Trial], finished: Finished) -> None:
        self._stages: dict[str, list[Trial]] = defaultdict(list)
        for trial in trials:
            self._stages[trial.slot.stage].append(trial)
        self._finished = finished

    def stage(self, name: str) -> list[Trial]:
        return self._stages[name]

    def runs(self, stage: str, variant: Variant) -> list[Trial]:
        own = (t for t in self.stage(stage) if t.slot.variant == variant.name and t.outcome not in INTERRUPTED)
        return sorted((trial for trial in own if not trial.probe_error), key=lambda trial: trial.slot.pair)

    def settle(self, paired: PairedRuns) -> Comparison:
        """Raises TrialsNeeded until these runs are over."""
        own, key = self.stage(paired.stage), (paired.cell, paired.stage)
        if key not in self._finished or self._finished[key][0] != own:
            if launches := paired.next_round(own):
                raise TrialsNeeded(launches)
            self._finished[key] = own, paired.comparisons(own)[0]
        return self._finished[key][1]
