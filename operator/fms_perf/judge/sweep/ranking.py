"""The variants of a sweep, ranked."""

import itertools
import math
import statistics
from typing import Any

from fms_perf import units
from fms_perf.judge.rules import sequential
from fms_perf.judge.sweep.race import Race, Runner, log_ratios, metrics
from fms_perf.result.ranking import Ranking, Standing, Variation
from fms_perf.spec.rules import BATCH_ARGUMENTS
from fms_perf.trial import Trial


def rank(race: Race) -> Ranking:
    sweep, leader = race.sweep, race.leader()
    ran = sorted((runner for runner in race.runners if runner.values), key=_mean)
    named = next((runner for runner in ran if runner.name == sweep.base), None)
    base = named or next(iter(ran), None)
    usual = named or next(iter(ran[::-1] if sweep.lower_is_better else ran), None)
    variations = []
    for runner in race.runners:
        fields: dict[str, Any] = {"name": runner.name, "standing": _standing(race, runner, leader)}
        if runner.failure:
            fields |= {"outcome": runner.failure.outcome, "cause": _cause(runner.failure, sweep.target)}
        if runner.values and base and usual:
            fields |= _figures(race, runner, base) | {"also_changes": _also_changes(race, runner, usual)}
        variations.append(Variation(**fields))
    sample = (leader or base).trials[-1] if base else None
    setup: dict[str, Any] = {}
    if sample:
        packages = {name: sample.packages[name] for name in ("transformers", "torch") if name in sample.packages}
        gpus = max(sample.placement.gpus, len(sample.ranks)) if sample.environment.gpu else 0
        setup = {"packages": packages, "environment": sample.environment, "gpus": gpus}
    return Ranking(
        target=sweep.target,
        lower_is_better=sweep.lower_is_better,
        report=list(sweep.report),
        base=base.name if base else None,
        usual=usual.name if usual else None,
        best=leader.name if leader else None,
        threshold=race.spec.decision.threshold,
        variations=variations,
        **setup,
    )


def error(race: Race) -> str | None:
    """Why a sweep that has ended has nothing to show."""
    failures = [runner.failure for runner in race.runners if runner.failure]
    if race.turn or not failures or any(runner.values for runner in race.runners):
        return None
    return f"No variation gave a result: {_cause(race.hopeless or failures[0], race.sweep.target)}"


def _mean(runner: Runner) -> float:
    return statistics.fmean(runner.values)


def _standing(race: Race, runner: Runner, leader: Runner | None) -> Standing:
    if runner.failure or not runner.values:
        return "failed" if runner.failure else "not-run"
    if runner is leader or leader is None:
        return "best"
    # One that left against a leader who then failed has to be judged anew.
    if runner.left and not any(other.failure and len(other.values) >= len(runner.values) for other in race.runners):
        return runner.left
    _, upper = race.advantage(runner, leader) or (0, math.inf)
    return "behind" if upper < 0 else "level" if upper < math.log1p(race.spec.decision.threshold) else "open"


def _cause(failure: Trial, target: str) -> str:
    if failure.outcome == "ok":
        known = ", ".join(sorted(failure.metrics)) or "nothing; the script must save that file to its --output_dir"
        return f"it ran, but all_results.json has no number for {target}. It has {known}."
    return f"{failure.outcome}: {failure.evidence or 'see its log'}" + (
        f" ({failure.advice})" if failure.advice else ""
    )


def _figures(race: Race, runner: Runner, base: Runner) -> dict[str, Any]:
    value, runs = _mean(runner), len(runner.values)
    figures: dict[str, Any] = {"runs": runner.values, "value": value, "effective_batch": _batch(race, runner)}
    figures["metrics"] = {key: mean for key in race.sweep.report if (mean := _metric(runner, key)) is not None}
    if runs > 1:
        margin = _margin(race, runs, statistics.stdev(runner.values), runs - 1)
        figures["interval"] = (value - margin, value + margin)
    if _mean(base):
        change = (value - _mean(base)) / _mean(base)
        figures |= {"change": change, "diff": round(100 * change)}
        ratios = log_ratios(runner.values, base.values)
        if len(ratios) > 1 and runner is not base and change > -1:
            # Only shared rounds are pairs, but the means are of all rounds: the interval covers both views.
            low, high = sorted((statistics.fmean(ratios), math.log1p(change)))
            margin = _margin(race, len(ratios), *race.noise(ratios))
            figures["change_interval"] = (math.expm1(low - margin), math.expm1(min(high + margin, 700)))
    return figures


def _margin(race: Race, count: int, spread: float, freedom: int) -> float:
    """Half of a 95% interval on the mean. Where the data decided how long to go on, it allows for the looks."""
    from scipy.special import stdtrit

    if race.sweep.repeats:
        return float(stdtrit(freedom, 0.975)) * spread / math.sqrt(count)
    return sequential.margin(spread, count, freedom=freedom)


def _metric(runner: Runner, key: str, rounds: int | None = None) -> float | None:
    values = [found[key] for trial in runner.trials[:rounds] if key in (found := metrics(trial))]
    return statistics.fmean(values) if values else None


def _batch(race: Race, runner: Runner) -> int | None:
    """Samples an optimizer step: as the Trainer reported them, else as the command line has them."""
    trial = runner.trials[-1]
    words = [*race.spec.workload.command, *race.sweep.words.get(runner.name, ())]
    words = [part for word in words for part in word.split("=", 1)]
    given = {flag.lstrip("-").replace("-", "_"): value for flag, value in itertools.pairwise(words)}
    arguments = given | trial.arguments
    try:
        # Where nothing says otherwise, the Trainer's defaults hold.
        sizes = [int(arguments.get(name, default)) for name, default in zip(BATCH_ARGUMENTS, (8, 1), strict=True)]
    except TypeError, ValueError:
        return None
    return math.prod(sizes) * max(1, len(trial.ranks)) if arguments.keys() & set(BATCH_ARGUMENTS) else None


def _also_changes(race: Race, runner: Runner, usual: Runner) -> list[str]:
    if (_mean(runner) - _mean(usual)) * (-1 if race.sweep.lower_is_better else 1) <= 0:
        return []
    changes = []
    rounds = min(len(runner.trials), len(usual.trials))  # each round has its own seed, and so its own loss
    before, after = _metric(usual, "train_loss", rounds), _metric(runner, "train_loss", rounds)
    if before and after is not None and abs(after / before - 1) > race.spec.decision.thresholds.loss:
        changes.append(f"the loss, from {before:.2f} to {after:.2f} ({units.percent(after / before - 1)})")
    before, after = _batch(race, usual), _batch(race, runner)
    if before and after and before != after:
        changes.append(f"the effective batch, from {before} to {after}")
    return changes
