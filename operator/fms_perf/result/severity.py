"""How bad each verdict and status is. Every ordering, colour and CI outcome comes from this table."""

from typing import Literal, NamedTuple


class Severity(NamedTuple):
    tone: Literal["bad", "open", "good", ""]
    """The colour that repeats the word."""
    junit: Literal["failure", "error", "skipped"] | None = None
    """None passes."""


# The worst first. The words are verdicts, and the statuses of runs, cells, table rows and bisection steps.
_SEVERITIES = {
    "newly-failing": Severity("bad", "failure"),
    "missing": Severity("bad", "failure"),
    "regression": Severity("bad", "failure"),
    "bad": Severity("bad", "failure"),
    "interfering": Severity("bad", "failure"),
    "error": Severity("bad", "error"),
    # A cell that cannot run is a result of its matrix, and fails no gate.
    "failed": Severity("bad", "skipped"),
    "out-of-memory": Severity("bad", "skipped"),
    "inconclusive": Severity("open", "skipped"),
    "invalid": Severity("open", "skipped"),
    "skipped": Severity("open", "skipped"),
    "not-run": Severity("", "skipped"),
    "fixed": Severity("good"),
    "improvement": Severity("good"),
    "new": Severity(""),
    "still-failing": Severity("open", "skipped"),
    "left-out": Severity("", "skipped"),
    "unchanged": Severity("good"),
    "independent": Severity("good"),
    "good": Severity("good"),
}
_RANKS = {status: position for position, status in enumerate(_SEVERITIES)}
_NEUTRAL = Severity("")


def of(status: str | None) -> Severity:
    """Any other word is neutral."""
    return _SEVERITIES.get(status or "", _NEUTRAL)


def rank(status: str) -> int:
    """Lower is worse."""
    return _RANKS[status]
