"""A result as JUnit XML: a regression is a failure, what could not run an error, and inconclusive is skipped."""

import time
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from fms_perf import units
from fms_perf.report import comparisons
from fms_perf.report.headline import headline
from fms_perf.report.text import plain
from fms_perf.result import severity
from fms_perf.result.model import Result
from fms_perf.result.table import is_lost


def draw(result: Result, summary: str) -> str:
    """`summary` is the whole report as text."""
    suite = ElementTree.Element("testsuite", name=plain(result.name or "fms-perf"))
    if result.finished:
        suite.set("timestamp", time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(result.finished)))
    counts: Counter[str] = Counter()
    namesakes: Counter[tuple[str, str]] = Counter()
    for group, name, status, message in _cases(result):
        # GitLab keeps one case of each name, which could be the one that passed.
        namesakes[group, name] += 1
        unique = f"{name} ({namesakes[group, name]})" if namesakes[group, name] > 1 else name
        case = ElementTree.SubElement(suite, "testcase", classname=plain(group), name=plain(unique), time="0")
        if element := severity.of(status).junit:
            ElementTree.SubElement(case, element, type=status, message=plain(message)).text = plain(message)
            counts[element] += 1
    totals = {
        "tests": str(len(suite)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "time": f"{result.device_seconds:.3f}",
    }
    suite.attrib |= totals | {"skipped": str(counts["skipped"])}
    ElementTree.SubElement(suite, "system-out").text = summary
    root = ElementTree.Element("testsuites", totals)
    root.append(suite)
    ElementTree.indent(root)
    # In ASCII, the declaration holds whatever the encoding of standard output is.
    document: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return document.decode() + "\n"


def _cases(result: Result) -> Iterator[tuple[str, str, str, str]]:
    """Group, name, status and message. The first is the verdict, so that the file agrees with the exit code."""
    verdict = headline(result)
    said = result.bisection.summary if result.bisection else verdict.text if verdict else result.verdict or ""
    yield "fms-perf", "verdict", "error" if result.could_not_run else result.verdict or "", said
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
