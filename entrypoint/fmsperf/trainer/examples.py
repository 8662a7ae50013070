"""Rows as token ids: what the built-in trainer trains on, and what `fms-perf dataset stats` counts."""

from __future__ import annotations

import functools
import random
from array import array
from typing import Any, Callable

from fmsperf.workload import vocabulary
from fmsperf.workload.data import Dataset, prompt_and_answer

IGNORED = -100
Example = tuple["array[int]", "array[int]"]
"""The tokens that are read, and the tokens that are trained on."""


def tokenizer_of(model: str, **options: Any) -> dict[str, Any]:
    """The arguments with which `Examples` uses a model's own tokenizer."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model, **options)
    encode = functools.partial(tokenizer.encode, add_special_tokens=False, verbose=False)
    return {"encode": encode, "eos": tokenizer.eos_token_id}


class Examples:
    def __init__(
        self,
        spec: dict[str, Any],
        args: dict[str, Any],
        limit: int,
        encode: Callable[[str], list[int]] = vocabulary.encode,
        eos: int | None = vocabulary.EOS,
        vocabulary_size: int = vocabulary.VOCABULARY_SIZE,
        seq2seq: bool = False,
    ) -> None:
        self.dataset = Dataset(spec)
        self.endless = spec["source"] == "random-tokens"
        self._spec, self._args, self._limit, self._seq2seq = spec, args, limit, seq2seq
        self._encode, self._end, self._tokens = encode, [] if eos is None else [eos], range(vocabulary_size)
        self._prepared: dict[int, Example] = {}

    def prepare(self, row: int) -> None:
        """Tokenises a row ahead of training, so that the steps do not pay for it."""
        self._prepared[row] = self[row]

    def __getitem__(self, row: int) -> Example:
        return self._prepared.get(row) or self.make(row)

    def make(self, row: int) -> Example:
        prompt, answer = self._random(row) if self.endless else self._read(row)
        # A long prompt loses its start. A row that lost its whole answer would have no loss.
        answer = answer[: self._limit if self._seq2seq else max(self._limit - len(prompt), (self._limit + 1) // 2)]
        room = self._limit if self._seq2seq else self._limit - len(answer)
        return array("i", prompt[max(0, len(prompt) - room) :]), array("i", answer)

    def features(self, row: int) -> dict[str, list[int]]:
        prompt, answer = (part.tolist() for part in self[row])
        if self._seq2seq:
            return {"input_ids": prompt, "labels": answer}
        return {"input_ids": prompt + answer, "labels": [IGNORED] * len(prompt) + answer}

    def _read(self, index: int) -> tuple[list[int], list[int]]:
        row = self.dataset.rows[index]
        if "input_ids" in row and self._seq2seq:
            return row["input_ids"], row.get("labels") or row["input_ids"]
        if "input_ids" in row:
            read_only = next((at for at, label in enumerate(row.get("labels", [])) if label != IGNORED), 0)
            return row["input_ids"][:read_only], row["input_ids"][read_only:]
        prompt, answer = prompt_and_answer(row, self._args)
        return self._encode(prompt) or self._end, self._encode(answer) + self._end

    def _random(self, index: int) -> tuple[list[int], list[int]]:
        draw = random.Random(index)
        tokens = draw.choices(self._tokens, k=self._spec["length"] or 512)
        return (tokens, draw.choices(self._tokens, k=self._spec["targetLength"])) if self._seq2seq else ([], tokens)
