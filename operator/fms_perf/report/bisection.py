"""The section that shows a bisection: the culprit, the steps that led to it, and the pin."""

from fms_perf import units
from fms_perf.report.blocks import Block, Code, Heading, Paragraph, Table
from fms_perf.result.model import Result

_ANSWERS = {"broken": "skipped", "unclear": "inconclusive"}


def blocks(result: Result) -> list[Block]:
    if not (bisection := result.bisection):
        return []
    rows = [
        (
            step.purpose,
            step.candidate,
            step.against,
            str(step.runs),
            units.percent(step.change),
            _ANSWERS.get(step.answer, step.answer),
        )
        for step in bisection.steps
    ]
    section: list[Block] = [Heading("Bisection")]
    if rows:
        section.append(Table(("Step", "Candidate", "Against", "Runs", "Change", "Answer"), rows))
    section.append(Paragraph(bisection.summary, result.verdict))
    if bisection.pin:
        section += [Paragraph("The pin to apply:"), Code("\n".join(bisection.pin))]
    return section
