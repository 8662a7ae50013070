"""What a trial trains. The entrypoint receives this model as JSON."""

from typing import Literal

from pydantic import Field

from fms_perf.spec.fields import Arguments, Environment, Model, Text


class Dataset(Model):
    source: Text = "synthetic"
    """`synthetic` (seeded rows of varied length), `random-tokens` (endless, of fixed length), `alpaca`, or the path
    of a JSON or JSONL file."""
    replication: float = Field(1, gt=0, le=10_000)
    """DATASET_REPLICATION: this many whole copies of the rows, then the fraction that is left."""
    rows: int = Field(52_002, ge=1, le=100_000_000)
    """Rows of a synthetic dataset, before replication."""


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
    gpus: int = Field(1, ge=0, le=64)
    """GPUs a node, with one training process for each. 0 is one process without a GPU."""
    nodes: int = Field(1, ge=1, le=1024)
    """Nodes a trial, with one pod on each."""
    skip_train_iteration_range: tuple[Text, ...] = Field((), max_length=1024)
    """Inclusive ranges such as `2-4`, whose batches the built-in trainer draws and drops."""
