"""Whether the pairs have covered the whole run, and what the next one must do about that.

One pair runs on to the program's end with the arithmetic skipped. Where that fails, the next makes real steps at the
place of the failure. Where it still fails or takes too long, the run is finished for real if that can be afforded.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fms_perf import units
from fms_perf.judge.measuring import projection, work
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.measuring.projection import LATER_STEPS
from fms_perf.judge.paired.evidence import Evidence
from fms_perf.judge.rules import thresholds
from fms_perf.trial import Trial

_NEGLIGIBLE = 0.3
"""A part is not measured again once it could move a metric by no more than this share of its threshold."""
_TIMING_ERROR = 0.25
"""The share by which one timing of a part may be off."""
_WITHIN_NOISE = 0.6
"""In thresholds. Later steps are a few real ones, which differ by this much between two runs of the same program."""
_SMALL_GAIN = 3
"""In thresholds. Up to this, later steps that look faster are not worth another pair that runs on."""
_NO_PASS_IN_SIGHT = 1.5
"""In thresholds: how much slower the steps of every pair have been."""
_TRIES = 2
_ALWAYS_AFFORDABLE = 600
"""Device seconds that finishing a run may take without a budget. It is less than an inconclusive night costs."""


@dataclass(frozen=True)
class Need:
    """What the next pair does after its timed steps."""

    real_steps: tuple[int, ...] = ()
    seconds_allowed: float = 0
    in_full: bool = False
    """It skips nothing."""
    reason: str | None = None
    """Why the run is not covered yet. None if it only has to be measured again."""
    is_possible: bool = True


def with_shared_failures_excused(sides: Sequence[Sequence[Trial]]) -> Sequence[Sequence[Trial]]:
    """An error that both sides meet after skipped steps may be the skipping's, such as a check of what was learnt."""
    excusable = "error", "timed-out", "communication"
    failed = [{trial.slot.pair for trial in side if trial.coverage and trial.outcome in excusable} for side in sides]

    def excused(trial: Trial) -> Trial:
        coverage = trial.coverage and trial.coverage.model_copy(update={"end": "skipped"})
        return trial.model_copy(update={"outcome": "ok", "evidence": None, "coverage": coverage})

    both = failed[0] & failed[1]
    return (
        [[excused(trial) if trial.slot.pair in both else trial for trial in side] for side in sides] if both else sides
    )


def is_due(table: Evidence) -> bool:
    """Only a pass is a promise about the whole run, so covering it waits while the steps alone rule one out."""
    return table.least_slowdown < _NO_PASS_IN_SIGHT or len(table.scored) + 1 >= table.rule.max_runs


def need(table: Evidence) -> Need | None:
    pairs = [row.pair for row in table.rows]
    if not any(trial.probed and trial.method for pair in pairs for trial in pair.trials):
        return None
    ends = [trial.coverage for pair in pairs for trial in pair.trials if trial.coverage]
    real_steps = tuple(sorted({end.steps for end in ends if end.end == "skipped"}))
    if covered := [pair for pair in pairs if pair.is_covered]:
        again = Need(real_steps, in_full=any(pair.is_whole for pair in covered) and len(covered) < len(pairs))
        return _about_length(covered[-1]) or (
            again if full_runs_differ(table) or _is_in_doubt(table, covered) else None
        )
    tried = [pair for pair in pairs if all(trial.coverage for trial in pair.trials)]
    if not tried:
        return Need(real_steps, reason="no pair has run on to the program's end")
    spent = sum(trial.device_seconds for pair in pairs for trial in pair.trials)
    affordable = table.rule.budget - spent if table.rule.budget else max(spent, _ALWAYS_AFFORDABLE)
    last, seconds = tried[-1], affordable / 2 / max(1, tried[-1].baseline.placement.gpus)
    if reason := failure_of_skipping(last):
        if len(tried) < _TRIES and real_steps:
            return Need(real_steps, reason=reason)
        fits = max(last.before.projected_time or math.inf, last.after.projected_time or math.inf) <= seconds
        return Need(in_full=True, reason=f"{reason}, and a full run needs --full or a --budget", is_possible=fits)
    cut = [trial for trial in last.trials if trial.coverage and trial.coverage.end == "cut"]
    may_go_on = len(tried) < _TRIES and all(2 * trial.own_seconds < seconds for trial in cut)
    if is_endless(last) and not (may_go_on and table.rule.budget):
        return None
    reason = "running on to the program's end took too long, and needs a larger --budget"
    return Need(real_steps, seconds, reason=reason, is_possible=may_go_on)


