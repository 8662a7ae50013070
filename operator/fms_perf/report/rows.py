"""Two tables compared: the verdict, the counts, then the rows, those that lost their result first."""

from collections.abc import Iterator, Sequence

from fms_perf import units
from fms_perf.report.blocks import Block, Bullets, Heading, Paragraph, Table
from fms_perf.report.comparisons import differing
from fms_perf.result.model import Result
from fms_perf.result.table import Row, TableDiff, is_lost

_BRIEF = 300
_MOST = 5000
_SHORT = {
    "model_name_or_path": "model",
    "num_gpus": "gpus",
    "per_device_train_batch_size": "batch",
    "peft_method": "peft",
    "train_tokens_per_second": "tokens/s",
    "train_samples_per_second": "samples/s",
    "train_steps_per_second": "steps/s",
}


def blocks(result: Result) -> list[Block]:
    if not (diff := result.table):
        return []
    before, after = (sum(row["runs"][side] for row in diff.rows) for side in (0, 1))
    tally = ", ".join(f"{count:,} {status}" for status, count in diff.counts.items() if count)
    key = f", matched by {', '.join(diff.key)}" if diff.key else ""
    shown: list[Block] = [
        Paragraph(f"{diff.verdict.capitalize()}: {_sentence(diff)}", diff.verdict),
        *_rows(diff),
        Paragraph(
            f"{units.count(len(diff.rows), 'row')}: {tally}. "
            f"They stand for {before:,} in {diff.tables[0]} and {after:,} in {diff.tables[1]}{key}."
        ),
    ]
    if diff.findings:
        shown += Heading("Findings"), Bullets([f"{each.message} {each.next_step}".strip() for each in diff.findings])
    if diff.packages:
        shown += Heading("What differs"), differing("Package", diff.packages)
    return shown


def _sentence(diff: TableDiff) -> str:
    counts, limit = diff.counts, f"{diff.threshold * 100:g}%"
    parts = {
        "newly without a result": counts["newly-failing"],
        "missing that had a result": sum(map(is_lost, diff.rows)) - counts["newly-failing"],
        f"worse by over {limit}": counts["regression"],
    }
    if not any(parts.values()):
        parts = {"with a figure that is gone, or changed and is not understood": counts.get("inconclusive", 0)}
    if not any(parts.values()):
        parts = {"fixed": counts["fixed"], f"better by over {limit}": counts["improvement"]}
    if said := [f"{units.count(count, 'row')} {what}" for what, count in parts.items() if count]:
        return f"{', '.join(said)}."
    if not counts["unchanged"]:
        return "no row has a result in both tables."
    return f"every row with results is within {limit}, judged on {', '.join(diff.judged)}."


def _rows(diff: TableDiff) -> Iterator[Block]:
    """Key columns in which all rows agree stand above the table."""
    rows = diff.rows[:_MOST]
    shared = [
        name
        for name in diff.key
        if len(diff.rows) > 1 and all(row["key"][name] == rows[0]["key"][name] for row in diff.rows)
    ]
    names = [name for name in diff.key if name not in shared]
    if shared:
        yield Paragraph(f"With {units.cell({name: rows[0]['key'][name] for name in shared})}:")
    cells = [[row["status"], *(str(row["key"][name]) for name in names), _detail(row, diff.judged)] for row in rows]
    yield Table(["status", *(_SHORT.get(name, name) for name in names), "why"], cells, brief=_BRIEF)
    if len(diff.rows) > _MOST:
        yield Paragraph(f"The {len(diff.rows) - _MOST:,} rows after those are only in -o json and -o csv.")


def _detail(row: Row, judged: Sequence[str]) -> str:
    """What gave the row its status."""
    metrics = [(name, row["metrics"][name]) for name in judged if name in row["metrics"]]
    if row["status"] in ("regression", "improvement", "unchanged"):
        moved = [(name, metric) for name, metric in metrics if metric["verdict"] == row["status"]]
        named = moved[:1] if row["status"] != "regression" else moved
        return ", ".join(f"{_SHORT.get(name, name)} {units.percent(metric['change'])}" for name, metric in named)
    if row["reason"] and row["status"] != "newly-failing":
        return row["reason"]
    had = row["status"] in ("missing", "newly-failing")
    figures = [(name, metric["baseline" if had else "candidate"]) for name, metric in metrics]
    figure = next(
        (f"{_SHORT.get(name, name)} {units.number(value)}" for name, value in figures if value is not None), ""
    )
    return "; ".join(filter(None, [row["reason"], figure and f"{'had' if had else 'has'} {figure}"]))
