"""The figures of one run."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fms_perf.judge.measuring import shapes, steady
from fms_perf.judge.measuring.projection import NO_PROJECTION, PREPARATION, Projection, samples, usual_parts
from fms_perf.protocol import rare_steps
from fms_perf.trial import Measurement, Trial

# A window of whole tens holds a fair share of whatever happens on every second, fifth or tenth step.
CYCLE = 10
_OUR_PHASES = ("overlay", "dataset")
USUAL_STEPS = 1000
"""Of a fine-tuning run whose length is not known. Its start-up is weighed against so many."""


def step_seconds(run: Measurement) -> list[float]:
    """The time of each step, from its second pass if it had one. Ranks wait for each other, so it is their mean."""
    ranks = [rank.seconds for rank in run.ranks if rank.seconds]
    seconds = [sum(step) / len(step) for step in zip(*ranks, strict=False)]
    if shapes.is_repeated(run):
        return [run.ranks[0].repeated.get(step, (first,))[0] for step, first in enumerate(seconds, 1)]
    return seconds


def step_tokens(run: Measurement, *, padded: bool = False) -> list[int]:
    """The tokens of each step, over all ranks."""
    columns = (rank.padded_tokens if padded else rank.tokens for rank in run.ranks)
    return [sum(step) for step in zip(*columns, strict=False)]


def step_costs(run: Measurement) -> list[float]:
    seconds = step_seconds(run)
    return steady.costs(seconds, step_tokens(run, padded=True)[: len(seconds)])


def window(*runs: Measurement, skip: int = 0) -> slice:
    """The steps that all these runs made after all had warmed up."""
    timed = [costs for run in runs if (costs := step_costs(run))]
    end = min(map(len, timed), default=0)
    turns = (run.took_turns_from for run in runs if run.took_turns_from < end)
    second_passes = (min(run.ranks[0].repeated) - 1 for run in runs if shapes.is_repeated(run))
    start = max([skip, *second_passes, *turns, *(steady.warm_up(costs[:end]) for costs in timed)])
    return slice(start + ((end - start) % CYCLE if end - start >= 2 * CYCLE else 0), end)


def measured_period(run: Measurement, steps: slice | None = None) -> tuple[float, float] | None:
    """When the measured steps began and ended, in seconds since the epoch."""
    steps = steps or window(run)
    rank = run.ranks[0] if run.ranks else None
    if not rank or not rank.ended[steps]:
        return None
    return rank.ended[steps][0] - rank.seconds[steps][0], rank.ended[steps][-1]


@dataclass(frozen=True)
class Figures:
    """Of one run. None is a figure that it does not have."""

    step_time: float | None = None
    run_time: float | None = None
    gpu_memory: float | None = None
    host_memory: float | None = None
    loss: float | None = None
    tokens: float | None = None
    """In a mean step, over all ranks."""
    padded_tokens: float | None = None
    startup_time: float | None = None
    projected_time: float | None = None
    """The sum of its parts. Where the full run's length is not known, it is that of `USUAL_STEPS`."""
    full_run_time: float | None = None
    """The same, where the length is known."""
    projection: Projection = NO_PROJECTION

    def known(self) -> dict[str, float]:
        """The numbers that it has, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, int | float)}

    def projected_as(self, projection: Projection) -> Figures:
        """With the figures that follow from this projection."""
        total = projection.seconds or None
        follow: dict[str, Any] = {"projected_time": total, "full_run_time": total if projection.steps else None}
        follow |= {"projection": projection, **projection.peaks()}
        return Figures(**vars(self) | follow)


def of(run: Measurement, steps: slice | None = None) -> Figures:
    steps = steps or window(run)
    seconds = step_seconds(run)
    rate = run.metrics.get("train_steps_per_second")
    rare = rare_steps(run.ranks[0].shapes[steps]) if run.method and run.ranks and not ran_to_its_end(run) else ()
    step_time = _mean([time for step, time in enumerate(seconds[steps]) if step not in rare]) or (
        1 / rate if rate else None
    )
    losses = [loss for rank in run.ranks for loss in rank.loss[steps] if loss is not None]
    measured = {
        "step_time": step_time,
        "run_time": None if run.probed and not run.metrics else run.metrics.get("train_runtime"),
        "loss": _mean(losses) or run.metrics.get("train_loss"),
        "tokens": _mean(step_tokens(run)[steps]),
        "padded_tokens": _mean(step_tokens(run, padded=True)[steps]),
    }
    parts, planned = {}, full_steps(run)
    seen = run.coverage.steps if run.coverage and run.coverage.end == "cut" else max(USUAL_STEPS, len(seconds))
    if run.probed and step_time and seconds:
        # Sides that take turns warm up at the same time.
        first = [run.ranks[0].seconds_on_core(n + 1) for n in range(steps.start)] if run.took_turns_from else seconds
        warming = max(0.0, sum(first[: steps.start]) - steps.start * step_time)
        startup = sum(time for phase, time in run.phases.items() if phase not in (*_OUR_PHASES, PREPARATION)) + warming
        measured["startup_time"] = startup if run.phases else None
        parts = {"startup": startup, "steps": step_time * (planned or seen)}
        if shapes.is_repeated(run):
            parts["new_shapes"] = shapes.first_sight_seconds(run, planned or len(seconds))
    if not step_time and not measured["run_time"] and isinstance(run, Trial):
        ours = sum(run.phases.get(phase, 0) for phase in _OUR_PHASES)
        measured["run_time"] = run.placement.finished - run.placement.started - ours
    positive: dict[str, Any] = {name: value for name, value in measured.items() if value and value > 0}
    return Figures(**positive).projected_as(Projection.of(run, planned, parts, planned or seen))


def loader_share(run: Measurement) -> float:
    """What waiting for the loader adds to the steps of the whole run, once the batches fetched ahead are used up."""
    parts = of(run).projection.parts() if run.coverage else {}
    return parts.get("data_loading", 0) / parts.get("steps", 1)


def of_one_side(runs: Sequence[Figures]) -> list[Figures]:
    """The figures of one variant's runs, each with the parts that only others of them covered."""
    usual = usual_parts(samples([run.projection for run in runs]))
    return [run.projected_as(run.projection.completed(usual, {})) for run in runs]


def with_usual_startup(run: Figures, others: Sequence[Figures]) -> Figures:
    return run.projected_as(run.projection.with_timed(startup=statistics.median(o.startup_time or 0 for o in others)))


def is_cut_short_of_steady(run: Measurement) -> bool:
    """Whether a longer trial would show more: it was stopped while still warming up."""
    return run.probed and not ran_to_its_end(run) and not steady.is_steady(step_costs(run))


def ran_to_its_end(run: Measurement) -> bool:
    limit = run.step_limit if isinstance(run, Trial) else run.steps
    return run.steps != limit or run.steps == run.planned_steps


def full_steps(run: Measurement) -> int | None:
    if run.coverage and run.coverage.end == "ended":
        return run.coverage.steps
    return run.planned_steps or (run.steps if run.probed and ran_to_its_end(run) else None)


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None
