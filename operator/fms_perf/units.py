"""Numbers as people read them. None is a dash: missing is never zero."""

from collections.abc import Mapping

MISSING = "-"


def percent(share: float | None) -> str:
    if share is None:
        return MISSING
    return f"{share:+,.0%}" if abs(share) >= 10 else f"{share:+z.1%}"


def interval(bounds: tuple[float, float] | None) -> str:
    return f"{percent(bounds[0])} to {percent(bounds[1])}" if bounds else MISSING


def duration(seconds: float | None, beside: float = 0) -> str:
    """In minutes or hours if it, or the duration that it stands beside, is long."""
    if seconds is None:
        return MISSING
    if (longest := max(abs(seconds), beside)) >= 1800:
        return f"{seconds / 60:.1f} min" if longest < 7200 else f"{seconds / 3600:.1f} h"
    if abs(seconds) < 1:
        return f"{seconds * 1000:.{3 if abs(seconds) < 0.9995 else 4}g} ms"
    return f"{seconds:.{2 if abs(seconds) < 10 else 1 if abs(seconds) < 100 else 0}f} s"


def durations(*seconds: float) -> list[str]:
    """In one unit, to be read side by side."""
    return [duration(each, beside=max(seconds)) for each in seconds]


def size(count: float | None) -> str:
    if count is None:
        return MISSING
    return f"{count / 2**30:.2f} GiB" if abs(count) >= 2**30 else f"{count / 2**20:.0f} MiB"


def number(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def figure(metric: str, value: float | None, beside: float = 0) -> str:
    """A value in the unit that its metric's name implies."""
    if metric.endswith("_time"):
        return duration(value, beside)
    return size(value) if metric.endswith("_memory") else number(value)


def label(metric: str) -> str:
    return metric.replace("_", " ").replace("gpu", "GPU").replace("startup", "start-up")


def cell(key: Mapping[str, object]) -> str:
    return ", ".join(f"{path}={value}" for path, value in key.items())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
