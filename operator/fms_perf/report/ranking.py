"""A sweep, in the table and set-up block that users of trainer-benchmark.py know."""

import time
from collections.abc import Callable

from fms_perf import units
from fms_perf.report.blocks import Block, Bullets, Code, Heading, Paragraph, Table
from fms_perf.result.model import Result
from fms_perf.result.ranking import Ranking, Variation


def blocks(result: Result) -> list[Block]:
    ranking = result.ranking
    if ranking is None:
        return []
    parts: list[Block] = [Heading("Results"), table(ranking)]
    if ranking.best:
        parts.append(Paragraph(_conclusion(ranking)))
    if changed := [f"{v.name}: {' and '.join(v.also_changes)}" for v in ranking.variations if v.also_changes]:
        parts += [Paragraph(f"Better than {ranking.usual}, but with other training. Also changed:"), Bullets(changed)]
    if failed := [f"{v.name}: {v.cause}" for v in ranking.variations if v.cause]:
        parts += [Paragraph("Failed:"), Bullets(failed)]
    return [*parts, Heading("Setup"), Code(_setup(result, ranking))]


def table(ranking: Ranking) -> Table:
    """With one run of each variation it has the script's columns; repeats add to their right."""
    columns: list[tuple[str, Callable[[Variation], str]]] = [
        ("Variation", lambda v: v.name),
        (_title(ranking.target), lambda v: _decimal(v.value) if v.runs else _absence(v)),
        ("Diff %", lambda v: units.MISSING if v.diff is None else str(v.diff)),
        *((_title(key), _reported(key)) for key in ranking.report),
    ]
    if any(len(variation.runs) > 1 for variation in ranking.variations):
        columns += [
            ("Interval", lambda v: " to ".join(map(_decimal, v.interval)) if v.interval else units.MISSING),
            ("Diff interval", lambda v: units.interval(v.change_interval)),
            ("Runs", lambda v: str(len(v.runs))),
            ("Standing", lambda v: v.standing),
        ]
    return Table([title for title, _ in columns], [[cell(v) for _, cell in columns] for v in ranking.variations])


def _title(key: str) -> str:
    return key.replace("_", " ").capitalize()


def _reported(key: str) -> Callable[[Variation], str]:
    return lambda variation: _decimal(variation.metrics.get(key))


def _decimal(value: float | None) -> str:
    if value is None:
        return units.MISSING
    return f"{value:.2g}" if 0 < abs(value) < 0.1 else f"{value:.2f}"


def _absence(variation: Variation) -> str:
    return "no result" if variation.outcome == "ok" else variation.outcome or "not run"


def _conclusion(ranking: Ranking) -> str:
    sentences = [f"{'Lowest' if ranking.lower_is_better else 'Highest'} {ranking.target}: {ranking.best}."]
    if all(len(variation.runs) < 2 for variation in ranking.variations):
        sentences.append("With one run of each, the order is unconfirmed.")
    else:
        level, unsettled = (sum(v.standing == standing for v in ranking.variations) for standing in ("level", "open"))
        if level:
            rivals = units.count(level, "variation")
            sentences.append(f"{rivals} could be as good, but not better by {ranking.threshold * 100:g}%.")
        if unsettled:
            sentences.append(f"{units.count(unsettled, 'variation')} would need more runs to tell.")
    return " ".join([*sentences, f"Diff % is against {ranking.base}."])


def _setup(result: Result, ranking: Ranking) -> str:
    environment = ranking.environment
    software = {name: ranking.packages.get(name) for name in ("transformers", "torch")}
    software |= {"cuda": environment.cuda, "python": environment.python}
    lines = []
    if result.finished:
        lines += [f"Datetime    : {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(result.finished))} UTC", ""]
    lines += ["Software:", *(f"{name:<12}: {version or units.MISSING}" for name, version in software.items())]
    if environment.gpu:
        memory = f", {environment.gpu_memory / 2**30:.2f}GB" if environment.gpu_memory else ""
        lines += ["", "Hardware:", f"{f'{ranking.gpus} GPUs':<12}: {environment.gpu}{memory}"]
    else:
        lines += ["", "Hardware:", f"{'0 GPUs':<12}: {environment.cpu or units.MISSING}"]
    if result.command:
        lines += ["", "The benchmark command line was:", result.command]
    return "\n".join(lines)
