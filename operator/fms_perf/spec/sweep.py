"""How a sweep ranks its variants, and the sweep that a command line of trainer-benchmark.py means."""

import itertools
import math
import re
import shlex
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from fms_perf.errors import UsageError
from fms_perf.spec.fields import Model, Text

MAX_VARIATIONS = 4096
NO_ARGUMENTS = "(none)"
"""The name of the empty variation."""
_LAUNCHERS = re.compile(r"(.*/)?(python[\d.]*|torchrun|accelerate|deepspeed)")


class Sweep(Model):
    target: Text = "train_samples_per_second"
    """The key of all_results.json to rank by."""
    better: Literal["higher", "lower"] | None = None
    """By default `lower` for times, losses and memory, else `higher`."""
    report: tuple[Text, ...] = Field((), max_length=64)
    """Other metrics to show."""
    base: Text | None = None
    """The variant to compare with. By default the one with the lowest target."""
    repeats: int | None = Field(None, ge=1, le=1000)
    """Runs of each. By default, until it clearly cannot win."""
    words: dict[str, tuple[str, ...]] = Field({})
    """What to append to `workload.command`, by variant name."""

    @property
    def lower_is_better(self) -> bool:
        if self.better:
            return self.better == "lower"
        words = set(self.target.lower().split("_"))
        costs = {"runtime", "time", "seconds", "latency", "loss", "perplexity", "mem", "memory"}
        return bool(words & costs) and "second" not in words


def from_command_line(base_cmd: str, dimensions: Sequence[str], base: str | None) -> dict[str, Any]:
    """The command, the words of each variation by its name, and the name of the base variation."""
    command = _split(base_cmd, "--base-cmd")
    if not command:
        raise UsageError("--base-cmd is empty; give the script and the arguments that do not change.")
    if not _LAUNCHERS.fullmatch(command[0]):
        command.insert(0, "python")
    alternatives = [[_split(text, "--variations") for text in dimension.split("|")] for dimension in dimensions]
    if math.prod(map(len, alternatives)) > MAX_VARIATIONS:
        raise UsageError(f"--variations multiply to more than the limit of {MAX_VARIATIONS:,}. Vary less at a time.")
    variations: dict[str, list[str]] = {}
    for parts in itertools.product(*alternatives):
        words = [word for part in parts for word in part]
        if _name(words) in variations:
            raise UsageError(f"--variations yield {_name(words)!r} twice. To repeat it, use --repeat-times.")
        variations[_name(words)] = _without_output(words)
    if base is not None and (base := _name(_split(base, "--base-variation"))) not in variations:
        known = ", ".join(map(repr, itertools.islice(variations, 8))) + ", ..." * (len(variations) > 8)
        raise UsageError(f"--base-variation {base!r} is none of the variations: {known}.")
    return {"command": [*_without_output(command), "--output_dir", "{output_dir}"], "words": variations, "base": base}


def _split(text: str, flag: str) -> list[str]:
    try:
        # Inside single quotes, the shell leaves the backslashes that continue lines.
        return shlex.split(re.sub(r"\\[ \t]*(\r?\n|$)", " ", text))
    except ValueError as error:
        raise UsageError(f"{flag}: {error}" + f" in {text!r:.200}" * (flag != "--base-cmd") + ".") from None


def _name(words: Sequence[str]) -> str:
    return shlex.join(words) or NO_ARGUMENTS


def _without_output(words: Sequence[str]) -> list[str]:
    """Every trial writes to a new folder, so there is nothing to overwrite; transformers 5 refuses that flag."""
    kept, dropping = [], False
    for word in words:
        if word.startswith("-") or not dropping:
            flag, equals, _ = word.partition("=")
            ours = word.startswith("--") and flag[2:].replace("-", "_") in ("output_dir", "overwrite_output_dir")
            dropping = ours and not equals
            kept += [] if ours else [word]
        else:
            dropping = False
    return kept
