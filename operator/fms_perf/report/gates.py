"""What a gate says on a pull request."""

from urllib.parse import quote

from fms_perf.report import markdown
from fms_perf.report.blocks import Heading, Paragraph
from fms_perf.result.model import Result

_TITLES = {
    "regression": "❌ regression",
    "failed": "❌ could not run",
    "inconclusive": "⚠️ inconclusive, which is neither a pass nor a regression",
}


def measuring(name: str, commit: str, link: str) -> str:
    """Replaces the verdict of the push before."""
    return _comment(name, "⏳ no verdict yet", markdown.draw([Paragraph("The comparison has started.")]), commit, link)


def finished(result: Result, report: str, commit: str, link: str) -> str:
    return _comment(result.name, _TITLES.get(result.status, f"✅ {result.status}"), report, commit, link)


def _comment(name: str, title: str, body: str, commit: str, link: str) -> str:
    head = markdown.draw([Heading(f"fms-perf {name}: {title}"), *([Paragraph(f"Commit {commit}")] if commit else [])])
    where = f"[The run and its report]({quote(link, safe=':/?&=#%')})\n" if link else ""
    return "\n".join(filter(None, [head, where, body]))
