"""Where warm-up ends in a run's step times."""

import statistics
from collections.abc import Callable, Sequence

# Steps this much slower than the run's later ones are still warming up.
_SLOW = 1.25
# A step this much slower than any in the later half is a one-off, such as a compilation. A stall that recurs shows in
# the later half too, and so is never taken for warm-up.
_ONE_OFF = 3


def expected_time(tokens: Sequence[int], seconds: Sequence[float]) -> Callable[[float], float] | None:
    """Step time as a straight line in the step's tokens. None if they do not vary enough to tell."""
    if len(tokens) != len(seconds) or len(set(tokens)) < 3:
        return None
    slope = statistics.linear_regression(tokens, seconds).slope
    mean_tokens, mean_seconds = statistics.fmean(tokens), statistics.fmean(seconds)
    slope = min(max(slope, 0), mean_seconds / mean_tokens)
    return lambda count: mean_seconds + slope * (max(count, 1) - mean_tokens)


def costs(seconds: Sequence[float], tokens: Sequence[int]) -> list[float]:
    """Step times with the effect of batch length taken out."""
    half = len(seconds) // 2
    expected = expected_time(tokens[half:], seconds[half:])
    return [time / expected(count) for time, count in zip(seconds, tokens, strict=True)] if expected else list(seconds)


def warm_up(costs: Sequence[float]) -> int:
    """The number of steps to leave out: the first always, and at most half."""
    half = len(costs) // 2
    if half < 2:
        return half
    level, worst = statistics.median(costs[half:]), max(costs[half:])
    end = 1 + max((step for step in range(half) if costs[step] > _ONE_OFF * worst), default=0)
    while end < half and costs[end] > _SLOW * level:
        end += 1
    return end


def is_steady(costs: Sequence[float]) -> bool:
    """False if warm-up lasts into the later half, or a lone stall there may or may not recur."""
    half = len(costs) // 2
    if half < 6:  # too few for the medians of quarters
        return True
    last = statistics.median(costs[-half // 2 :])
    first_quarter, third_quarter = costs[1 : half // 2], costs[half : -half // 2]
    if min(statistics.median(first_quarter), statistics.median(third_quarter)) > 2 * last:
        return False
    *_, second, largest = sorted(costs[warm_up(costs) :])
    return largest < max(_ONE_OFF * second, 10 * last)
