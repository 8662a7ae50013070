"""GPU samples to figures and findings. What was not reported has no figure: missing is never zero."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fms_perf.judge.measuring import figures
from fms_perf.result.changes import Finding
from fms_perf.result.model import GpuFigure
from fms_perf.trial import GpuSeries, Trial

# Hardware slowdown, software and hardware thermal slowdown, power brake. The power cap is what any busy GPU meets.
_SLOWED = 0x8 | 0x20 | 0x40 | 0x80
# The first run of a pair often finds the GPU cold, so a difference counts only where clocks begin to suffer.
_HOT, _HOTTER = 75, 10
_STARVED = 0.4
_ENOUGH_SAMPLES = 3


def _measured(trial: Trial) -> Iterator[GpuSeries]:
    """Each series, cut to the measured steps."""
    begin, end = figures.measured_period(trial) or (trial.placement.started, trial.placement.finished)
    for series in () if trial.took_turns_from else trial.gpu:  # which would show the other side's work too
        inside = [index for index, time in enumerate(series.times) if begin <= time <= end]
        if inside:
            cut = slice(inside[0], inside[-1] + 1)
            yield series.model_copy(update={"times": series.times[cut], "values": series.values[cut]})


def _values(trial: Trial, quantity: str) -> list[list[float]]:
    return [series.values for series in _measured(trial) if series.quantity == quantity]


def _throttled_share(masks: Sequence[float]) -> float:
    return statistics.fmean(bool(int(mask) & _SLOWED) for mask in masks)


def summarise(trials: Sequence[Trial]) -> list[GpuFigure]:
    """One variant's figures: peak memory, the share of samples throttled, the last XID, and otherwise the mean."""
    samples: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for trial in trials:
        own = figures.of(trial)
        tokens_a_second = (own.tokens or 0) / (own.step_time or 1) / max(1, len(trial.ranks))
        for series in _measured(trial):
            if series.quantity != "energy":
                samples[series.gpu, series.quantity, series.source] += series.values
            if series.quantity == "power" and tokens_a_second:
                samples[series.gpu, "energy_per_token", series.source] += [w / tokens_a_second for w in series.values]
    return [
        GpuFigure(
            variant=trials[0].slot.variant,
            gpu=gpu,
            quantity=quantity,
            value=_reduce(quantity, values),
            source=source,
            samples=len(values),
        )
        for (gpu, quantity, source), values in samples.items()
    ]


def _reduce(quantity: str, values: Sequence[float]) -> float:
    if quantity == "throttle":
        return _throttled_share(values)
    if quantity == "xid":
        return values[-1]
    return max(values) if quantity == "memory" else statistics.fmean(values)


def disturbance(one: Trial, other: Trial, threshold: float) -> Finding | None:
    """Whether the GPU of one side of a pair was at a disadvantage that its image did not cause.

    Heat can only excuse the side that was hot. A hot baseline may hide a slowdown, but never makes one up.
    """
    if not (one.gpu or other.gpu):
        return None
    before, after = (figures.of(trial).step_time or 0 for trial in (one, other))
    is_slower_anyway = after > before * (1 + threshold)
    for trial, peer in [(other, one)] if is_slower_anyway else [(one, other), (other, one)]:
        slowed, peer_slowed = (max(map(_throttled_share, _values(t, "throttle")), default=0) for t in (trial, peer))
        heat, peer_heat = (max(map(statistics.fmean, _values(t, "temperature")), default=None) for t in (trial, peer))
        if slowed - peer_slowed > 0.2:
            kind, what = "throttled", f"was throttled in {slowed:.0%} of its samples, against {peer_slowed:.0%}"
        elif heat and peer_heat and heat >= max(_HOT, peer_heat + _HOTTER):
            kind, what = "hotter", f"ran at {heat:.0f} °C, against {peer_heat:.0f} °C"
        else:
            continue
        return Finding(
            kind=kind,
            message=f"In pair {trial.slot.pair + 1}, the GPU of {trial.slot.variant} {what}.",
            next_step=f"Check the cooling and power of {', '.join(trial.placement.nodes) or 'the node'}.",
        )
    return None


def findings(summary: Sequence[GpuFigure]) -> Iterator[Finding]:
    idle: dict[str, GpuFigure] = {}
    for figure in summary:
        if figure.quantity == "utilisation" and figure.samples >= _ENOUGH_SAMPLES and figure.value < _STARVED:
            idle.setdefault(figure.variant, figure)
        if figure.quantity == "xid" and figure.value:
            yield Finding(
                kind="xid",
                message=f"{figure.gpu} last reported XID error {figure.value:.0f}, seen under {figure.variant}.",
                next_step="Look the code up in NVIDIA's XID catalogue, and check the node's kernel log.",
            )
    for figure in idle.values():
        yield Finding(
            kind="starved-gpu",
            message=f"Under {figure.variant}, {figure.gpu} was busy {figure.value:.0%} of the time "
            f"({figure.samples} samples).",
            next_step="The host sets the pace. Try a larger batch, more data-loader workers or more CPU.",
        )
