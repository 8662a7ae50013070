"""The errors that a log reports, as opposed to those that it only mentions."""

import re
from collections import deque
from dataclasses import dataclass, replace

from fms_perf.logs import causes, lines
from fms_perf.logs.causes import Cause, Depth

_TRACEBACK = "Traceback (most recent call last)"
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_WORTH_A_LOOK = re.compile(
    "rror|RROR|xception|Traceback|exitcode|return code|signal|WARN|FATAL|CRITICAL|Killed|Terminated|Interrupt|Assertion"
    r"|on fault|Aborted|Illegal|terminate called|what\(\)|\[[EF][\d ]|No space|CANCELLED|response key|exit code"
    "|Root Cause|No module|Errno|Tried to allocate|Watchdog|not found|too old|Evicted|ImagePull|Failed|DeadlineEx"
    "|Unschedulable|InvalidImage|CUDA init"
)
_RAISED = re.compile(r"(?:[A-Za-z_][\w.]*\.)?(?:\w*(?:Error|Exception|Enabled)(?::|$)|KeyboardInterrupt)")
_ANY_CLASS = re.compile(r"(?:\w+\.)*[A-Z]\w*[a-z]\w*(?::|$)|\w+(?:\.\w+)+: ")
# trl prints the row, and training text may hold anything.
_QUOTED_ROW = re.compile(r"(?s)(?<=in the following instance: ).{1,100000}?This instance will be ignored")
_PRINTED = re.compile(r"CUDA out of memory\. Tried|CUDA error: |NCCL error in|(?:\[Rank \d+\] )?Watchdog caught")
# How `kubectl describe`, `get` and `events` give a pod's fate: as a field, or as a column of a row.
_POD_STATUS = re.compile(
    r"""(?:\s*"?[Rr]eason"?: +"?|[a-z\d][\w.-]* +\d+/\d+ +(?:Init:)?|\s*(?:\S+ +)?Warning +(?:Failed .{0,100}?)?"""
    r"|Error from server .*?)(OOMKilled|Evicted|DeadlineExceeded|FailedScheduling|Unschedulable|ErrImagePull"
    r"|ImagePullBackOff|InvalidImageName|Failed to pull image|failing to pull image|image can't be pulled)\b"
)
_ROOT_CAUSE = "Root Cause (first observed failure)"
_DIGITS = str.maketrans("123456789", "0" * 9)
_LOGGER = r"[^'\"{]{0,100}?"
_MILD = re.compile(rf"[IW]\d{{4}} |\[[IW][\d ]|{_LOGGER}(?:\b(?:INFO|DEBUG|WARN|WARNING)\b|Warning:|\bwarning:)")
_GRAVE = re.compile(
    rf"[EF]\d{{4}} |\[[EF][\d ]|{_LOGGER}\b(?:ERROR|FATAL|CRITICAL)\b|(?:[\w./-]+: )?(?:[Ee]rror|fatal):"
)
_FATAL = re.compile(
    r"(?:terminate called|\s+what\(\):|Fatal Python error|(?:.*: +\d+ )?(?:Killed|Terminated|Aborted|Segmentation fault"
    r"|Bus error|Illegal instruction)(?:$| +\(core|  )|[\w./-]+: error: |\S+\.cu:\d+: .* Assertion `|\S*python[\d.]*: "
    r"|command terminated with exit code|mpirun noticed|(?:cp|mv|tee|tar|dd): .*No space left"
    r"|.{0,300}nvidia-container-cli: (?:requirement|initialization) error)"
)
_NO_COMPILER = re.compile(r"(?:\b(?:gcc|g\+\+|cc|c\+\+|nvcc): (?:command )?not found|fatal error: Python\.h)")
_LAUNCHER = re.compile(r"failed \(exitcode: |exits with return code|Received .{0,20}death signal")
_HANDLED = re.compile(
    r"(?i)\b(?:retry(?:ing)?|trying again|fall(?:ing|s)? ?back|continuing|skipping|recover(?:ed|ing)|ignor(?:ed|ing)"
    r"|halving|(?:reducing|lowering) (?:the )?batch|non-fatal)\b|--- Logging error ---|Exception in thread"
)
_HEAD, _TAIL, _EXCERPTS, _MOST = 1 << 20, 1 << 20, 200, 2000


