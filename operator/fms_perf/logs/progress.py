"""The training progress bar: the only clock in the log of a Trainer that did not print a summary, or a false one."""

import re
from dataclasses import dataclass

# Bars for loading, mapping and saving have a description, so they do not start a line.
_BAR = re.compile(r"[\r\n] {0,2}\d{1,3}%\|[^|\r\n]*\| *(\d{1,12})/(\d{1,12}) \[(?:(\d{1,6}):)?(\d\d):(\d\d)<")


@dataclass(frozen=True)
class Reading:
    seconds: int
    step: int
    total: int


def furthest(text: str) -> Reading | None:
    """The bar that has run longest. Those of evaluations, which run within it, are younger."""
    readings = (
        (int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds), int(step), int(total))
        for step, total, hours, minutes, seconds in _BAR.findall("\n" + text)
    )
    found = max(readings, default=None)
    return Reading(*found) if found and found[0] and found[1] else None