def full_runs_differ(table: Evidence) -> bool:
    """Whether pairs that were finished for real show a difference, which short ones then cannot speak to."""
    whole = [row.pair for row in table.rows if row.pair.is_whole]
    for metric, limit in thresholds.by_metric(table.rule).items():
        ratios = [after / before for pair in whole for before, after in filter(None, [pair.values(metric)])]
        if metric != "startup_time" and statistics.median(ratios or [1]) > 1 + _WITHIN_NOISE * limit:
            return True
    return False


def failure_of_skipping(pair: Pair) -> str | None:
    ends = {trial.slot.variant: trial.coverage for trial in pair.trials if trial.coverage}
    for variant, end in ends.items():
        if end.end == "skipped":
            return f"skipping steps failed under {variant} after step {end.steps:,} ({end.error})"
    stopped = [variant for variant, end in ends.items() if end.stopped_early]
    return f"only {stopped[0]} stopped early when steps were skipped" if len(stopped) == 1 else None


def is_endless(pair: Pair) -> bool:
    """Neither side came to an end, or knows of one."""
    return all(trial.coverage and trial.coverage.end == "cut" and not trial.planned_steps for trial in pair.trials)


def _about_length(pair: Pair) -> Need | None:
    """A program that plans the same steps of the same batches, and stops sooner, has not become faster."""
    before, after = (run.projection.steps or 0 for run in (pair.before, pair.after))
    is_planned = pair.baseline.planned_steps != pair.candidate.planned_steps or not pair.same_work
    if is_planned or after >= before or work.is_same(before, after):
        return None
    reason = f"it ended after {units.count(after, 'step')}, and the baseline after {before:,}"
    return Need(reason=reason, is_possible=False)


def _is_in_doubt(table: Evidence, covered: Sequence[Pair]) -> bool:
    """Whether measuring the parts again could change a verdict."""
    limits = thresholds.by_metric(table.rule)
    before = projection.samples([pair.before.projection for pair in covered])
    after = projection.samples([pair.after.projection for pair in covered])
    whole = covered[-1].before.projection
    sizes = {metric: _NEGLIGIBLE * limits[metric] * peak for metric, peak in whole.peaks().items()}
    for part in before.keys() & after.keys() - {LATER_STEPS}:
        was, now = (statistics.fmean(cost.seconds for cost in side[part]) for side in (before, after))
        error = _TIMING_ERROR * max(was, now, 0) / math.sqrt(len(before[part]))
        if abs(now - was) + error > _NEGLIGIBLE * limits["full_run_time"] * whole.seconds:
            return True
    if not later_steps_agree(table, covered):
        return True
    raised = [projection.highest_raises(projection.usual_parts(side)) for side in (before, after)]
    return any(abs(raised[1][metric] - raised[0][metric]) > size for metric, size in sizes.items())


def later_steps_agree(table: Evidence, pairs: Sequence[Pair]) -> bool:
    """Whether the median pair shows no more of a difference than noise does, or a small gain that changes nothing."""
    leads, totals = [], []
    for pair in pairs:
        before, after = pair.before.projection, pair.after.projection
        if LATER_STEPS in before.covered and LATER_STEPS in after.covered:
            leads.append((after.covered[LATER_STEPS].seconds - before.covered[LATER_STEPS].seconds) / before.seconds)
            totals.append(after.seconds / before.seconds - 1)
    lead, total = (statistics.median(shares or [0]) / table.rule.threshold for shares in (leads, totals))
    passes_without_it = total - lead < _WITHIN_NOISE
    return -(_SMALL_GAIN if passes_without_it else _WITHIN_NOISE) < lead < _WITHIN_NOISE
