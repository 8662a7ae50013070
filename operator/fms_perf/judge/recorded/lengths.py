"""The figures of runs that may differ in length and batch size, made comparable."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fms_perf import units
from fms_perf.judge.measuring import figures
from fms_perf.result.changes import Finding
from fms_perf.trial import Measurement

_SAME_BATCH = 0.02
# Tokens a step vary with the rows that a seed picks.
_SAME_TOKENS = 0.15


@dataclass(frozen=True)
class Alike:
    figures: tuple[list[dict[str, float]], list[dict[str, float]]]
    """For each run of each side. Times are for as much work as the first run did."""
    findings: list[Finding]


@dataclass(frozen=True)
class _Count:
    """Run time times a printed rate, which has three decimals or four significant digits."""

    value: float
    error: float = 0

    @classmethod
    def printed(cls, run: Measurement, rate_name: str) -> "_Count | None":
        rate, runtime = run.metrics.get(rate_name), run.metrics.get("train_runtime")
        if not rate or not runtime or min(rate, runtime) < 0:
            return None
        return cls(rate * runtime, 0.0005 / rate + 0.00005 / runtime + 0.001)

    def equals(self, other: "_Count") -> bool:
        return abs(self.value / other.value - 1) <= self.error + other.error


def alike(baseline: Sequence[Measurement], candidate: Sequence[Measurement]) -> Alike:
    runs = [*baseline, *candidate]
    shared = figures.window(*runs)
    # Probed runs train on the same batches in the same order, so they are best compared over the same steps.
    found = [figures.of(run, shared if run.probed else None).known() for run in runs]
    timed = [bool(figures.step_seconds(run)) for run in runs]
    steps = [_steps(run) for run in runs]
    samples = [
        None if own else _Count.printed(run, "train_samples_per_second") for run, own in zip(runs, timed, strict=True)
    ]
    counts, unit = (_known(samples), "samples") if all(samples) else (_known(steps), "steps")
    other = next((count for count in counts if not count.equals(counts[0])), None)
    notes = []
    if not any(timed) and len(counts) == len(runs) and steps[0]:
        # Run time is printed more precisely than the rates are.
        for run, own, count in zip(runs, found, counts, strict=True):
            work = 1 if count.equals(counts[0]) else count.value / counts[0].value
            own["run_time"] = run.metrics["train_runtime"] / work
            own["step_time"] = own["run_time"] / max(1, round(steps[0].value))
        batches = [_Count(a.value / b.value, a.error + b.error) for a, b in zip(counts, steps, strict=True) if b]
        notes += _batch_note([batch.value for batch in batches if batch is batches[0] or not batch.equals(batches[0])])
    else:
        notes += _scale_to_first(runs, found)
    for run, own in zip(runs, found, strict=True):
        own.pop("loss", None)
        if any(timed) and (other or notes or all(run.probed for run in runs)):
            own.pop("run_time", None)  # step time and start-up time say the same, for equal work
        if not notes and (all(timed) or not other) and (loss := figures.of(run, shared).loss):
            own["loss"] = loss
    if other:
        message = (
            f"The runs differ in length, {counts[0].value:,.0f} and {other.value:,.0f} {unit}, so they are compared by "
            "rate: times are for the baseline's length. Warm-up weighs more in the shorter run."
        )
        notes.insert(0, Finding(kind="different-length", message=message, next_step="Give both the same max_steps."))
    return Alike((found[: len(baseline)], found[len(baseline) :]), notes)


def _known(counts: Sequence[_Count | None]) -> list[_Count]:
    return [count for count in counts if count]


def _steps(run: Measurement) -> _Count | None:
    made = len(figures.step_seconds(run))
    if made:
        return _Count((run.probed and run.planned_steps) or made)
    return _Count.printed(run, "train_steps_per_second")


def _scale_to_first(runs: Sequence[Measurement], found: list[dict[str, float]]) -> list[Finding]:
    for unit, tolerance, sizes in (
        ("tokens", _SAME_TOKENS, [own.get("tokens") for own in found]),
        ("samples", _SAME_BATCH, [run.arguments.get("global_batch_size") for run in runs]),
    ):
        known = [float(size) for size, own in zip(sizes, found, strict=True) if size and "step_time" in own]
        if len(known) == len(runs) and max(known) / min(known) > 1 + tolerance:
            for size, own in zip(known, found, strict=True):
                own["step_time"] *= known[0] / size
            middle = statistics.fmean(known)
            return _batch_note([known[0], max(known) if known[0] < middle else min(known)], unit)
    return []


def _batch_note(sizes: list[float], unit: str = "samples") -> list[Finding]:
    if len(sizes) < 2 or abs(sizes[1] / sizes[0] - 1) <= _SAME_BATCH:
        return []
    message = (
        f"The runs have steps of {units.number(round(sizes[0]))} and {units.number(round(sizes[1]))} {unit}. "
        "Step time is given for equal work, and loss is not judged."
    )
    return [Finding(kind="different-work", message=message, next_step="Give both the same batch size.")]
