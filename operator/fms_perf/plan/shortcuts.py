"""What earlier pairs allow the next one to save: the launcher's start, and a pair of its own for the profile."""

import statistics
from collections.abc import Mapping, Sequence

from fms_perf.judge.causes import settings
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.paired.comparison import Standing
from fms_perf.judge.paired.full_run import HARMLESS
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.plan import length
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import INTERRUPTED, Handover, Trial

_PROFILE_SHARE = 0.3
"""Of the device time that the pairs have taken so far."""


def handovers(rule: DecisionRule, trials: Sequence[Trial], pairs: Sequence[Pair]) -> Mapping[str, Handover]:
    """By variant, what stands in for its launcher. Empty while the launchers could make a difference."""
    if not pairs or rule.full or any(trial.outcome not in ("ok", *INTERRUPTED) for trial in trials):
        return {}
    quickest: dict[str, Handover] = {}
    for name in {trial.slot.variant for trial in trials}:
        own = [trial for trial in trials if trial.slot.variant == name and trial.outcome == "ok"]
        seen = [trial.handover for trial in own if trial.handover]
        if not seen or len(seen) < len(own) or any(each.variables != seen[0].variables for each in seen):
            return {}
        quickest[name] = min(seen, key=lambda each: each.seconds)  # the first start finds the caches cold
    seconds = [each.seconds for each in quickest.values()]
    harmless = HARMLESS * rule.thresholds.startup_time * (pairs[-1].before.projected_time or 0)
    return quickest if max(seconds) - min(seconds) <= harmless else {}


def steps_to_profile(rule: DecisionRule, state: Standing, pairs: Sequence[Pair], seconds_left: float) -> int:
    """Those that the next pair makes under the profiler, after its scored ones.

    0 unless it will probably end with slower steps as the only thing to explain, and nothing else to try first.
    """
    if rule.profile == "never" or rule.full or len(pairs) < MIN_PAIRS - 1 or "step_time" not in state.changes:
        return 0
    runs = [trial for pair in pairs for trial in (pair.baseline, pair.candidate)]
    # Loader workers can be profiled only from their start.
    if any(run.profile or not run.probed or run.ranks[0].children_memory for run in runs):
        return 0
    if seconds_left < sum(run.device_seconds for run in runs):  # a pair that the budget cuts short is lost
        return 0
    speed = state.changes["step_time"]
    ratios = [after / before for before, after in zip(speed.baseline_runs, speed.candidate_runs, strict=True)]
    memories = [metric for name, metric in state.changes.items() if name.endswith("_memory")]
    if statistics.median_low(ratios) < 1 + rule.threshold or any(m.change > (m.threshold or 0) for m in memories):
        return 0
    if not state.hangs_on_step_time or settings.to_restore(runs[-2].arguments, runs[-1].arguments):
        return 0
    affordable = _PROFILE_SHARE * sum(run.own_seconds for run in runs) / (speed.baseline + speed.candidate)
    return 1 + min(length.to_profile(speed), max(length.FEWEST_PROFILED, round(affordable)))
