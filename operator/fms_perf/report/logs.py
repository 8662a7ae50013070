"""What `parse` read in each log."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from fms_perf import report, units
from fms_perf.judge.measuring import figures
from fms_perf.judge.recorded import lengths
from fms_perf.report import export
from fms_perf.report.blocks import Block, Bullets, Table
from fms_perf.trial import Measurement

Parsed = Sequence[tuple[str, Measurement]]
_IN_JSON = {"outcome", "evidence", "advice", "metrics", "steps", "planned_steps", "packages", "environment", "notes"}
# What a summary says wrongly, by the kind of the note that explains it.
_UNTRUE = {"resumed": ("step_time", "loss"), "part-of-a-run": ("loss",)}
_FIGURES = ("step_time", "gpu_memory", "host_memory", "loss")


def render(parsed: Parsed, output: str) -> str:
    if output == "json":
        return json.dumps([_entry(name, run) for name, run in parsed], indent=2) + "\n"
    if output == "csv":
        return export.of_records(
            [
                {
                    "file": name,
                    "outcome": run.outcome,
                    "steps": run.steps,
                    **(run.metrics if "train_runtime" in run.metrics else _figures(run)),
                }
                for name, run in parsed
            ]
        )
    return report.draw(_blocks(parsed), output)


def _entry(name: str, run: Measurement) -> dict[str, Any]:
    return {"format": 1, "file": name, **run.model_dump(mode="json", include=_IN_JSON), "figures": _figures(run)}


def _figures(run: Measurement) -> dict[str, float]:
    known = figures.of(run).known()
    untrue = {name for note in run.notes if not run.probed for name in _UNTRUE.get(note.kind, ())}
    own = {name: known[name] for name in _FIGURES if name in known.keys() - untrue}
    return own if "step_time" in known else lengths.rates(run) | own


def _blocks(parsed: Parsed) -> Iterator[Block]:
    shown = [{"run_time": figures.of(run).run_time, **_figures(run)} for _, run in parsed]
    names = [name for name in ("run_time", *lengths.RATES, *_FIGURES) if any(own.get(name) for own in shown)]
    rows = [
        [file, run.outcome, f"{run.steps:,}", *(units.figure(name, own.get(name)) for name in names)]
        for (file, run), own in zip(parsed, shown, strict=True)
    ]
    yield Table(["file", "outcome", "records", *map(units.label, names)], rows)
    if remarks := [f"{file}: {remark}" for file, run in parsed for remark in _remarks(run)]:
        yield Bullets(remarks)


def _remarks(run: Measurement) -> Iterator[str]:
    if run.evidence:
        yield run.evidence
    if run.advice:
        yield run.advice
    yield from (note.message for note in run.notes)
    if run.packages:
        main = [name for name in ("torch", "transformers", "accelerate", "trl", "peft") if name in run.packages]
        among = f", with {', '.join(f'{name} {run.packages[name]}' for name in main)}" if main else ""
        yield f"{units.count(len(run.packages), 'package')}{among}."
