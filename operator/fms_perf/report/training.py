"""How the sides train differently, which stands under the verdict."""

from collections.abc import Iterator

from fms_perf.report.blocks import Block, Bullets, Paragraph
from fms_perf.result.changes import TrainingDifference
from fms_perf.result.model import Result
from fms_perf.result.order import worst_first

_MOST = 8
_STANDINGS = {
    "worse": "",
    "differs": " If that is meant, pass --accept {id}.",
    "accepted": " That is accepted.",
    "intended": " You varied that, so it does not count.",
}


def blocks(result: Result) -> Iterator[Block]:
    """Once for each candidate and difference, however many cells have it."""
    comparisons = worst_first(result.comparisons)
    lines = {(c.candidate, own.id): _line(c.candidate, own) for c in reversed(comparisons) for own in c.training[::-1]}
    first = next((own for c in comparisons for own in c.training), None)
    if first and (len(lines) > 1 or first.behind or first.standing != "worse"):  # or else the verdict has said it all
        yield Bullets(list(reversed(lines.values()))[:_MOST])
    setups = {c.candidate: c.training_setup for c in reversed(comparisons) if c.training_setup}
    for candidate, changes in list(reversed(setups.items()))[:_MOST]:
        yield Paragraph(f"The training of {candidate} is set up differently: {'; '.join(changes)}.")


def _line(candidate: str, difference: TrainingDifference) -> str:
    behind = f" Look at {', '.join(difference.behind)}." if difference.behind else ""
    return f"In {candidate}, {difference.message}.{behind}{_STANDINGS[difference.standing].format(id=difference.id)}"
