"""The Hugging Face Trainer: its 4.x and 5.x records, the metrics block, train_results.json and trainer_state.json."""

import math
import re
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from fms_perf.logs import lines
from fms_perf.logs.records import NUMBER, Loss, Series, fields
from fms_perf.trial import Rank

_BANNER = "***** train metrics *****"
_ROW = re.compile(
    rf"\s*([\w./-]+) *= *(?:(?:(\d{{1,6}}) days?, )?(\d{{1,6}}):(\d\d):(\d\d(?:\.\d+)?)|({NUMBER})(GF|MB)?|.*)"
)
_PLANNED = re.compile(r'Total optimization steps = ([\d,]{1,15})|"max_steps": ?"?(\d{1,12})')
_DONE = re.compile(r'"global_step": ?"?(\d{1,12})')
_SCALES = {"GF": 2**30, "MB": 2**20, None: 1}
_MOST_SUMMARIES = 4096


@dataclass(frozen=True)
class Summary:
    values: dict[str, float]
    source: str
    position: int
    is_block: bool = False

    def repeats(self, other: "Summary") -> bool:
        """Whether this is the same run again: from another rank, or in another form."""
        ours, theirs = self.values["train_runtime"], other.values["train_runtime"]
        losses = self.values.get("train_loss", math.nan), other.values.get("train_loss", math.nan)
        same_loss = any(map(math.isnan, losses)) or math.isclose(*losses, rel_tol=1e-3, abs_tol=1e-4)
        return self.source != other.source or (same_loss and math.isclose(ours, theirs, rel_tol=0.02, abs_tol=0.01))


class Trainer:
    def __init__(self) -> None:
        self.series = Series(keep=False)
        self.planned: int | None = None
        self.began = -1
        """Where training was last announced."""
        self.resumed = False
        self._done: int | None = None
        self._summaries: list[Summary] = []

    def add(self, dictionaries: list[str], block: str, offset: int) -> None:
        steps = [text for text in dictionaries if "'loss': " in text and "'epoch': " in text]
        if len(steps) < len(dictionaries):
            steps += [text for text in dictionaries if '"loss":' in text and '"epoch":' in text]
        if len(steps) < len(dictionaries):
            known = set(steps)
            for text in [
                text for text in dictionaries if ("loss" in text or "train_runtime" in text) and text not in known
            ]:
                if "train_runtime" in text and _is_summary(values := fields(text)):
                    self._add_summaries(values, text, block, offset)
                elif "learning_rate" in text and "loss" in fields(text):
                    steps.append(text)
        if steps:
            self.series.add(steps, block, offset)
        if "*" in block:
            self._add_banners(block, offset)
        if done := _DONE.search(block, 0, 2000):
            self._done = int(done[1])
        if self._done is not None and (planned := _PLANNED.search(block)):
            self.planned = int(planned[2] or 0) or None

    def _add_summaries(self, values: dict[str, float], text: str, block: str, offset: int) -> None:
        if len(self._summaries) < _MOST_SUMMARIES:
            after = self._summaries[-1].position + 1 - offset if self._summaries else 0
            position = max(0, block.find(text, max(0, after)))
            source = lines.split(lines.around(block, position))[0]
            self._summaries.append(Summary(values, source, offset + position))

    def _add_banners(self, block: str, offset: int) -> None:
        if (began := block.find("***** Running training")) >= 0:
            self.began = offset + began
            self.resumed = "Continuing training from" in block[began : began + 4000]
            if planned := _PLANNED.search(block, began):
                self.planned = int((planned[1] or planned[2]).replace(",", "") or 0) or None
        position = -1
        while len(self._summaries) < _MOST_SUMMARIES and (position := block.find(_BANNER, position + 1)) >= 0:
            source = lines.split(lines.around(block, position))[0]
            if _is_summary(values := _block(block[position : position + 8000], source)):
                self._summaries.append(Summary(values, source, offset + position, is_block=True))

    @property
    def finished(self) -> bool:
        """A trainer_state.json from the last checkpoint has no summary, but says that all steps are done."""
        return self.planned is not None and self._done is not None and self._done >= self.planned

    def runs(self) -> list[Summary]:
        """One summary for each run in the log: the master's figures, at the place of the first copy."""
        groups: list[list[Summary]] = []
        for summary in sorted(self._summaries, key=lambda summary: summary.position):
            peers = [other for other in groups[-1] if other.source == summary.source] if groups else []
            if groups and summary.repeats(peers[0] if peers else groups[-1][0]):
                groups[-1].append(summary)
            else:
                groups.append([summary])
        return [_merged(group) for group in groups]

    def losses(self) -> list[Loss]:
        found = [(fields(record), record) for record in self.series.last]
        return [Loss(value=it.get("loss"), gradient=it.get("grad_norm"), record=record) for it, record in found]

    def fields(self) -> dict[str, Any]:
        return {"planned_steps": self.planned}


def memory(metrics: dict[str, float]) -> list[Rank]:
    """Peak memory, from the keys that `skip_memory_metrics: false` adds."""
    peaks = {}
    for device, name in ("gpu", "peak_gpu_memory"), ("cpu", "peak_host_memory"):
        keys = f"before_init_mem_{device}", f"init_mem_{device}_alloc_delta", f"train_mem_{device}_alloc_delta"
        if (peak := metrics.get(f"train_mem_{device}_peaked_delta")) is not None:
            peaks[name] = int(peak + sum(metrics.get(key, 0) for key in keys))
    return [Rank.model_validate(peaks)] if peaks else []


def _is_summary(values: dict[str, float]) -> bool:
    # From transformers 4.52, step records may carry a running train_runtime.
    return "train_runtime" in values and bool({"train_loss", "train_samples_per_second"} & values.keys())


def _merged(group: list[Summary]) -> Summary:
    master = min((summary.source for summary in group), key=lines.master_first)
    values: dict[str, float] = {}
    for summary in sorted(group, key=lambda summary: summary.is_block):
        if summary.source == master:
            values = summary.values | values
    return Summary(values, master, group[0].position)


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
