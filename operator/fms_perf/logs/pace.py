"""The step lines of one run, as the time and loss of each step."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from fms_perf.logs import roles
from fms_perf.logs.records import MOST_STEPS, finite
from fms_perf.logs.roles import Speed
from fms_perf.logs.steps import Row
from fms_perf.quantities import measures
from fms_perf.trial import Rank

FIRST_STEP = "first_logged_step"
"""Among a run's arguments, if its log does not begin at step 1."""
RATES: dict[Speed, str] = {"tokens": "train_tokens_per_second", "samples": "train_samples_per_second"}
# Rounding below this share does not matter. A clock is read only over this many of its ticks.
EXACT, _TICKS = 0.005, 20
_DAY = 86400


class _Times(NamedTuple):
    seconds: list[float | None]
    """The mean time of the steps that each row stands for."""
    rounding: float


def of(rows: Sequence[Row]) -> dict[str, Any]:
    """Fields of a Measurement. A line gives the mean since the line before, which stands for each step in between."""
    counts = _steps_of_each(rows)
    rates = {name: rate for speed, name in RATES.items() if (rate := _steady_rate(rows, speed))}
    times = min(_times(rows, counts), key=lambda times: max(times.rounding, EXACT), default=None)
    if times and rates and times.rounding > 4 * EXACT:
        times = None
    if not times and not rates:
        times = _by_time_of_day(rows, counts)
    seconds: list[float] = []
    losses: list[float | None] = []
    for row, count, time in zip(rows, counts, times.seconds if times else [None] * len(rows), strict=True):
        if (time or not times) and (count := min(count, MOST_STEPS - len(losses))):
            seconds += [time] * count if time else []
            losses += [finite(row.loss)] * count
    skipped = next((index for index, time in enumerate(times.seconds) if time), 0) if times else 0
    first = rows[skipped].step - counts[skipped] + 1
    arguments = {FIRST_STEP: first} if first > 1 else {}
    batch = rows[-1].roles.batch
    samples = batch.value(rows[-1].record) if batch and "global" in batch.label else _work(rows, times, "samples")
    if finite(samples) and samples:
        arguments["global_batch_size"] = round(samples)
    tokens = finite(_work(rows, times, "tokens"))
    rank = Rank(
        seconds=seconds,
        loss=losses if any(loss is not None for loss in losses) else [],
        tokens=[round(tokens)] * len(seconds) if tokens else [],
    )
    return {"ranks": [rank], "metrics": {} if seconds else rates, "arguments": arguments}


def _steps_of_each(rows: Sequence[Row]) -> list[int]:
    gaps = [after.step - before.step for before, after in pairwise(rows)]
    usual = statistics.median_low([gap for gap in gaps if gap > 0] or [rows[0].step or 1])
    return [min(rows[0].step, usual) or 1, *(gap if gap > 0 else usual for gap in gaps)]


def _column(rows: Sequence[Row], speed: Speed) -> list[float | None]:
    values = (field.value(row.record) if (field := row.roles.speeds.get(speed)) else 0 for row in rows)
    return [value if 0 < value < math.inf else None for value in values]


def _resolution(rows: Sequence[Row], speed: Speed) -> float:
    """Trailing zeros may be left out, so the finest of some rows counts."""
    return min(field.resolution(row.record) for row in rows[-50:] if (field := row.roles.speeds.get(speed)))


def _times(rows: Sequence[Row], counts: list[int]) -> Iterator[_Times]:
    """Each way that the rows give of timing a step, the most direct first."""
    speeds: tuple[Speed, ...] = ("step_time", "elapsed", "steps", "samples")
    for speed in speeds:
        if not any(speed in row.roles.speeds for row in rows[-50:]) or not any(values := _column(rows, speed)):
            continue
        known, resolution = [value for value in values if value], _resolution(rows, speed)
        rounding = resolution / 2 / statistics.median(known)
        if speed == "elapsed" and (start := _clock_start(rows, values)) is not None:
            # An elapsed time counts from the first step of this stretch, which is known only if that is step 1.
            from_start = not start and rows[0].step <= counts[0] and not measures.is_timestamp(known[0])
            readings = [value / 1000 if value and value > 1e12 else value for value in values[start:]]
            yield from _by_clock([0.0 if from_start else None, *[None] * start, *readings], counts, resolution)
        elif speed in ("step_time", "elapsed"):
            yield _Times(values, rounding)
        elif speed == "steps":
            yield _Times([value and 1 / value for value in values], rounding)
        elif all(row.roles.batch for row in rows):
            sizes = [finite(row.roles.batch.value(row.record)) for row in rows if row.roles.batch]
            yield _Times([size and rate and size / rate for size, rate in zip(sizes, values, strict=True)], rounding)


