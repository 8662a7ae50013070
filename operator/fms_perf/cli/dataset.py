"""Looks at the training data, through the code that feeds the trainer."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from fms_perf.errors import RunError, UsageError

if TYPE_CHECKING:
    from fms_perf.spec.workload import Workload

MOST_SAMPLES = 1_000_000

Output = Annotated[Literal["table", "json", "markdown"], Parameter(name=["--output", "-o"], help="The format.")]
Replication = Annotated[str, Parameter(env_var="DATASET_REPLICATION", help="Copies of the dataset, such as 0.1.")]

app = App(name="dataset", help="Tell which samples an iteration saw, or how large a dataset is.")


@app.command
def samples(
    *,
    iterations: Annotated[list[str], Parameter(consume_multiple=True)],
    batch_size: int,
    skip_train_iteration_range: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    dataset: str | None = None,
    dataset_replication: Replication = "1",
    seed: int = 42,
    output: Output = "table",
) -> None:
    """Tell which samples the built-in trainer's iterations train on, as positions in the training order, from 0.

    Parameters
    ----------
    iterations
        Iterations, from 1, such as 10-12 or 7.
    batch_size
        The global batch: per-device batch x accumulation x processes.
    skip_train_iteration_range
        Iterations whose batches were dropped, such as 2-4 7-11.
    dataset
        Also give the samples' rows in this dataset, from 0: synthetic, alpaca, or a JSON or JSONL file.
    seed
        The trial's seed, which decides the rows. It is among the trial's stored arguments.
    """
    if batch_size < 1:
        raise UsageError(f"--batch-size {batch_size}: a batch has at least one sample.")
    if dataset == "random-tokens":
        raise UsageError("--dataset random-tokens has no rows. Leave the flag out to get the positions.")
    spans = [_span(text) for text in iterations]
    if (count := batch_size * sum(map(len, spans))) > MOST_SAMPLES:
        raise UsageError(f"That is {count:,} samples, and the limit is {MOST_SAMPLES:,}. Ask for fewer iterations.")
    workload = _workload(dataset or "synthetic", dataset_replication, skip_train_iteration_range or ())
    answer = _ask(
        "samples",
        iterations=sorted({iteration for span in spans for iteration in span}),
        batch_size=batch_size,
        skips=workload.skip_train_iteration_range,
        dataset=dataset and workload.dataset.model_dump(),
        seed=seed,
    )
    rows = [
        [str(entry["iteration"]), f"{entry['samples'][0]}-{entry['samples'][-1]}"]
        + ([" ".join(map(str, entry["rows"]))] if dataset else [])
        for entry in answer
    ]
    _show(answer, ["iteration", "samples", "rows"] if dataset else ["iteration", "samples"], rows, output)


@app.command
def stats(
    dataset: str = "synthetic",
    *,
    dataset_replication: Replication = "1",
    model: str | None = None,
    text_field: str | None = None,
    output: Output = "table",
) -> None:
    """Count a dataset's rows and tokens after replication, before any row is cut to a maximum length.

    Parameters
    ----------
    dataset
        synthetic, random-tokens, alpaca, or a JSON or JSONL file.
    model
        Count with this model's tokenizer, for which transformers is fetched. By default a token is a word or a mark.
    text_field
        The key of a row's text, if it is not `output` or `text`.
    """
    spec = _workload(dataset, dataset_replication).dataset.model_dump()
    answer = _ask("stats", dataset=spec, model=model, args={"dataset_text_field": text_field})
    figures = {name.replace("_", " "): answer[name] for name in ("source_rows", "rows", "tokens")}
    figures |= {f"{name} length": answer["length"][name] for name in ("min", "median", "mean", "p95", "max")}
    _show(answer, list(figures), [[f"{value:,.0f}" for value in figures.values()]], output)


def _span(text: str) -> range:
    from fms_perf.spec.workload import iteration_range

    try:
        start, end = map(int, iteration_range(f"{text}-{text}" if text.isdigit() else text).split("-"))
    except ValueError as error:
        raise UsageError(f"--iterations: {error}.") from None
    return range(start, end + 1)


def _workload(source: str, replication: str, skips: Sequence[str] = ()) -> Workload:
    from pydantic import ValidationError

    from fms_perf.spec.files import describe
    from fms_perf.spec.workload import Workload

    fields = {"dataset": {"source": source, "replication": replication}, "skipTrainIterationRange": skips}
    try:
        return Workload.model_validate(fields)
    except ValidationError as error:
        raise UsageError(describe(error)) from None


def _ask(question: str, **request: Any) -> Any:
    import subprocess
    from importlib.resources import files

    command, env = [sys.executable, str(files("fms_perf") / "entrypoint" / "fmsperf_inspect.py"), question], None
    if request.get("model"):
        from uv import find_uv_bin

        from fms_perf.clients.releases import uv_environment

        # transformers belongs to the workload, so it is not installed beside us. A tokenizer needs no torch.
        tool = [find_uv_bin(), "tool", "run", "--quiet", "--python", sys.executable, "--with", "transformers", "python"]
        command, env = tool + command[1:], uv_environment()
    done = subprocess.run(command, input=json.dumps(request), env=env, capture_output=True, text=True)
    if done.returncode and done.stdout:
        raise UsageError(done.stdout.strip())
    if done.returncode:
        raise RunError(f"Cannot read the dataset: {' '.join(done.stderr.splitlines()[-1:])}")
    return json.loads(done.stdout)


def _show(answer: Any, header: list[str], rows: list[list[str]], output: str) -> None:
    if output == "json":
        print(json.dumps(answer))
        return
    from fms_perf.report import blocks, draw

    sys.stdout.write(draw([blocks.Table(header, rows)], output))
