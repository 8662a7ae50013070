"""The sections that every comparison has: the verdict, the metrics, the findings and what differs."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from fms_perf import units
from fms_perf.judge.measuring import differences
from fms_perf.report.blocks import Block, Bullets, Heading, Paragraph, Table
from fms_perf.report.full_run import is_projected, part_label, parts_table
from fms_perf.result.changes import SPEED_METRICS, Finding, MetricChange
from fms_perf.result.model import Comparison, Result
from fms_perf.result.order import speed, worst_first

IN_FULL = 4
"""Up to this many comparisons get a table each; more get a row each."""
_MOST_FINDINGS = 40


def title(comparison: Comparison) -> str:
    cell = f" ({units.cell(comparison.cell)})" if comparison.cell else ""
    return f"{comparison.candidate} against {comparison.baseline}{cell}"


def sentence(comparison: Comparison) -> str:
    """Why it has its verdict."""
    baseline, candidate = comparison.baseline, comparison.candidate
    where = f" with {units.cell(comparison.cell)}" if comparison.cell else ""
    if comparison.outcomes[0] != "ok":
        return f"the baseline {baseline} ends with {comparison.outcomes[0]}{where}."
    if comparison.outcomes[1] != "ok":
        return f"{candidate} ends with {comparison.outcomes[1]}{where}, where {baseline} does not."
    if comparison.verdict == "unchanged":
        own = speed(comparison)
        within = f"within {own.threshold * 100:g}% of" if own and own.threshold else "level with"
        return (
            f"{candidate} is {within} {baseline}{where}, judged on {', '.join(map(units.label, comparison.metrics))}."
        )
    moved = {name: metric for name, metric in comparison.metrics.items() if metric.verdict == comparison.verdict}
    if comparison.verdict == "inconclusive":
        return _why_open(comparison, moved, where)
    if any(difference.standing == "worse" for difference in comparison.training):
        return f"{candidate} trains worse than {baseline}{where}: {comparison.training[0].message}."
    if "step_time" in moved:  # which the whole run only follows
        moved = {name: metric for name, metric in moved.items() if name == "step_time" or name not in SPEED_METRICS}
    said = [_change(comparison, name, metric) for name, metric in moved.items()]
    text = f"{candidate} has {' and '.join(said)} against {baseline}{where}."
    if (whole := moved.get("full_run_time")) and whole.interval and whole.interval[0] < 0 < whole.change:
        text += " Its steps are noisy, but the other parts alone pass the threshold."
    below = [metric for metric in moved.values() if metric.threshold and 0 < metric.change < metric.threshold]
    if below and len(below) == len(moved):
        text += f" That is beyond noise, and may reach the threshold of {(below[0].threshold or 0) * 100:.3g}%."
    return text


def _change(comparison: Comparison, name: str, metric: MetricChange) -> str:
    grew = comparison.full_run.grew if comparison.full_run and name == "full_run_time" else None
    return f"{units.label(name)} {units.percent(metric.change)}" + (
        f", most of it in {part_label(grew)}," if grew else ""
    )


def _why_open(comparison: Comparison, open_: dict[str, MetricChange], where: str) -> str:
    more = units.count(comparison.more_pairs or 0, "more pair" if comparison.paired else "more run")
    if comparison.reason:
        return f"{comparison.candidate} is not cleared{where}: {comparison.reason.rstrip('.')}."
    if not (open_ and comparison.more_pairs):
        return f"{comparison.candidate} could not be told from {comparison.baseline}{where}. See the findings."
    name, metric = max(open_.items(), key=lambda entry: abs(entry[1].change) / (entry[1].threshold or 1))
    what = f"{units.label(name)} {units.percent(metric.change)} for {comparison.candidate}{where}"
    if not metric.interval:
        doubt = "rests on too few runs"
    elif metric.interval[0] > 0:
        doubt = "looks real, but is not yet certain enough for one of several metrics"
    else:
        doubt = "may be noise"
    return f"{what} {doubt}. About {more} would probably settle it."


def metrics(result: Result) -> Iterator[Block]:
    if gaps := dict.fromkeys(gap for comparison in result.comparisons for gap in comparison.not_covered):
        yield Paragraph(f"Not covered: {'; '.join(gaps)}.")
    if len(result.comparisons) > IN_FULL:
        yield _overview(result.comparisons)
        return
    for comparison in result.comparisons:
        if not comparison.metrics:
            continue
        if len(result.comparisons) > 1:
            yield Heading(title(comparison))
        rows = [
            (
                units.label(name),
                *(units.figure(name, own, beside=max(both)) for own in both),
                units.percent(metric.change),
                units.interval(metric.interval),
                metric.verdict,
            )
            for name, metric in comparison.metrics.items()
            for both in [(metric.baseline, metric.candidate)]
        ]
        hours = comparison.gpu_seconds and [seconds / 3600 for seconds in comparison.gpu_seconds]
        for label, quoted in ("tokens a second", comparison.tokens_per_second), ("GPU-hours of the run", hours):
            if quoted:
                before, after = map(units.number, quoted)
                rows.append((label, before, after, units.percent(quoted[1] / quoted[0] - 1), units.MISSING, ""))
        yield Table(("Metric", "Baseline", "Candidate", "Change", "Interval", "Verdict"), rows)
        runs = units.count(comparison.pairs, "pair" if comparison.paired else "run")
        facts = [f"{runs}{'' if comparison.paired else ' a side, not paired'}."]
        if len(result.comparisons) == 1 and result.device_seconds:
            facts = [f"{facts[0][:-1]}, {units.duration(result.device_seconds)} of device time."]
        if (projected := comparison.projected_run_time) and is_projected(comparison):
            before, after = units.durations(*projected)
            facts.append(f"A full run would take {after} instead of {before}.")
        yield Paragraph(" ".join(facts))
        yield from parts_table(comparison)
        if counted := [(units.label(name), *map(units.number, both)) for name, both in comparison.counts.items()]:
            yield Table(("Counted in a trial", "Baseline", "Candidate"), counted)
        yield from _left_out(comparison)


def _left_out(comparison: Comparison) -> Iterator[Block]:
    """A line for each reason. What each figure showed is in the JSON."""
    pairs: dict[tuple[str, str], list[str]] = {}
    for entry in comparison.left_out:
        is_whole = not entry.figures or entry.figures.keys() >= comparison.metrics.keys()
        what = "" if is_whole else f"{' and '.join(map(part_label, entry.figures))} of "
        pairs.setdefault((what, entry.reason), []).append(str(entry.pair))
    lines = [
        f"Left out {what}pair{'s' * (len(own) > 1)} {', '.join(own)}: {why}." for (what, why), own in pairs.items()
    ]
    if lines:
        yield Bullets(lines)


def _overview(comparisons: Sequence[Comparison]) -> Table:
    def change(name: str) -> Callable[[Comparison], str]:
        return lambda c: units.percent(c.metrics[name].change if name in c.metrics else None)

    names = dict.fromkeys(name for comparison in comparisons for name in comparison.metrics)
    columns: dict[str, Callable[[Comparison], str]] = {
        "Verdict": _standing,
        "Cell": lambda c: units.cell(c.cell),
        "Candidate": lambda c: c.candidate,
        **{units.label(name): change(name) for name in names},
        "Speed interval": lambda c: units.interval(own.interval if (own := speed(c)) else None),
        "Pairs": lambda c: str(c.pairs),
    }
    for name in "Cell", "Candidate":
        if len(set(map(columns[name], comparisons))) == 1:
            del columns[name]
    return Table(list(columns), [[of(c) for of in columns.values()] for c in worst_first(comparisons)], brief=200)


def _standing(comparison: Comparison) -> str:
    before, after = (outcome == "ok" for outcome in comparison.outcomes)
    if not before:
        return "fixed" if after else "still-failing"
    return "newly-failing" if not after and comparison.verdict == "regression" else comparison.verdict


def findings(result: Result) -> Iterator[Block]:
    found: dict[Finding, list[str]] = {finding: [] for finding in result.findings}
    for comparison in worst_first(result.comparisons):
        for finding in comparison.findings:
            found.setdefault(finding, []).append(units.cell(comparison.cell))
    lines = [
        f"{f'With {cells[0]}: ' if len(cells) == 1 and cells[0] else ''}{finding.message} {finding.next_step}".strip()
        for finding, cells in found.items()
        if not (result.error and result.error.startswith(finding.message))
    ]
    if lines:
        more = [f"{len(lines) - _MOST_FINDINGS} more are in -o json."] * (len(lines) > _MOST_FINDINGS)
        yield from (Heading("Findings"), Bullets(lines[:_MOST_FINDINGS] + more))


def what_differs(result: Result) -> Iterator[Block]:
    """Once for each candidate: its software is the same in every cell."""
    first = {comparison.candidate: comparison for comparison in reversed(result.comparisons)}
    for comparison in reversed(first.values()):
        parts = {"Package": comparison.packages, "System": comparison.environment, "Argument": comparison.arguments}
        if any(parts.values()):
            yield Heading("What differs" + f" in {comparison.candidate}" * (len(first) > 1))
        for what, changed in parts.items():
            if changed:
                yield differing(what, changed)


def differing(what: str, changed: Mapping[str, tuple[object, object]]) -> Table:
    rows = [(name, *(units.MISSING if v is None else str(v) for v in pair)) for name, pair in changed.items()]
    suspects = sum(map(differences.is_suspect, changed)) if what == "Package" else 0
    return Table((what, "Baseline", "Candidate"), rows, brief=max(12, suspects))
