"""The Hugging Face Trainer: its 4.x and 5.x records, the metrics block, train_results.json and trainer_state.json."""

import math
import re
from dataclasses import dataclass
from itertools import takewhile

from fms_perf.logs import lines
from fms_perf.logs.records import NUMBER, Loss, Series, fields

_BANNER = "***** train metrics *****"
_ROW = re.compile(
    rf"\s*([\w./-]+) *= *(?:(?:(\d{{1,6}}) days?, )?(\d{{1,6}}):(\d\d):(\d\d(?:\.\d+)?)|({NUMBER})(GF|MB)?|.*)"
)
_PLANNED = re.compile(r'Total optimization steps = ([\d,]{1,15})|"max_steps": ?"?(\d{1,12})')
_DONE = re.compile(r'"global_step": ?"?(\d{1,12})')
_RESUMED = re.compile(r"Continuing training from global step (\d{1,12})|Continuing training from checkpoint")
_SCALES = {"GF": 2**30, "MB": 2**20, None: 1}
_MOST_SUMMARIES = 4096


@dataclass(frozen=True)
class Summary:
    values: dict[str, float]
    source: str
    position: int
    form: str = ""
    """How it is written: as a block, in JSON or as a Python dictionary."""
    last_step: int = -1
    """Where the last training record in front of it is."""

    def repeats(self, earlier: list[Summary]) -> bool:
        """Whether this is the run of those summaries again: from another rank, or in another form."""
        peers = [other for other in earlier if other.source == self.source]
        if not peers:
            return True
        ours, theirs = self.values["train_runtime"], peers[0].values["train_runtime"]
        losses = self.values.get("train_loss", math.nan), peers[0].values.get("train_loss", math.nan)
        same_loss = any(map(math.isnan, losses)) or math.isclose(*losses, rel_tol=1e-3, abs_tol=1e-4)
        if all(other.form != self.form for other in peers) or 0 <= self.last_step < earlier[0].position:
            tolerance = 0.02  # one stretch of training is one run
        else:  # the logs of a run's pods may have been joined; summaries alone were pasted, one for each run
            tolerance = 0.001 if self.last_step >= 0 else 0
        return same_loss and abs(ours - theirs) <= tolerance * ours + 0.01 * bool(tolerance)


