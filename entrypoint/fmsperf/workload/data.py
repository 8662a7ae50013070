"""Rows of training data. They are made or read one at a time, and replication is only arithmetic."""

from __future__ import annotations

import codecs
import heapq
import json
import os
import random
from array import array
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

from fmsperf.channel import Failure, not_covered
from fmsperf.workload.order import shuffled
from fmsperf.workload.vocabulary import WORDS

LABEL = "\n### Label:"
GENERATED = ("synthetic", "random-tokens")
MOST_COPIES = 10_000
MOST_SEARCHED, MOST_GENERATED_SEARCHED = 20_000_000, 500_000
Row = dict[str, Any]


class Synthetic:
    """Row i is the same in every trial. Lengths are log-normal, like those of instruction data."""

    def __init__(self, rows: int, length: int, spread: float) -> None:
        self._rows, self._length, self._spread = rows, length, spread

    def __len__(self) -> int:
        return self._rows

    def size(self, index: int) -> int:
        return self._words(random.Random(index)) if self._spread else self._length

    def _words(self, draw: random.Random) -> int:
        return max(2, round(self._length * draw.lognormvariate(0, self._spread)))

    def __getitem__(self, index: int) -> Row:
        draw = random.Random(index)
        words = draw.choices(WORDS, k=self._words(draw))
        cut = max(1, len(words) // 3)
        return {"output": f"### Input: {' '.join(words[:cut])}{LABEL} {' '.join(words[cut:])}"}


class JsonFile:
    """A JSON list of objects, or JSONL, of which only the places of the lines are held."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._offsets, self._lines, self._sizes = array("q"), array("q"), array("q")
        self._listed: list[Any] | None = None
        try:
            with Path(path).open("rb") as file:
                head = file.read(4096)
                if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise Failure(f"The dataset {path} is in UTF-16. Save it as UTF-8.")
                file.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
                if head[file.tell() :].lstrip().startswith(b"["):
                    self._listed = self._parse(file.read(), "")
                else:
                    self._index(file.tell(), file)
        except OSError as error:
            advice = "Name a JSON or JSONL file that the trial can reach, or synthetic, random-tokens or alpaca."
            raise Failure(f"Cannot read the dataset {path}: {error.strerror}. {advice}") from None

    def _index(self, offset: int, lines: Iterable[bytes]) -> None:
        for number, line in enumerate(lines, 1):
            if not line.isspace():
                self._offsets.append(offset)
                self._lines.append(number)
                self._sizes.append(len(line))
            offset += len(line)

    def __len__(self) -> int:
        return len(self._offsets if self._listed is None else self._listed)

    def size(self, index: int) -> int:
        return self._sizes[index] if self._listed is None else len(str(self._listed[index]))

    def __getitem__(self, index: int) -> Row:
        if self._listed is not None:
            row, place = self._listed[index], f", row {index + 1},"
        else:
            place = f", line {self._lines[index]},"
            with Path(self._path).open("rb") as file:
                file.seek(self._offsets[index])
                row = self._parse(file.readline(), place)
        if not isinstance(row, dict):
            raise Failure(f"The dataset {self._path}{place} is not a JSON object.")
        return row

    def _parse(self, data: bytes, place: str) -> Any:
        try:
            return json.loads(data)
        except ValueError as error:
            advice = "It must be a JSON list of objects, or hold one object a line."
            raise Failure(f"The dataset {self._path}{place} is not UTF-8 JSON: {error}. {advice}") from None


class Dataset:
    """The replicated dataset: whole copies of the rows, and then the first rows of one more."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.rows: Synthetic | JsonFile
        if spec["source"] == "synthetic":
            self.rows = Synthetic(spec["rows"], spec["length"] or 64, spread=0.4)
        elif spec["source"] == "random-tokens":
            self.rows = Synthetic(spec["rows"], spec["length"] or 512, spread=0)
        else:
            self.rows = JsonFile(spec["source"])
        # In floats, 1.2 copies of 52,000 rows come out one row short.
        self.size = int(len(self.rows) * Decimal(str(spec["replication"])))
        if not self.size:
            counted = f"{len(self.rows)} rows at replication {spec['replication']}"
            raise Failure(f"The dataset {spec['source']} leaves nothing to train on: {counted}.")

    def row_at(self, position: int, seed: int) -> int:
        """The row of the source at this place in the training order."""
        return shuffled(position, self.size, seed) % len(self.rows)

    def longest(self, count: int) -> list[int]:
        """The rows of the source with the most text. Empty if all are alike."""
        distinct = min(len(self.rows), self.size)
        searched = min(distinct, MOST_GENERATED_SEARCHED if isinstance(self.rows, Synthetic) else MOST_SEARCHED)
        sizes = array("q", map(self.rows.size, range(searched)))
        if min(sizes) == max(sizes):
            return []
        if searched < distinct:
            not_covered(f"the longest row, beyond the first {searched:,} of the dataset")
        return heapq.nlargest(count, range(searched), key=sizes.__getitem__)

    def write(
        self, path: Path, convert: bool, sample: int | None = None, seed: int = 0, also: Iterable[int] = ()
    ) -> None:
        """Writes JSONL: all of it, or if that is smaller a seeded sample, followed by the rows `also`."""
        indices: Iterable[int]
        if sample is not None and sample < self.size:
            indices = [*(self.row_at(position, seed) for position in range(sample)), *also]
        else:
            indices = (index % len(self.rows) for index in range(self.size))
        with path.open("w") as file:
            for index in indices:
                row = self.rows[index]
                file.write(json.dumps(converted(row) if convert else row) + "\n")


def replication(spec: dict[str, Any]) -> str:
    """DATASET_REPLICATION wins over the settings, so that a rendered manifest can be edited."""
    text = os.environ.get("DATASET_REPLICATION", "").strip() or str(spec["replication"])
    try:
        if 0 < Decimal(text) <= MOST_COPIES:
            return text
    except ArithmeticError:
        pass
    raise Failure(f"DATASET_REPLICATION is {text!r}. It must be a number above 0 and at most {MOST_COPIES}.")


def converted(row: Row) -> Row:
    """Alpaca rows, chats, prompts with completions and plain texts become one `output` text. Other rows stay."""
    turns = _turns(row)
    prompts = [f"### {speaker.title()}: {text}" for speaker, text in turns[:-1] if text]
    text = turns[-1][1]
    if not isinstance(text, str):
        return row
    return {"output": text if LABEL in text else "\n".join(prompts) + f"{LABEL} {text}"}


def _turns(row: Row) -> list[tuple[str, Any]]:
    """Who says what. The last is the answer."""
    parts: list[Any] = (
        [row["prompt"], row["completion"]] if {"prompt", "completion"} <= row.keys() else [row.get("messages")]
    )
    if all(isinstance(part, list) and part and all(isinstance(turn, dict) for turn in part) for part in parts):
        return [(str(turn.get("role", "user")), _text(turn.get("content"))) for part in parts for turn in part]
    if len(parts) == 2:
        return [("input", parts[0]), ("output", parts[1])]
    return [*((key, row.get(key)) for key in ("instruction", "input")), ("output", row.get("output", row.get("text")))]


def _text(content: Any) -> str:
    """A message's content is a text, a list of typed parts, or nothing beside a tool call."""
    if isinstance(content, list):
        return " ".join(str(part.get("text", "")) if isinstance(part, dict) else str(part) for part in content)
    return str(content or "")


def prompt_and_answer(row: Row, args: dict[str, Any]) -> tuple[str, str]:
    """The part of a row that is only read, and the part that is trained on."""
    field = args.get("dataset_text_field") or "output"
    text = (converted(row) if field == "output" else row).get(field)
    if not isinstance(text, str):
        keys = ", ".join(row)
        raise Failure(f"A row of the dataset has no text under `{field}`, only: {keys}. Set args.dataset_text_field.")
    prompt, label, answer = text.rpartition(args.get("response_template") or LABEL)
    return prompt + label, answer
