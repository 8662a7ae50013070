"""One pass over one log."""

import re
from functools import cached_property
from pathlib import Path

from fms_perf.logs import blocks, environment, lines, memory, packages, progress
from fms_perf.logs.clues import Excerpts
from fms_perf.logs.memory import Reading
from fms_perf.logs.probe import MARK, Records
from fms_perf.logs.progress import Bar
from fms_perf.logs.progress import Reading as BarReading
from fms_perf.logs.steps import StepLines
from fms_perf.logs.trainer import Trainer
from fms_perf.trial import Environment

_BRACED = re.compile(r"\{[^}]*+\}")
_INNERMOST = re.compile(r"\{[^{}]*+\}")
_PROBE_RECORD = re.compile(re.escape(MARK) + "(.*)")
_THE_END = re.compile(
    r"(?i)\btrain(?:ing|er) (?:is |has )?(?:done|completed?|finished|ended)\b|\b(?:finished|done|completed) training\b"
    r"|Trainer\.fit` stopped|\b(?:total )?training time: \d"
)
# Memory is looked for in this much text from the first step on, and at the end.
_EARLY = 2 << 20


def _dictionaries(block: str) -> list[str]:
    """The innermost braces. Excluding one character is several times faster than excluding two."""
    texts: list[str] = _BRACED.findall(block, 0, block.rfind("}") + 1)
    if not texts or block.count("{") <= len(texts):
        return texts
    texts = [text[text.rfind("{") :] for text in texts]
    if "train_runtime" in block and not any("train_runtime" in text for text in texts):
        # A summary with dictionaries in it, as W&B saves it.
        for _ in range(3):
            block = _INNERMOST.sub(lambda inner: inner[0] if "train_runtime" in inner[0] else "null", block)
        texts += [text for text in _INNERMOST.findall(block) if "train_runtime" in text]
    return texts


class Scan:
    def __init__(self, path: Path, probe: Records) -> None:
        self.trainer, self.steps = Trainer(), StepLines()
        self.packages: dict[str, str] = {}
        self.opening = ""
        """The start of the text."""
        self.size = 0
        self._probe, self._probed_steps = probe, [-1, -1]
        self._early: list[tuple[int, str]] = []
        excerpts = Excerpts()
        for block in blocks.of(path):
            self.opening = self.opening or block.lstrip()[:50_000]
            before = self.progress
            block = self._add(block)
            excerpts.add(block, self.size, trained=self.progress != before)
            if max(before) < 0:  # packages are listed before training or after it
                self.packages |= packages.find(block)
            if max(self.progress) >= 0 and (not self._early or self.size - self._early[0][0] < _EARLY):
                self._early.append((self.size, block))
            self.size += len(block)
        self._ending = excerpts.ending
        self.text = excerpts.start_and_ending
        """All of a log, or the start and the end of a long one."""
        self.packages |= packages.find(self._ending)
        self.clues = excerpts.clues()
        self.last_line = lines.split(self._ending.rstrip()[-2000:].rpartition("\n")[2])[1]
        self.summaries = self.trainer.runs()

    def _add(self, block: str) -> str:
        if "@" in block and MARK in block:
            block = _PROBE_RECORD.sub(self._take_record, block)
        nothing_yet = not self.trainer.series.last and self._probed_steps[1] < 0
        others = self.steps.add(_dictionaries(block), block, self.size, search=nothing_yet)
        self.trainer.add(others, block, self.size)
        return block

    def _take_record(self, record: re.Match[str]) -> str:
        """Hands a record to the probe's reader, and blanks it so that no other reader takes it for its own."""
        if not self._probe.add(record[1].rstrip()):
            return record[0]
        if '"step"' in record[1][:40]:
            self._probed_steps = [self._probed_steps[1], self.size + record.start()]
        return " " * len(record[0])

    @property
    def format(self) -> Trainer | StepLines:
        """The reader whose records count. Beside the Trainer's, step lines are those of a library under it."""
        own = self.steps.series.last and (self.steps.are_records or not self.trainer.series.last)
        return self.steps if own else self.trainer

    @property
    def progress(self) -> list[int]:
        """Where the last two signs that training went on are, or -1."""
        return sorted([*self._probed_steps, *self.format.series.positions])[-2:]

    @cached_property
    def readings(self) -> list[BarReading]:
        return progress.readings_in(self.text)

    @cached_property
    def bar(self) -> Bar | None:
        return progress.of(self.readings, self.trainer.resumed_from or None)

    @cached_property
    def environment(self) -> Environment:
        return environment.find(self.text)

    @cached_property
    def finished(self) -> bool:
        """A summary that more training follows belongs to an earlier run."""
        if self.format.finished or (self.summaries and self.summaries[-1].position > self.progress[0]):
            return True
        if self.trainer.series.last or self._probed_steps[1] >= 0:
            return False  # the Trainer ends with a summary, and the probe with a record
        last = self.steps.series.last
        if last and _THE_END.search(self._ending.rpartition(last[-1])[2]):
            return True
        return bool(self.bar and self.bar.finished)

    def memory(self) -> list[Reading]:
        """What lines of text say. Before the first step they are about the model or the device, not about training."""
        if not self._early:
            return memory.in_text(self.text[self.bar.position if self.bar else 0 :], 0)
        offset, text = self._early[0][0], "".join(block for _, block in self._early)
        start = max(0, text.find(next(iter(self.format.series.first), "")))
        readings = memory.in_text(text[start:], offset + start)
        return readings + (memory.in_text(self._ending, self.size) if offset + len(text) < self.size else [])
