"""Differences in what goes in: rows, labels and the learning rate."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence

from fms_perf import units
from fms_perf.judge.measuring import work
from fms_perf.judge.training.signs import Sign
from fms_perf.protocol import Row, Training

_SOME, _MANY = 0.05, 0.25
"""Shares of the rows. Chance gives neither to one side alone: the first in the same order, the second in any."""
_BEYOND_CHANCE = 5
"""Standard errors."""
_SAME_SCHEDULE, _SAME_EARLY_RATE = 0.05, 0.25
"""Releases round the steps of an epoch and of the warm-up differently, which weighs most in the first steps."""


def same_order(before: Sequence[Row], after: Sequence[Row]) -> list[tuple[Row, Row]]:
    """The rows side by side, for as long as they are the same examples, edited or not."""
    both = list(zip(before, after, strict=False))
    alike = [index for index, (was, now) in enumerate(both) if was.mark == now.mark]
    # In another order, rows that share phrases meet at about the root of their number.
    is_same = len({both[index][0].mark for index in alike}) > 1.5 * math.sqrt(len(both))
    return both[: alike[-1] + 1] if is_same else []


def rows(before: Training, after: Training, truncation_differs: bool) -> Iterator[Sign]:
    old, new = before.rows, after.rows
    if not (old and new):
        return
    if not work.is_same(before.rows_a_step, after.rows_a_step, work.SAME_SIZE):
        yield Sign("rows", "batch", f"a step has {after.rows_a_step:.4g} rows instead of {before.rows_a_step:.4g}")
    count = min(len(old), len(new))
    was, now = (len({row.checksum for row in side[:count]}) for side in (old, new))
    if now < 0.6 * was:
        yield Sign("rows", "repeats", f"rows repeat: {now} of {count} are distinct, instead of {was}", is_worse=True)
    both = same_order(old, new)
    yield from _tokens(old, new, both, truncation_differs)
    if all(row.labels is not None for row in (*old, *new)):
        yield from _labels(old, new, both)


def _tokens(old: list[Row], new: list[Row], both: list[tuple[Row, Row]], truncation_differs: bool) -> Iterator[Sign]:
    longest = [max(row.tokens for row in side) for side in (old, new)]
    cut, uncut = (new, old) if longest[1] < longest[0] else (old, new)
    at_the_limit = _share(cut, lambda row: row.tokens == min(longest))
    known = {row.checksum for row in old}
    edited = [(was, now) for was, now in both if now.checksum not in known]
    if min(at_the_limit, _share(uncut, lambda row: row.tokens > min(longest))) > _MANY:
        yield Sign("rows", "tokens", f"the longest rows have {longest[1]:,} tokens instead of {longest[0]:,}")
    elif len(edited) > _SOME * len(both):
        was, now = (statistics.fmean(row.tokens for row in side) for side in zip(*edited, strict=True))
        size = f"{now:.4g} a row instead of {was:.4g}" if was != now else f"{now:.4g} a row on both sides"
        yield Sign("rows", "tokens", f"{len(edited) / len(both):.0%} of the rows have other tokens ({size})")
    elif truncation_differs and not both and at_the_limit > _MANY:
        yield Sign("rows", "tokens", f"rows that are cut to {min(longest):,} tokens keep another part")


def _labels(old: list[Row], new: list[Row], both: list[tuple[Row, Row]]) -> Iterator[Sign]:
    was, now = (_share(side, lambda row: not row.labels) for side in (old, new))
    if now - was > (_SOME if both else _MANY):
        yield Sign("rows", "no labels", f"{now:.0%} of the rows have no labels, instead of {was:.0%}", is_worse=True)
        return
    whole = [_share(side, lambda row: row.labels == row.tokens - 1) for side in (old, new)]
    gains = [(after.labels or 0) - (before.labels or 0) for before, after in both if before.tokens == after.tokens]
    shift = abs(sum(gains)) / math.sqrt(len(gains)) if gains[1:] else 0
    if abs(whole[1] - whole[0]) > 2 * _MANY or (shift and shift > _BEYOND_CHANCE * statistics.stdev(gains)):
        was, now = (statistics.fmean(row.labels or 0 for row in side) for side in (old, new))
        yield Sign("rows", "labels", f"a row has {now:.4g} trained labels instead of {was:.4g}")


def _share(rows: Sequence[Row], holds: Callable[[Row], bool]) -> float:
    return sum(map(holds, rows)) / len(rows)


def learning_rate(before: Training, after: Training, planned: tuple[int | None, int | None]) -> Iterator[Sign]:
    gaps = [abs(now - was) for was, now in zip(before.schedule, after.schedule, strict=False)]
    if gaps and sum(gaps) > _SAME_SCHEDULE * sum(before.schedule):
        point = gaps.index(max(gaps))
        was, now = (units.number(side.schedule[point]) for side in (before, after))
        text = f"the learning rate is {now} instead of {was} at {(point + 0.5) / len(gaps):.0%} of the run"
        yield Sign("rate", "rate", text, is_worse=max(after.schedule) <= 0)
    elif before.steps == after.steps and not math.isclose(before.rate, after.rate, rel_tol=_SAME_EARLY_RATE):
        was, now = units.number(before.rate), units.number(after.rate)
        yield Sign("rate", "rate", f"the learning rate of the first steps is {now} instead of {was}")
    if planned[0] and planned[1] and abs(planned[1] - planned[0]) > 1 and not work.is_same(*planned, work.SAME_SIZE):
        yield Sign("rate", "length", f"the run has {planned[1]:,} steps instead of {planned[0]:,}")
    for name, value in before.options.items():
        if after.options.get(name, value) != value:
            yield Sign("updates", name, f"the optimizer's {name} is {after.options[name]} instead of {value}")