class Trainer:
    def __init__(self) -> None:
        self.series = Series(keep=False)
        self.planned: int | None = None
        self.began = -1
        """Where training was last announced."""
        self.resumed_from: int | None = None
        """The step of the checkpoint that it says it resumed from, or 0 if it does not name it."""
        self._done: int | None = None
        self._last_steps: list[int] = []
        self._summaries: list[Summary] = []

    def add(self, dictionaries: list[str], block: str, offset: int) -> None:
        self._last_steps = list(self.series.positions)
        steps = [text for text in dictionaries if "'loss': " in text and "'epoch': " in text]
        if len(steps) < len(dictionaries):
            steps += [text for text in dictionaries if '"loss":' in text and '"epoch":' in text]
        if len(steps) < len(dictionaries):
            known = set(steps)
            for text in [
                text for text in dictionaries if ("loss" in text or "train_runtime" in text) and text not in known
            ]:
                if "train_runtime" in text and _is_summary(values := _summary_fields(text)):
                    self._add_summaries(values, text, block, offset)
                elif "learning_rate" in text and "loss" in fields(text):
                    steps.append(text)
        if steps:
            self.series.add(steps, block, offset)
        if "*" in block:
            self._add_banners(block, offset)
        if not self.series.last or "*" in block or offset < 1 << 20:
            for resumed in _RESUMED.finditer(block, max(0, self.began - offset)):
                self.resumed_from = int(resumed[1] or 0)
        if done := _DONE.search(block, 0, 2000):
            self._done = int(done[1])
        if self._done is not None and (planned := _PLANNED.search(block)):
            self.planned = int(planned[2] or 0) or None

    def _add_summaries(self, values: dict[str, float], text: str, block: str, offset: int) -> None:
        if len(self._summaries) < _MOST_SUMMARIES:
            after = self._summaries[-1].position + 1 - offset if self._summaries else 0
            position = block.find(text, max(0, after))
            position = position if position >= 0 else max(0, block.rfind("train_runtime"))
            source = lines.split(lines.around(block, position))[0]
            form = "json" if '"' in text else "python"
            self._summaries.append(
                Summary(values, source, offset + position, form, self._step_before(block, position, offset))
            )

    def _add_banners(self, block: str, offset: int) -> None:
        if (began := block.rfind("***** Running training")) >= 0:
            self.began = offset + began
            self.resumed_from = None
            if planned := _PLANNED.search(block, began):
                self.planned = int((planned[1] or planned[2]).replace(",", "") or 0) or None
        position = -1
        while len(self._summaries) < _MOST_SUMMARIES and (position := block.find(_BANNER, position + 1)) >= 0:
            source = lines.split(lines.around(block, position))[0]
            if _is_summary(values := _block(block[position : position + 8000], source)):
                last_step = self._step_before(block, position, offset)
                self._summaries.append(Summary(values, source, offset + position, "block", last_step))

    def _step_before(self, block: str, position: int, offset: int) -> int:
        near = max(block.rfind(key, 0, position) for key in ("'loss': ", '"loss":'))
        return offset + near if near >= 0 else max([-1, *(at for at in self._last_steps if at < offset)])

    @property
    def finished(self) -> bool:
        """A trainer_state.json from the last checkpoint has no summary, but says that all steps are done."""
        return self.planned is not None and self._done is not None and self._done >= self.planned

    def runs(self) -> list[Summary]:
        """One summary for each run in the log: the master's figures, at the place of the first copy."""
        groups: list[list[Summary]] = []
        for summary in sorted(self._summaries, key=lambda summary: summary.position):
            if groups and summary.repeats(groups[-1]):
                groups[-1].append(summary)
            else:
                groups.append([summary])
        return [_merged(group) for group in groups]

    def losses(self) -> list[Loss]:
        last = [(fields(record), record) for record in self.series.last]
        return [Loss(value=it.get("loss"), gradient=it.get("grad_norm"), record=record) for it, record in last]

    def count(self) -> int:
        return self.series.count()


def _summary_fields(text: str) -> dict[str, float]:
    """W&B puts `train/` in front of the Trainer's names."""
    values = fields(text)
    return {name.removeprefix("train/"): value for name, value in values.items()} | {
        name: value for name, value in values.items() if not name.startswith("train/")
    }


def _is_summary(values: dict[str, float]) -> bool:
    # From transformers 4.52, step records may carry a running train_runtime.
    return "train_runtime" in values and bool({"train_loss", "train_samples_per_second"} & values.keys())


def _merged(group: list[Summary]) -> Summary:
    master = min((summary.source for summary in group), key=lines.master_first)
    values: dict[str, float] = {}
    for summary in sorted(group, key=lambda summary: summary.form == "block"):
        if summary.source == master:
            values = summary.values | values
    return Summary(values, master, group[0].position, last_step=group[0].last_step)


def _block(text: str, source: str) -> dict[str, float]:
    """The rows under the banner. Other output may come in between; the rows are those whose signs line up."""
    written = [line for writer, line in map(lines.split, text.split("\n")[1:]) if writer == source]
    rows = [row for line in takewhile(lambda line: "*****" not in line, written) if (row := _ROW.fullmatch(line))]
    values: dict[str, float] = {}
    for row in rows:
        name, days, hours, minutes, seconds, number, unit = row.groups()
        if not name.startswith("train_") and row[0].index("=") != rows[0][0].index("="):
            continue
        if hours:
            span = (int(days or 0) * 24 + int(hours)) * 3600 + int(minutes) * 60 + float(seconds)
            values.setdefault(name, round(span, 6))
        elif number:
            values.setdefault(name, float(number) * _SCALES[unit])
    return values
