"""Answers `fms-perf dataset` with the code that feeds the trainer. Reads a JSON request, and prints a JSON answer."""

from __future__ import annotations

import bisect
import itertools
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from fmsperf.channel import Failure
from fmsperf.trainer.examples import Examples, tokenizer_of
from fmsperf.workload import cache
from fmsperf.workload.data import Dataset
from fmsperf.workload.order import Skips


def samples(request: dict[str, Any]) -> list[dict[str, Any]]:
    skips = Skips(request["skips"])
    dataset = Dataset(request["dataset"]) if request["dataset"] else None
    answer = []
    for iteration in request["iterations"]:
        positions = list(skips.samples(iteration, request["batch_size"]))
        rows = {"rows": [dataset.row_at(position, request["seed"]) for position in positions]} if dataset else {}
        answer.append({"iteration": iteration, "samples": positions, **rows})
    return answer


def stats(request: dict[str, Any]) -> dict[str, Any]:
    try:
        tokenizer = tokenizer_of(request["model"]) if request["model"] else {}
    except (OSError, ValueError) as error:
        raise Failure(f"Cannot load the tokenizer of {request['model']}: {' '.join(str(error).split())}") from None
    examples = Examples(request["dataset"], request["args"], sys.maxsize, **tokenizer)
    size, distinct = examples.dataset.size, len(examples.dataset.rows)
    copies, left_over = divmod(size, distinct)
    counts: Counter[int] = Counter()
    for row in range(min(size, distinct)):
        counts[sum(map(len, examples[row]))] += copies + (row < left_over)
    lengths = sorted(counts)
    below = list(itertools.accumulate(counts[length] for length in lengths))
    shares = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}
    tokens = sum(length * count for length, count in counts.items())
    quantiles = {name: lengths[bisect.bisect_left(below, share * size)] for name, share in shares.items()}
    return {"source_rows": distinct, "rows": size, "tokens": tokens, "length": {"mean": tokens / size, **quantiles}}


def main() -> int:
    request = json.load(sys.stdin)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if spec := request["dataset"]:
                spec["source"] = cache.dataset(spec["source"], Path(scratch))
            json.dump((samples if sys.argv[1] == "samples" else stats)(request), sys.stdout)
    except Failure as failure:
        print(failure)
        return 2
    return 0
