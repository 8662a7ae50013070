"""Why a candidate is worse."""

from collections.abc import Sequence
from typing import Any, Literal

from fms_perf import units
from fms_perf.trial import Record

# With less of the change than this, a cause is one among several.
MAIN_SHARE = 0.4


class Cause(Record):
    metric: str
    """The metric that regressed, or the outcome with which the candidate fails."""
    kind: Literal["setting", "line", "package"]
    share: float
    """Of the metric's change, from 0 to 1."""
    confirmed: bool = False
    """An experiment has shown it. A line is only seen in a profile."""
    summary: str
    """The cause in a sentence, with the remedy if there is one."""
    setting: str | None = None
    value: Any = None
    """The baseline's value of the setting, which cures it."""
    package: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    function: str | None = None
    part: str | None = None
    """For a line: the part of the full run in which it costs time."""


class Setup(Record):
    """What a bug report says of the two sides, whether it differs or not."""

    versions: dict[str, tuple[str | None, str | None]] = {}
    """Of the packages whose code runs in a training step."""
    arguments: dict[str, Any] = {}
    """The Trainer arguments that shape a step and that both sides have alike."""
    sft: bool = False
    """Whether trl's SFTTrainer trained."""
    model: str | None = None
    """Its name on the hub, if it is from there."""
    tokens: int | None = None
    """In a row, with padding."""


def is_main(cause: Cause, causes: Sequence[Cause]) -> bool:
    """Whether it explains much of its metric's change. The lines of one function count together."""
    place = cause.metric, cause.kind, cause.file, cause.function
    together = sum(c.share for c in causes if (c.metric, c.kind, c.file, c.function) == place)
    return cause.confirmed or together >= MAIN_SHARE


def sentence(causes: Sequence[Cause]) -> str:
    """The first of these ranked causes, for the line under a verdict. They were looked for, so none is an answer."""
    if not causes:
        return "No single cause was found."
    first = causes[0]
    if is_main(first, causes):
        return f"Cause: {first.summary}"
    return f"No single cause of the change in {units.label(first.metric)}. The largest part: {first.summary}"


def ranked(causes: Sequence[Cause], metrics: Sequence[str]) -> list[Cause]:
    """Main causes first, in the order of these metrics. A setting is the cheapest to act on, and a line says more
    than a package."""
    kinds = ("setting", "line", "package")
    return sorted(
        causes, key=lambda c: (not is_main(c, causes), metrics.index(c.metric), kinds.index(c.kind), -c.share)
    )