@dataclass(frozen=True)
class Clue:
    cause: Cause
    line: str
    position: int
    source: str = ""
    fatal: bool = False
    """The process is known to have died of it."""
    raised: bool = True
    """False for a logged message, which counts only if the run did not finish."""


@dataclass
class _Writer:
    """Where one rank is in printing an error. Ranks print at once, so their lines interleave."""

    previous: str = ""
    heading: str = ""
    """What stood in front of the last traceback, without its digits. If later lines start alike, it is a prefix."""
    in_traceback: bool = False
    in_root_cause: bool = False
    uncaught: bool = False
    handled: bool = False
    chained: bool = False
    clue: int | None = None
    """The error whose message may go on in the next lines."""
    following: int = 0


class Excerpts:
    """The parts of a log that can explain a failure: its start, its end, and every traceback in between."""

    def __init__(self) -> None:
        self._head: list[tuple[int, str]] = []
        self._middle: deque[tuple[int, str]] = deque(maxlen=_EXCERPTS)
        self._tail: deque[tuple[int, str]] = deque()
        self._last_trained: list[tuple[int, str]] = []

    def add(self, block: str, offset: int, *, trained: bool) -> None:
        if trained or len(self._last_trained) == 1:
            self._last_trained = [*([] if trained else self._last_trained), (offset, block)]
        (self._head if offset < _HEAD else self._tail).append((offset, block))
        while self._tail and offset - self._tail[0][0] > _TAIL:
            start, old = self._tail.popleft()
            if (first := old.find(_TRACEBACK)) >= 0:
                last = old.rfind(_TRACEBACK)
                for position in {max(0, first - 1000), *([last - 1000] if last > first + 20_000 else [])}:
                    early = len(self._head) < _EXCERPTS // 4
                    (self._head if early else self._middle).append((start + position, old[position:][:20_000]))

    @property
    def ending(self) -> str:
        """The text around the last training record, and the end of the log."""
        return "".join(part for _, part in sorted({*self._last_trained, *(self._tail or self._head)}))

    @property
    def start_and_ending(self) -> str:
        start = [(offset, part) for offset, part in self._head if offset < _HEAD]
        return "".join(part for _, part in sorted({*start, *self._last_trained, *self._tail}))

    def clues(self) -> list[Clue]:
        text, start, end, clues = "", 0, 0, []
        for offset, part in sorted([*self._head, *self._middle, *self._tail, *self._last_trained]):
            if offset > end:
                clues += find(text, start)
                text, start, end = "", offset, offset
            text += part[end - offset :]
            end = start + len(text)
        return clues + find(text, start)


def find(text: str, offset: int = 0) -> list[Clue]:
    clues: list[Clue | None] = []
    writers: dict[str, _Writer] = {}
    position, attention, previous = offset, 0, ""
    if "This instance will be ignored" in text:
        text = _QUOTED_ROW.sub(lambda row: " " * len(row[0]), text)
    for line in text.split("\n"):
        position += len(line) + 1
        line = line if len(line) < 8000 else f"{line[:200]}\r{line[-4000:]}" if "\r" in line[:-1] else line[:4000]
        attention = 400 if _TRACEBACK in line else max(attention - 1, 8 if _WORTH_A_LOOK.search(line) else 0)
        if attention:
            source, written = lines.split(line)
            writer = writers.setdefault(source, _Writer())
            writer.previous = writer.previous or lines.split(previous)[1]
            _read(writer, Clue(causes.EXCEPTION, written, position - 1, source), clues)
            writer.previous = written or writer.previous
        else:
            writers.clear()
        previous = line
    kept = [clue for clue in clues if clue]
    return kept if len(kept) <= 2 * _MOST else kept[:_MOST] + kept[-_MOST:]