def _clock_start(rows: Sequence[Row], values: list[float | None]) -> int | None:
    """The row from which a time counts up, as it does anew after a restart. None if it is the time of one step."""
    known = [(index, value) for index, value in enumerate(values) if value]
    drops = [place + 1 for place, ((_, before), (_, after)) in enumerate(pairwise(known)) if after < before]
    (start, first), (end, last) = known[drops[-1] if drops else 0], known[-1]
    if len(known) == 1 or measures.is_timestamp(first):
        words = rows[start].roles.speeds["elapsed"].name.words
        return start if measures.is_timestamp(first) or re.search("elapsed|runtime", words) else None
    keeps_up = last / first - 1 > 0.25 * (rows[end].step / max(1, rows[start].step) - 1) and last > first
    restarts_seldom = not drops or (len(drops) <= len(known) / 4 and last > 1.4 * first)
    return start if keeps_up and restarts_seldom else None


def _by_clock(readings: list[float | None], counts: list[int], resolution: float) -> Iterator[_Times]:
    """`readings` has one more than there are rows: that before the first."""
    seconds: list[float | None] = [None] * len(counts)
    known = [(index, reading) for index, reading in enumerate(readings) if reading is not None]
    if len(known) < 2 or (span := known[-1][1] - known[0][1]) < _TICKS * resolution / 2:
        return
    start, began = known[0]
    for index, reading in known[1:]:
        left = known[-1][1] - reading
        if min(reading - began, left) >= _TICKS * resolution or index == known[-1][0]:
            seconds[start:index] = [(reading - began) / sum(counts[start:index])] * (index - start)
            start, began = index, reading
    yield _Times(seconds, resolution / span)


def _by_time_of_day(rows: Sequence[Row], counts: list[int]) -> _Times | None:
    readings: list[float | None] = [None]
    latest, resolution = 0.0, 1.0
    for row in rows:
        if not row.roles.time_of_day:
            readings.append(None)
            continue
        text = row.record[row.roles.time_of_day].replace(",", ".")
        resolution = 1 if len(text) == 8 else 0.001
        ahead = (int(text[:2]) * 3600 + int(text[3:5]) * 60 + float(text[6:]) - latest) % _DAY
        latest += ahead if ahead < _DAY - 60 or not latest else 0  # ranks' clocks differ a little
        readings.append(latest)
    return next(_by_clock(readings, counts, resolution), None)


def _steady_rate(rows: Sequence[Row], speed: Speed) -> float | None:
    """The mean rate without the first line and any others of the warm-up, which are far slower than the rest."""
    if speed not in rows[-1].roles.speeds or not (rates := [rate for rate in _column(rows, speed) if rate]):
        return None
    half = len(rates) // 2
    floor = min(rates[half:])
    start = next((index for index in range(1, half) if rates[index] >= 0.8 * floor), half)
    return len(rates[start:]) / sum(1 / rate for rate in rates[start:])


def _work(rows: Sequence[Row], times: _Times | None, speed: Speed) -> float | None:
    """The samples or tokens of a step, from lines that give both its time and its rate."""
    field = rows[-1].roles.speeds.get(speed)
    if not times or not field or roles.is_average(field) or "step_time" not in rows[-1].roles.speeds:
        return None
    both = [
        time * rate
        for time, rate in zip(times.seconds[-200:], _column(rows[-200:], speed), strict=True)
        if time and rate
    ]
    return statistics.median(both) if both else None
