"""The figures of runs that may differ in length and batch size, made comparable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fms_perf import units
from fms_perf.judge.measuring import figures, work
from fms_perf.judge.measuring.projection import MEMORY_METRICS
from fms_perf.logs.pace import FIRST_STEP
from fms_perf.result.changes import Finding
from fms_perf.trial import Measurement

RATES = ("tokens_per_second", "samples_per_second")
"""The metrics of logs that give no time. Higher is better."""
Values = dict[str, float]
Sides = tuple[list[Values], list[Values]]


@dataclass(frozen=True)
class Alike:
    figures: Sides
    """For each run of each side. Times are for as much work as the first run did."""
    findings: list[Finding]
    is_same_job: bool
    """Whether all ran for as long and on as much, so that their time outside training can be compared."""


@dataclass(frozen=True)
class _Count:
    """Run time times a printed rate, which has three decimals or four significant digits."""

    value: float
    error: float = 0
    """The most that rounding can have changed its logarithm."""

    @classmethod
    def printed(cls, run: Measurement, rate_name: str) -> _Count | None:
        rate, runtime = run.metrics.get(rate_name), run.metrics.get("train_runtime")
        if not rate or not runtime or min(rate, runtime) < 0:
            return None
        return cls(rate * runtime, -math.log1p(-min(0.9, 0.0005 / rate)) + 0.00005 / runtime + 0.001)

    def equals(self, other: _Count) -> bool:
        return abs(math.log(self.value / other.value)) <= self.error + other.error


def alike(baseline: Sequence[Measurement], candidate: Sequence[Measurement]) -> Alike:
    runs = [*baseline, *candidate]
    shared = figures.window(*runs)
    # Probed runs train on the same batches in the same order, so they are best compared over the same steps.
    measured = [
        each
        for side in (baseline, candidate)
        for each in figures.of_one_side([figures.of(run, shared if run.probed else None) for run in side])
    ]
    values = [each.known() for each in measured]
    timed = [bool(figures.step_seconds(run)) for run in runs]
    samples = [_Count.printed(run, "train_samples_per_second") for run in runs if not any(timed)]
    unit = "samples" if samples and all(samples) else "steps"
    counts = [count for count in (samples if unit == "samples" else map(_steps, runs)) if count]
    other_length = next((count for count in counts if not count.equals(counts[0])), None)
    if not any(timed) and len(counts) == len(runs):
        other_work = _scale_summaries(runs, values, counts)
    else:
        other_work = _scale_steps(runs, values, shared)
    same_start = len({run.arguments.get(FIRST_STEP, 1) for run in runs}) == 1
    same_run = same_start and not (other_length or other_work)

    losses = _losses(runs, shared, same_run=same_run) if same_start and not other_work else []
    unjudged = ["loss"]
    if any(timed) and (not same_run or all(run.probed for run in runs)):
        unjudged.append("run_time")  # step time and start-up time say the same, for equal work
    if not same_run or len({frozenset(each.projection.covered) for each in measured}) > 1:
        unjudged.append("full_run_time")
    values = [{name: value for name, value in own.items() if name not in unjudged} for own in values]
    for own, loss in zip(values, losses, strict=False):
        own["loss"] = loss
    if not any(all(name in own for own in values) for name in ("step_time", "run_time")):
        for name in [name for name in RATES if all(name in rates(run) for run in runs)][:1]:
            values = [own | {name: rates(run)[name]} for run, own in zip(runs, values, strict=True)]
    findings = [*other_work, *_alike_memory(runs, values)]
    if other_length and same_start:
        message = (
            f"The runs differ in length, {counts[0].value:,.0f} and {other_length.value:,.0f} {unit}, so they are "
            "compared by rate: times are for the baseline's length. Warm-up weighs more in the shorter run."
        )
        findings.insert(0, Finding(kind="different-length", message=message, next_step="Give both the same max_steps."))
    return Alike((values[: len(baseline)], values[len(baseline) :]), findings, same_run)


def rates(run: Measurement) -> Values:
    return {name: rate for name in RATES if (rate := run.metrics.get(f"train_{name}", 0)) > 0}


def _steps(run: Measurement) -> _Count | None:
    if made := len(figures.step_seconds(run)):
        return _Count((run.probed and run.planned_steps) or made)
    return _Count.printed(run, "train_steps_per_second")


def _batch(run: Measurement) -> _Count | None:
    if isinstance(size := run.arguments.get("global_batch_size"), int | float) and size > 0:
        return _Count(size)
    samples, steps = (_Count.printed(run, f"train_{what}_per_second") for what in ("samples", "steps"))
    return _Count(samples.value / steps.value, samples.error + steps.error) if samples and steps else None


def _scale_summaries(runs: Sequence[Measurement], values: list[Values], counts: list[_Count]) -> list[Finding]:
    """Run time is printed more precisely than the rates are, so step time follows from it."""
    steps = _steps(runs[0])
    for run, own, count in zip(runs, values, counts, strict=True):
        own["run_time"] = run.metrics["train_runtime"] / (
            1 if count.equals(counts[0]) else count.value / counts[0].value
        )
        own |= {"step_time": own["run_time"] / max(1, round(steps.value))} if steps else {}
    return _other_batch(runs)


def _scale_steps(runs: Sequence[Measurement], values: list[Values], shared: slice) -> list[Finding]:
    if not all("step_time" in own for own in values):
        return []
    tokens = [own["tokens"] for own in values if "tokens" in own]
    if len(tokens) == len(runs) and (other := _unlike(tokens, work.SAME_SIZE)):
        factors = [
            work.factor(runs[0], run, shared) if run.probed and runs[0].probed else tokens[0] / own["tokens"]
            for run, own in zip(runs, values, strict=True)
        ]
        for own, factor in zip(values, factors, strict=True):
            own["step_time"] *= factor
        return [_other_work(tokens[0], other, "tokens")] if set(factors) != {1} else []
    if findings := _other_batch(runs):
        sizes = [batch.value for batch in map(_batch, runs) if batch]
        for own, size in zip(values, sizes, strict=True):
            own["step_time"] *= sizes[0] / size
    return findings


def _other_batch(runs: Sequence[Measurement]) -> list[Finding]:
    batches = [batch for batch in map(_batch, runs) if batch]
    if len(batches) < len(runs):
        return []
    other = _unlike([batches[0].value, *(each.value for each in batches if not each.equals(batches[0]))])
    return [_other_work(batches[0].value, other, "samples")] if other else []


def _unlike(sizes: list[float], tolerance: float = work.SAME_BATCHES) -> float | None:
    return next((size for size in sizes if not work.is_same(sizes[0], size, tolerance)), None)


def _other_work(first: float, other: float, unit: str) -> Finding:
    message = (
        f"The runs have steps of {units.number(round(first))} and {units.number(round(other))} {unit}. "
        "Step time is given for equal work, and loss is not judged."
    )
    return Finding(kind="different-work", message=message, next_step="Give both the same batch size.")


def _losses(runs: Sequence[Measurement], shared: slice, *, same_run: bool) -> list[float]:
    """Each run's mean loss over the same steps, or none. A summary's is over the whole run."""
    if all(run.ranks and run.ranks[0].loss for run in runs):
        steps = shared if shared.stop else slice(min(len(run.ranks[0].loss) for run in runs))
        losses = [figures.of(run, steps).loss for run in runs]
    else:  # that of a resumed run is divided by steps that it did not make
        whole = same_run and FIRST_STEP not in runs[0].arguments
        losses = [run.metrics.get("train_loss") if whole else None for run in runs]
    known = [loss for loss in losses if loss is not None]
    return known if len(known) == len(runs) else []


def _alike_memory(runs: Sequence[Measurement], values: list[Values]) -> list[Finding]:
    """A log may give only the memory that was reserved, which is more than what another's tensors took."""
    reserved = [max((rank.peak_gpu_reserved or 0 for rank in run.ranks), default=0) for run in runs]
    if any(
        not run.probed and size == own.get("gpu_memory") for run, size, own in zip(runs, reserved, values, strict=True)
    ):
        for size, own in zip(reserved, values, strict=True):
            own.pop("gpu_memory", None)
            own |= {"gpu_memory": size} if size else {}
    if len({run.method for run in runs if run.probed}) > 1:  # revisions of the probe count memory in other ways
        for run, own in zip(runs, values, strict=True):
            for name in MEMORY_METRICS if run.method != runs[0].method else ():
                own.pop(name, None)
    partial = [name for name in MEMORY_METRICS if len({name in own for own in values}) > 1]
    message = (
        f"Not judged, since only some of the runs give it in the same way: {', '.join(map(units.label, partial))}."
    )
    return [Finding(kind="not-judged", message=message)] * bool(partial)
