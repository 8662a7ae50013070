"""A result as JUnit XML: a regression is a failure, what could not run an error, and inconclusive is skipped."""

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from fms_perf import units
from fms_perf.report import comparisons
from fms_perf.report.headline import headline
from fms_perf.report.text import plain
from fms_perf.result.model import Result
from fms_perf.result.table import is_lost

_ELEMENTS = {
    "failure": ("regression", "newly-failing", "missing"),
    "error": ("error",),
    "skipped": ("inconclusive", "left-out", "invalid", "not-run", "still-failing", "out-of-memory", "failed"),
}


def draw(result: Result, summary: str) -> str:
    """`summary` is the whole report as text."""
    suite = ElementTree.Element("testsuite", name=result.name or "fms-perf", time=f"{result.device_seconds:.3f}")
    counts: Counter[str] = Counter()
    for group, name, status, message in _cases(result):
        case = ElementTree.SubElement(suite, "testcase", classname=plain(group), name=plain(name))
        for element in (element for element, statuses in _ELEMENTS.items() if status in statuses):
            ElementTree.SubElement(case, element, type=status, message=plain(message))
            counts[element] += 1
    totals = {
        "tests": len(suite),
        "failures": counts["failure"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    suite.attrib |= {name: str(total) for name, total in totals.items()}
    ElementTree.SubElement(suite, "system-out").text = summary
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _cases(result: Result) -> Iterator[tuple[str, str, str, str]]:
    """Group, name, status and message. The first is the verdict, so that the file agrees with the exit code."""
    verdict = headline(result)
    said = result.bisection.summary if result.bisection else verdict.text if verdict else result.verdict or ""
    yield "fms-perf", "verdict", "error" if result.exit_code == 3 else result.verdict or "", said
    for comparison in result.comparisons:
        for name, metric in comparison.metrics.items():
            change = f"{units.percent(metric.change)} ({units.interval(metric.interval)})"
            yield comparisons.title(comparison), name, metric.verdict, change
        if comparison.outcomes != ("ok", "ok"):
            yield comparisons.title(comparison), "runs", comparison.verdict, comparisons.sentence(comparison)
    for cell in result.cells:
        yield cell.variant, units.cell(cell.key) or "cell", cell.status, cell.reason or ""
    for row in result.table.rows if result.table else ():
        yield (
            "rows",
            units.cell(row["key"]),
            "missing" if is_lost(row) else row["status"].replace("missing", "not-run"),
            row.get("reason") or row["status"],
        )
