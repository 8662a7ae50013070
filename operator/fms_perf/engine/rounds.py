"""Runs the jobs of one round, and turns each into a stored trial."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from fms_perf import protocol, units
from fms_perf.backends import recording
from fms_perf.backends.base import Backend, Job, State
from fms_perf.engine.limits import Limits
from fms_perf.engine.pins import Pins
from fms_perf.errors import RunError, UsageError
from fms_perf.plan.launch import Launch
from fms_perf.store import Run
from fms_perf.trial import Outcome, Trial

_POLL = 0.02
# How long jobs may hold their GPUs at the gate while others of the round have found none.
_WAIT_FOR_ROOM = 120
_TO_REACH_A_POD, _TO_RELEASE_ONE = 1.5, 0.05
_LONGEST_MARKED_LINE = 4096
_SUSPENDED = 2
"""Seconds without a poll which show that this process was stopped, as by Ctrl-Z, while its jobs ran on."""


@dataclass
class _Follower:
    """One job, and how far its logs say that it has come."""

    name: str
    launch: Launch
    job: Job
    state: State = field(default_factory=lambda: State("waiting"))
    step: int = 0
    running_since: float | None = None
    unwatched: float = 0
    """Seconds for which we were suspended since it began to run. It may have ended at any time in them."""
    _standstills: dict[Path, str | None] = field(default_factory=dict)
    _seen: dict[type[protocol.Record], set[Path]] = field(default_factory=dict)
    _read: dict[Path, tuple[int, bytes]] = field(default_factory=dict)

    def poll(self) -> None:
        if self.state.phase == "ended":
            return
        self.state = self.job.state()
        if self.state.phase == "running":
            self.running_since = self.running_since or time.time()
            for path in self.job.logs:
                self._follow(path)
            still = {path: message for path, message in self._standstills.items() if message}
            if still and len(still.keys() | self._seen.get(protocol.Exit, ())) == len(self.job.logs) > 1:
                self.end("timed-out", " ".join(still.values()))  # A single node ends itself.

    def reached(self, kind: type[protocol.Record]) -> bool:
        return len(self._seen.get(kind, ())) == len(self.job.logs)

    def end(self, outcome: Outcome | None, message: str = "") -> None:
        if self.state.phase != "ended":
            self.state = State("ended", message, outcome)

    def _follow(self, path: Path) -> None:
        offset, rest = self._read.get(path, (0, b""))
        if not path.exists() or path.stat().st_size <= offset:
            return
        with path.open("rb") as file:
            file.seek(offset)
            chunk = file.read(1 << 22)
        *lines, rest = (rest + chunk).split(b"\n")
        self._read[path] = offset + len(chunk), rest[-_LONGEST_MARKED_LINE:]
        for line in lines:
            if record := protocol.parse(line.decode(errors="replace")):
                self._seen.setdefault(type(record), set()).add(path)
            if isinstance(record, protocol.Standstill):
                self._standstills[path] = record.message
            if isinstance(record, protocol.Step) and isinstance(record.step, int):
                self.step = max(self.step, record.step)


def run(
    launches: Mapping[str, Launch],
    backend: Backend,
    pins: Pins,
    store: Run,
    limits: Limits,
    progress: Callable[[str, int], None],
) -> Iterator[Trial]:
    """Yields each trial once it is stored and its job is gone."""
    with ExitStack() as cleanup:
        followers = []
        for name, launch in launches.items():
            try:
                pinned = pins.apply(launch)
            except UsageError as error:
                if not launch.spec.bisect:
                    raise
                outcome: Outcome = "image-not-pulled" if launch.image else "not-installed"
                trial = recording.never_started(name, launch.slot, outcome, str(error))
                store.add(trial)
                yield trial
                continue
            # First, since Ctrl-C may come after the job exists and before `start` has returned it.
            starting = cleanup.enter_context(ExitStack())
            starting.callback(backend.remove, name)
            job = backend.start(name, pinned, store.trial_folder)
            starting.pop_all()
            cleanup.callback(job.remove)
            followers.append(_Follower(name, launch, job))
        if followers:
            _watch(followers, limits, progress)
        trials = [_record(follower, store) for follower in followers]
    for trial in trials:
        pins.learn(trial)
        yield trial


def _watch(followers: Sequence[_Follower], limits: Limits, progress: Callable[[str, int], None]) -> None:
    gated = followers[0].launch.gate is not None
    released, crowded_since, polled = not gated, None, time.time()
    while True:
        watched = [follower for follower in followers if follower.state.phase != "ended"]
        for follower in watched:
            follower.poll()
        gap, polled = time.time() - polled, time.time()
        for follower in watched if gap > _SUSPENDED else ():
            follower.unwatched += gap if follower.running_since else 0
            crowded_since = None
        _enforce_limits(followers, limits)
        live = [follower for follower in followers if follower.state.phase != "ended"]
        if gated and any(f.state.phase == "ended" and (f.state.outcome or f.state.exit_code) for f in followers):
            for follower in live:
                follower.end("evicted", "another job of its round failed")
        elif gated and all(follower.reached(protocol.Done) for follower in live):
            for follower in live:
                follower.end(None)
        elif not released and all(follower.reached(protocol.Waiting) for follower in live):
            released = True
            at = time.time() + (_TO_REACH_A_POD if live[0].launch.image else 0) + _TO_RELEASE_ONE * len(live)
            for follower in live:
                follower.job.release(at)
        elif not released and (unplaced := [follower for follower in live if follower.state.phase == "waiting"]):
            crowded_since = (crowded_since or time.time()) if any(f.running_since for f in followers) else None
            if crowded_since and time.time() - crowded_since > _WAIT_FOR_ROOM:
                raise RunError(
                    f"The cluster has no room for {len(followers)} jobs at once: {len(unplaced)} are still waiting "
                    f"({unplaced[0].state.message}). Lower the concurrency, or try when more GPUs are free."
                )
        if all(follower.state.phase == "ended" for follower in followers):
            return
        progress(_describe(live), min(follower.step for follower in live))
        time.sleep(_POLL)


def _enforce_limits(followers: Sequence[_Follower], limits: Limits) -> None:
    spent = 0.0
    for follower in followers:
        if follower.running_since:
            placement = follower.job.placement()
            spent += placement.model_copy(update={"finished": placement.finished - follower.unwatched}).device_seconds
            allowed = limits.seconds * max(1, len(follower.launch.sides))  # each side also waits for the others
            if time.time() - follower.running_since - follower.unwatched > allowed:
                follower.end("timed-out", f"still running after {units.duration(allowed)}")
    if spent > limits.device_seconds:
        for follower in followers:
            follower.end("over-budget", "the budget was spent")


def _describe(live: Sequence[_Follower]) -> str:
    slot, state = live[0].launch.slot, live[0].state
    what = f"{state.phase}{f' ({state.message})' if state.message else ''}"
    if sides := live[0].launch.sides:
        slot = slot.model_copy(update={"variant": " and ".join(side.variant.name for side in sides)})
    elif len(live) > 1:
        what = ", ".join(f"{count} {phase}" for phase, count in sorted(Counter(f.state.phase for f in live).items()))
    return f"{slot.label}: {what}"


def _record(follower: _Follower, store: Run) -> Trial:
    launch = follower.launch
    trial = recording.trial_of(
        follower.name, launch.slot, follower.job, follower.state, image=launch.image, step_limit=launch.steps
    )
    if follower.unwatched and follower.state.exit_code is not None:  # its last words tell when it ended
        last_words = max(path.stat().st_mtime for path in follower.job.logs)
        placement = trial.placement.model_copy(update={"finished": min(trial.placement.finished, last_words)})
        trial = trial.model_copy(update={"placement": placement})
    store.add(trial)
    return trial
