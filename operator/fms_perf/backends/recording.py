"""A job that has ended, as a trial. Every trial that is stored is made here, without secrets."""

import time

from fms_perf import logs
from fms_perf.backends.base import Job, State
from fms_perf.redaction.records import masked_record
from fms_perf.trial import Measurement, Outcome, Placement, Slot, Trial


def trial_of(name: str, slot: Slot, job: Job, state: State, *, image: str | None, step_limit: int | None) -> Trial:
    placement = job.placement()  # first, since reading the logs takes time in which no device works
    paths = [path for path in job.logs if path.exists()]
    measured = logs.read(paths, exit_code=state.exit_code, outcome=state.outcome, message=state.message)
    return _trial(measured, name, slot, placement, image, step_limit)


def never_started(name: str, slot: Slot, outcome: Outcome, why: str) -> Trial:
    return _trial(Measurement(outcome=outcome, evidence=why), name, slot, Placement(created=time.time()))


def _trial(
    measured: Measurement,
    name: str,
    slot: Slot,
    placement: Placement,
    image: str | None = None,
    step_limit: int | None = None,
) -> Trial:
    safe = masked_record(measured)
    return Trial(**dict(safe), name=name, slot=slot, image=image, step_limit=step_limit, placement=placement)
