"""What a reader should know beside the figures, each with the next step."""

import statistics
from collections.abc import Iterator, Sequence

from fms_perf import units
from fms_perf.judge.measuring import figures, work
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.rules import thresholds
from fms_perf.result.changes import Finding
from fms_perf.trial import Measurement, Trial

_NEXT_STEPS = {
    "ignored-setting": "Remove the setting, or use an image that has it: this one trained without it.",
    "process-count": "Let fms-perf start the script, or give its launcher the same number of processes.",
    "probe-error": "The other figures stand. Please report this, with the image's transformers version.",
    "no-probe": "Every such trial runs to its end, so keep the dataset small.",
}
# Losses of the same batches differ by rounding, dropout and initialisation, but not by this much.
_SAME_LOSS = 0.02
_LOADER_BOUND = 0.05
"""A wait for the loader is worth a finding from the default threshold on."""


def nothing_trained(variant: str, run: Measurement) -> Finding | None:
    losses = [loss for rank in run.ranks for loss in rank.loss]
    if any(note.kind == "resumed" for note in run.notes):
        why, step = "it resumed from a checkpoint", "Turn resuming off, or give each run an empty output folder."
    elif (losses and all(loss == 0 for loss in losses)) or (not losses and run.metrics.get("train_loss") == 0):
        why, step = "its loss is zero", "Check that the response template occurs in the data, and the output folder."
    else:
        return None
    return Finding(kind="nothing-trained", message=f"{variant} did not train as asked: {why}.", next_step=step)


def failure(kind: str, trial: Trial, circumstance: str = "") -> Finding:
    evidence = f": {trial.evidence}" if trial.evidence else "."
    return Finding(
        kind=kind,
        message=f"{trial.slot.variant} ended with {trial.outcome}{circumstance}{evidence}",
        next_step=trial.advice or f"Read the log {trial.name}.0.log in the run's trials folder.",
    )


def about(variant: str, trials: Sequence[Trial]) -> Iterator[Finding]:
    """Findings on one variant's runs."""
    notes = {note.message: note.kind for trial in trials for note in trial.notes if note.kind != "resumed"}
    for message, kind in notes.items():
        yield Finding(kind=kind, message=f"{variant}: {message}", next_step=_NEXT_STEPS.get(kind, ""))
    if any(trial.placement.gpus and any(rank.device == "cpu" for rank in trial.ranks) for trial in trials):
        yield Finding(
            kind="gpu-not-used",
            message=f"{variant} was given a GPU but trained on the CPU.",
            next_step="Check that its torch is a CUDA build that suits the node's driver.",
        )
    if (share := statistics.median(list(filter(None, map(figures.loader_share, trials))) or [0])) > _LOADER_BOUND:
        yield Finding(
            kind="loader-bound",
            message=f"The data loader of {variant} sets its pace: waiting for it adds {share:.0%} to the steps.",
            next_step="Make loading cheaper, or give it more workers and CPUs.",
        )
    stragglers = [_straggler(trial) for trial in trials]
    if len({found and found[0] for found in stragglers}) == 1 and (found := stragglers[0]):
        yield Finding(
            kind="straggler",
            message=f"Under {variant}, rank {found[0]} holds the others up by {units.duration(found[1])} a step.",
            next_step="Check that rank's GPU clocks, CPU share and data loading.",
        )


def _straggler(trial: Trial) -> tuple[int, float] | None:
    """Ranks that share out their weights wait in the forward pass, so there only the time before it differs."""
    steps = figures.window(trial)
    whole = {rank.rank: rank.compute_seconds[steps] for rank in trial.ranks}
    before = {
        rank.rank: [own - sections[1] for own, sections in zip(whole[rank.rank], rank.sections[steps], strict=False)]
        for rank in trial.ranks
    }
    found = filter(None, (_latest(trial, whole), _latest(trial, before)))
    return max(found, key=lambda late: late[1], default=None)


def _latest(trial: Trial, seconds: dict[int, list[float]]) -> tuple[int, float] | None:
    times = {rank: statistics.fmean(own) for rank, own in seconds.items() if own}
    if len(times) < 2:
        return None
    slowest = max(times, key=times.__getitem__)
    others = statistics.median(time for rank, time in times.items() if rank != slowest)
    lag = times[slowest] - others
    return (slowest, lag) if lag > max(0.25 * others, 0.1 * (figures.of(trial).step_time or 0)) else None


def different_method(baseline: Trial, candidate: Trial) -> Finding | None:
    if (baseline.probed, baseline.method) == (candidate.probed, candidate.method):
        return None
    how = (
        "by different releases of fms-perf" if baseline.probed == candidate.probed else "step by step on one side only"
    )
    return Finding(kind="different-method", message=f"Pair {baseline.slot.pair + 1} was measured {how}.")


def different_hardware(baseline: Trial, candidate: Trial) -> Finding | None:
    for part in "gpu", "cpu":
        before, after = getattr(baseline.environment, part), getattr(candidate.environment, part)
        if before and after and before != after:
            return Finding(
                kind="different-hardware",
                message=f"Pair {baseline.slot.pair + 1} ran on {before} and on {after}.",
                next_step="Keep both on one kind of node, with a node selector in podTemplate.",
            )
    return None


def different_work(pairs: Sequence[Pair]) -> Iterator[Finding]:
    def differs(name: str, tolerance: float) -> tuple[str, str] | None:
        both = [values for pair in pairs if (values := pair.values(name))]
        if not both:
            return None
        before, after = (statistics.fmean(side) for side in zip(*both, strict=True))
        was, now = thresholds.floored_losses([before, after]) if name == "loss" else (before, after)
        same = work.is_same(was, now, tolerance)
        return None if same else (units.number(before), units.number(after))

    def finding(message: str) -> Finding:
        step = "Look at the packages and Trainer arguments that differ, and set the cause alike on both sides."
        return Finding(kind="different-work", message=message, next_step=step)

    if not all(pair.same_work for pair in pairs):
        before, after = differs("tokens", -1) or ("", "")
        yield finding(
            f"The sides trained on different batches, of {before} and {after} tokens a step. "
            "Step time is given for equal work, and loss is not judged."
        )
    elif tokens := differs("tokens", work.SAME_BATCHES):
        yield finding(f"The steps have {tokens[0]} and {tokens[1]} tokens. Their time is judged as it is.")
    elif padded := differs("padded_tokens", work.SAME_BATCHES):
        yield finding(f"The same tokens are padded differently: to {padded[0]} and {padded[1]} a step.")
    elif loss := differs("loss", _SAME_LOSS):
        yield finding(f"The same batches give different losses: {loss[0]} and {loss[1]}.")
    planned = [trial.planned_steps for pair in pairs[:1] for trial in pair.trials]
    if all(planned) and len(set(planned)) > 1:
        yield finding(f"The full runs differ in length: {planned[0]:,} and {planned[1]:,} steps.")
