"""What a trial trains. The entrypoint receives this model as JSON."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fms_perf.spec.fields import Arguments, Environment, Model, Text


def iteration_range(text: str) -> str:
    found = re.fullmatch(r"([0-9]{1,12})-([0-9]{1,12})", text)
    if not found:
        raise ValueError(f"{text!r} is not a range of iterations; write START-END, such as 2-4, or 2-2 for one")
    if not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"{text!r} is not a range of iterations; they count from 1, and END is at least START")
    return text


IterationRange = Annotated[Text, BeforeValidator(str), AfterValidator(iteration_range)]


class Dataset(Model):
    source: Text = "synthetic"
    """`synthetic` (seeded rows of varied length), `random-tokens` (endless, of fixed length), `alpaca`, or the path
    or URL of a JSON or JSONL file."""
    replication: float = Field(1, gt=0, le=10_000)
    """DATASET_REPLICATION: this many whole copies of the rows, then the fraction that is left."""
    rows: int = Field(52_002, ge=1, le=100_000_000)
    """Rows of a synthetic dataset, before replication."""
    length: int | None = Field(None, ge=2, le=1_000_000)
    """Tokens a generated row: the median for `synthetic` (64 by default), exactly for `random-tokens` (512)."""
    target_length: int = Field(64, ge=1, le=1_000_000)
    """Tokens of the target that `random-tokens` gives a sequence-to-sequence model."""


class Workload(Model):
    trainer: Literal["fms", "builtin", "command"] | None = None
    """`fms`: the image's fms-hf-tuning launcher, the default for images. `builtin`: a plain Hugging Face Trainer, the
    default on this machine. `command`: anything."""
    command: tuple[str, ...] = Field((), max_length=1024)
    """The program and its arguments. Implies `trainer: command`; `args` are appended as `--name value`."""
    model: Text | None = None
    """A hub name or a folder. By default a small, randomly initialised Llama."""
    model_settings: Arguments = Field({}, alias="modelConfig")
    """Overrides for the model's config.json, such as `hidden_size`."""
    random_weights: bool = False
    """Build the model from its config alone, without fetching its weights."""
    dataset: Dataset = Dataset()
    """The training data."""
    args: Arguments = {}
    """Trainer arguments."""
    env: Environment = {}
    """Environment variables of the trainer."""
    files: dict[Text, str] = {}
    """Text by path, for files that the command, `args` or the dataset name and the pod lacks."""
    origin: Text | None = None
    """The job that this was taken from. A trial then adds no defaults, and keeps away from that job's output."""
    gpus: int = Field(1, ge=0, le=64)
    """GPUs a node, with one training process for each. 0 is one process without a GPU."""
    nodes: int = Field(1, ge=1, le=1024)
    """Nodes a trial, with one pod on each."""
    skip_train_iteration_range: tuple[IterationRange, ...] = Field((), max_length=1024)
    """Inclusive ranges such as `2-4`, whose batches the built-in trainer draws and drops."""
