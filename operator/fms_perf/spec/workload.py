"""What a trial trains. The entrypoint receives this model as JSON."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fms_perf.spec.fields import Arguments, Environment, Model, Text


def iteration_range(text: str) -> str:
    bounds = re.fullmatch(r"([0-9]{1,12})-([0-9]{1,12})", text)
    if not bounds:
        raise ValueError(f"{text!r} is not a range of iterations; write START-END, such as 2-4, or 2-2 for one")
    if not 1 <= int(bounds[1]) <= int(bounds[2]):
        raise ValueError(f"{text!r} is not a range of iterations; they count from 1, and END is at least START")
    return text


IterationRange = Annotated[Text, BeforeValidator(str), AfterValidator(iteration_range)]


class Dataset(Model):
    source: Text = "synthetic"
    """`synthetic`, `random-tokens`, `alpaca`, or the path or URL of JSON or JSONL."""
    replication: float = Field(1, gt=0, le=10_000)
    """Copies of the rows, such as 0.1 or 2.5."""
    rows: int = Field(52_002, ge=1, le=100_000_000)
    """Synthetic rows, before replication."""
    length: int | None = Field(None, ge=2, le=1_000_000)
    """Tokens a generated row. The default depends on the source and the device."""
    target_length: int = Field(64, ge=1, le=1_000_000)
    """Tokens of a sequence-to-sequence target in `random-tokens`."""


class Workload(Model):
    trainer: Literal["fms", "builtin", "command"] | None = None
    """By default `fms` for images and fms-hf-tuning packages, else `builtin`."""
    command: tuple[str, ...] = Field((), max_length=1024)
    """Your program. `args` are appended as `--name value`."""
    model: Text | None = None
    """A hub name or a folder. By default a random Llama."""
    model_settings: Arguments = Field({}, alias="modelConfig")
    """Overrides for its config.json."""
    random_weights: bool = False
    """Build it from its config alone."""
    dataset: Dataset = Dataset()
    """The training data."""
    args: Arguments = {}
    """Trainer arguments."""
    env: Environment = {}
    """The trainer's environment."""
    files: dict[Text, str] = {}
    """Text by path, for named files that the pod lacks."""
    origin: Text | None = None
    """The real job that this is. Trials add no defaults, and leave its output and trackers alone."""
    gpus: int = Field(1, ge=0, le=64)
    """GPUs, and so processes, a node. 0 is one CPU process."""
    nodes: int = Field(1, ge=1, le=1024)
    """Pods a trial."""
    skip_train_iteration_range: tuple[IterationRange, ...] = Field((), max_length=1024)
    """Ranges such as `2-4`, whose batches `builtin` drops."""