def _read(writer: _Writer, seen: Clue, clues: list[Clue | None]) -> None:
    text = seen.line
    if writer.heading and _TRACEBACK not in text and text.translate(_DIGITS).startswith(writer.heading):
        text = text[len(writer.heading) :]
        seen = replace(seen, line=text) if writer.in_traceback else seen
    if _TRACEBACK in text:
        heading = text.partition(_TRACEBACK)[0]
        writer.heading = heading.translate(_DIGITS)
        if not writer.chained:
            writer.handled = bool(
                _HANDLED.search(heading)
                or _MILD.match(heading)
                or (_HANDLED.search(writer.previous) and re.search("(?i)error|exception|fail", writer.previous))
            )
        writer.in_traceback, writer.uncaught, writer.clue = (
            not heading.endswith(("'", '"')),
            "[rank" in seen.source,
            None,
        )
    elif text.startswith(_CHAINED):
        writer.chained, writer.clue = True, None
    elif writer.in_traceback and text.startswith(" "):
        writer.uncaught = writer.uncaught or text.endswith(("in <module>", "in _run_module_as_main"))
    elif _RAISED.match(text) or (writer.in_traceback and _ANY_CLASS.match(text) and not _MILD.match(text)):
        fatal = (writer.in_traceback and writer.uncaught) or "ChildFailedError" in text
        if (writer.handled and writer.in_traceback and not fatal) or "Warning:" in text.partition(" ")[0]:
            writer.clue = None
        else:
            cause = causes.of(text) or (causes.ECHO if writer.chained else causes.EXCEPTION)
            writer.clue, writer.following = len(clues), 0
            clues.append(
                replace(seen, cause=cause, fatal=fatal, raised=writer.in_traceback or "." in text.partition(":")[0])
            )
        writer.in_traceback = writer.chained = False
    elif text.startswith(_ROOT_CAUSE):  # torchrun lists the ranks that it killed itself above this
        writer.in_root_cause = True
    elif writer.in_root_cause and text.lstrip().startswith("exitcode"):
        writer.in_root_cause = False
        clues.append(replace(seen, cause=causes.of(" ".join(text.split())) or causes.LAUNCHER, fatal=True))
    elif clue := _reported(seen):
        clues.append(clue)
    elif text and writer.clue is not None:
        _continue(writer, writer.clue, text, clues)


def _continue(writer: _Writer, index: int, text: str, clues: list[Clue | None]) -> None:
    """The lines after an exception may go on with its message, or say that it was dealt with."""
    clue = clues[index]
    writer.following += 1
    if clue is None or writer.following > 4 or text.startswith("{"):
        writer.clue = None
    elif writer.following == 1 and not clue.fatal and _HANDLED.search(text):
        clues[index] = None
    elif _MILD.match(text):
        writer.clue = None
    elif clue.cause.depth in (Depth.EXCEPTION, Depth.PEER, Depth.ECHO):
        cause = causes.of(text)
        if cause and (cause.depth < clue.cause.depth or (cause.depth == Depth.PEER and clue.cause is causes.EXCEPTION)):
            clues[index] = replace(clue, cause=cause, line=f"{clue.line} {text.strip()}")


def _reported(seen: Clue) -> Clue | None:
    """An error that is not a Python exception: from native code, a launcher, the shell or a logger."""
    text = seen.line
    if "Could not find response key" in text[:300]:
        return replace(seen, cause=causes.TEMPLATE, line="Could not find response key", raised=False)
    if status := _POD_STATUS.match(text):
        return replace(seen, cause=causes.of_pod(status[1]), fatal=True)
    if "CUDA initialization: " in text and causes.of(text) is causes.DRIVER:
        # Only a warning, but what fails next, without a GPU, follows from it.
        return replace(seen, cause=causes.DRIVER, raised=False)
    if _NO_COMPILER.search(text):
        return replace(seen, cause=causes.COMPILER, raised=False)
    grave = _GRAVE.match(text)
    mild = _MILD.match(text)
    grave = grave if grave and not (mild and mild.end() < grave.end()) else None
    if _FATAL.match(text) or (_LAUNCHER.search(text) and (grave or "death signal" in text)):
        return replace(seen, cause=causes.of(text) or causes.EXCEPTION, fatal=True)
    if grave and not _HANDLED.search(text) and (cause := causes.of(text)):
        native = bool(re.match(r"\[[EF][\d ]", text)) and "socket.cpp" not in text
        return replace(seen, cause=cause, fatal=native, raised=native)
    if _PRINTED.match(text) and (cause := causes.of(text)):
        return replace(seen, cause=cause, raised=False)
    if "NCCL WARN" in text and (cause := causes.of(text)) and cause.depth == Depth.RESOURCE:
        return replace(seen, cause=cause, raised=False)
    return None
