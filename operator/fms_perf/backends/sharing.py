"""The sides of a pair that take turns run in one job. To the engine, each is a job of its own, with its own log."""

import shutil
from dataclasses import replace
from pathlib import Path

from fms_perf import protocol
from fms_perf.backends.base import Backend, Job, State
from fms_perf.plan.launch import Launch, Round
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant
from fms_perf.trial import Placement

_PREFIX, _SIDE_MARK, _MARK = (text.encode() for text in (protocol.SIDE_PREFIX, protocol.SIDE_MARK, protocol.MARK))


class _SharedJob:
    """One job of a backend, whose log is dealt out to its sides."""

    def __init__(self, job: Job, sides: int) -> None:
        self.job, self.sides = job, sides
        self.logs: list[Path] = []
        """Of the sides that have been started."""
        self.exited: set[int] = set()
        self._read, self._rest = 0, b""

    def state(self) -> State:
        state = self.job.state()  # first, since the log is whole once it has ended
        if len(self.logs) == self.sides and self.job.logs[0].exists():
            with self.job.logs[0].open("rb") as log:
                log.seek(self._read)
                while chunk := log.read(1 << 22):
                    self._read += len(chunk)
                    *lines, self._rest = (self._rest + chunk).split(b"\n")
                    self._deal(lines)
        return state

    def _deal(self, lines: list[bytes]) -> None:
        dealt: dict[bytes, list[bytes]] = {b"%d" % side: [] for side in range(self.sides)}
        for line in lines:
            number, _, text = line.partition(_PREFIX)[2].partition(b" ")
            if number in dealt:
                dealt[number].append(text.replace(_SIDE_MARK, _MARK) + b"\n")
                if isinstance(protocol.parse(dealt[number][-1].decode(errors="replace")), protocol.Exit):
                    self.exited.add(int(number))
            elif line.strip() and _MARK not in line:  # such as the reason why no side could start
                for own in dealt.values():
                    own.append(line + b"\n")
        for path, own in zip(self.logs, dealt.values(), strict=True):
            with path.open("ab") as log:
                log.writelines(own)


class _Side:
    def __init__(self, shared: _SharedJob, log: Path) -> None:
        self.logs = [log]
        self._shared, self._number = shared, len(shared.logs)
        log.write_bytes(b"")  # an adopted job's log is read from its start
        shared.logs.append(log)

    def state(self) -> State:
        state = self._shared.state()
        # Unless the platform stopped the job, a side that reported its end has a log that says how it went.
        return State("ended") if state.phase == "ended" and not state.outcome and self._has_exited else state

    @property
    def _has_exited(self) -> bool:
        return self._number in self._shared.exited

    def placement(self) -> Placement:
        return self._shared.job.placement().model_copy(update={"sides": self._shared.sides})

    def release(self, at: float) -> None:
        self._shared.job.release(at)

    def remove(self) -> None:
        self._shared.job.remove()
        shutil.rmtree(self._shared.job.logs[0].parent, ignore_errors=True)


class SharingBackend:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._shared: _SharedJob | None = None

    def prepare(self, spec: Spec) -> None:
        self._backend.prepare(spec)

    def resolve(self, spec: Spec, variant: Variant) -> Variant:
        return self._backend.resolve(spec, variant)

    def check_fit(self, launches: Round) -> None:
        self._backend.check_fit(launches[:1] if launches[0].sides else launches)

    def start(self, name: str, launch: Launch, folder: Path) -> Job:
        """The sides of a round are started in their order. The first starts the job, under its own name."""
        if not launch.sides:
            return self._backend.start(name, launch, folder)
        if launch.variant.name == launch.sides[0].variant.name:
            whole = folder / f".{name}"
            whole.mkdir(exist_ok=True)
            rule = launch.spec.decision.model_copy(update={"timeout": launch.spec.decision.timeout * len(launch.sides)})
            job = self._backend.start(
                name, replace(launch, spec=launch.spec.model_copy(update={"decision": rule})), whole
            )
            self._shared = _SharedJob(job, len(launch.sides))
        assert self._shared
        return _Side(self._shared, folder / f"{name}.0.log")

    def remove(self, name: str) -> None:
        self._backend.remove(name)

    def close(self) -> None:
        self._backend.close()

    def left_behind(self) -> str | None:
        return self._backend.left_behind()
