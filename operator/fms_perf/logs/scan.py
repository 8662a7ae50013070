"""One pass over one log."""

import re
from pathlib import Path

from fms_perf.logs import blocks, lines, packages, progress
from fms_perf.logs.clues import Excerpts
from fms_perf.logs.instructlab import InstructLab
from fms_perf.logs.megatron import Megatron
from fms_perf.logs.probe import MARK, Records
from fms_perf.logs.trainer import Trainer

_BRACED = re.compile(r"\{[^}]*+\}")
_PROBE_RECORD = re.compile(re.escape(MARK) + "(.*)")


def _dictionaries(block: str) -> list[str]:
    """The innermost braces. Excluding one character is several times faster than excluding two."""
    found: list[str] = _BRACED.findall(block, 0, block.rfind("}") + 1)
    nested = found and block.count("{") > len(found)
    return [text[text.rfind("{") :] for text in found] if nested else found


class Scan:
    def __init__(self, path: Path, probe: Records) -> None:
        self.trainer, self._megatron, self._instructlab = Trainer(), Megatron(), InstructLab()
        self.packages: dict[str, str] = {}
        self.opening = ""
        """The start of the text."""
        self.size = 0
        self._probe, self._probed_steps = probe, [-1, -1]
        excerpts = Excerpts()
        for block in blocks.of(path):
            self.opening = self.opening or block.lstrip()[:50_000]
            before = self.progress
            block = self._add(block)
            excerpts.add(block, self.size, trained=self.progress != before)
            if max(before) < 0:  # packages are listed before training or after it
                self.packages |= packages.find(block)
            self.size += len(block)
        self.packages |= packages.find(excerpts.ending)
        self.clues = excerpts.clues()
        self.bar = progress.furthest(excerpts.ending)
        self.last_line = lines.split(excerpts.ending.rstrip()[-2000:].rpartition("\n")[2])[1]
        self.summaries = self.trainer.runs()

    def _add(self, block: str) -> str:
        if "@" in block and MARK in block:
            block = _PROBE_RECORD.sub(self._take_record, block)
        others = self._instructlab.add(_dictionaries(block), block, self.size)
        self.trainer.add(others, block, self.size)
        self._megatron.add(block, self.size)
        return block

    def _take_record(self, found: re.Match[str]) -> str:
        """Hands a record to the probe's reader, and blanks it so that no other reader takes it for its own."""
        if not self._probe.add(found[1].rstrip()):
            return found[0]
        if '"step"' in found[1][:40]:
            self._probed_steps = [self._probed_steps[1], self.size + found.start()]
        return " " * len(found[0])

    @property
    def format(self) -> Trainer | Megatron | InstructLab:
        """The reader that found training records."""
        return next((reader for reader in (self._megatron, self._instructlab) if reader.series.last), self.trainer)

    @property
    def progress(self) -> list[int]:
        """Where the last two signs that training went on are, or -1."""
        return sorted([*self._probed_steps, *self.format.series.positions])[-2:]

    @property
    def finished(self) -> bool:
        """A summary that more training follows belongs to an earlier run."""
        return self.format.finished or (bool(self.summaries) and self.summaries[-1].position > self.progress[0])
