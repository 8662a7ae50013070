"""The paired trials of two variants, to one verdict."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fms_perf import units
from fms_perf.judge.measuring import counts, differences, figures, gpu
from fms_perf.judge.measuring.figures import Figures
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.paired import full_run, trends
from fms_perf.judge.paired.pairing import Pairing
from fms_perf.judge.paired.trends import Trend
from fms_perf.judge.rules import findings, metrics, modes, thresholds
from fms_perf.judge.rules.sequential import MIN_PAIRS
from fms_perf.judge.rules.unused import unused_packages
from fms_perf.result.changes import SPEED_METRICS, Finding, MetricChange, Verdict
from fms_perf.result.model import Comparison, worst
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import NOT_STARTED, Measurement

PAIRS_AFTER_AN_ACCIDENT = 8
"""One failed or one very slow run of the candidate is put down to accident once it has so many good ones."""
_PLAIN = 1.5


@dataclass
class Standing:
    """Where a comparison stands: all that its plan needs to know."""

    pairs: Sequence[Pair]
    """Those that are judged."""
    trends: Sequence[Trend] = ()
    sides: tuple[Sequence[Figures], Sequence[Figures]] = ((), ())
    changes: dict[str, MetricChange] = field(default_factory=dict)
    verdict: Verdict = "inconclusive"
    reason: str | None = None
    findings: list[Finding] = field(default_factory=list)
    more_pairs: int = MIN_PAIRS
    settled: bool = False
    """More pairs would not change the verdict."""
    final: bool = False
    """It is settled, or may have no more pairs."""

    @property
    def steps_needed(self) -> int:
        return max((trend.steps_needed for trend in self.trends), default=0)

    @property
    def hangs_on_step_time(self) -> bool:
        """False where something else looks so much worse that more steps would add nothing to the verdict."""
        steps = self.changes["step_time"].change if "step_time" in self.changes else 0
        return not any(
            metric.change - steps * (name in SPEED_METRICS) > _PLAIN * (metric.threshold or math.inf)
            for name, metric in self.changes.items()
        )

    def withhold_a_pass(self, reason: str, *, for_good: bool = False) -> None:
        if self.verdict != "regression":
            self.reason = reason if self.verdict != "inconclusive" or for_good else self.reason
            self.verdict, self.settled = "inconclusive", for_good


def standing(names: tuple[str, str], pairing: Pairing, rule: DecisionRule, tests: float = 1) -> Standing:
    """`tests` is the number of comparisons that share one allowance for false alarms."""
    state = _judged(names, pairing.scored, rule, tests)
    can_lengthen = not (rule.steps or rule.full)
    for trend in state.trends:
        if trend.is_open:
            what = f"its {units.label(trend.metric)} was still growing after {trend.seen_for:,} steps"
            stuck = not (can_lengthen and trend.can_be_followed) and state.settled
            state.withhold_a_pass(what, for_good=stuck)
    if pairing.in_doubt and len(pairing.scored) < PAIRS_AFTER_AN_ACCIDENT:
        state.withhold_a_pass("it failed in a pair where the baseline did not, and has too few good runs since")
        state.more_pairs = max(state.more_pairs, PAIRS_AFTER_AN_ACCIDENT - len(pairing.scored))
    if unused := unused_packages([p.baseline for p in pairing.scored[:1]], [p.candidate for p in pairing.scored[:1]]):
        state.findings.append(unused)
        state.withhold_a_pass("no trial imported what was to be compared", for_good=state.settled)
    if pairing.outcomes != ("ok", "ok"):
        own_fault = pairing.outcomes[0] == "ok" and pairing.outcomes[1] not in NOT_STARTED
        state.verdict, state.reason = "regression" if own_fault else "inconclusive", None
    state.settled |= pairing.closed
    state.final = state.settled or len(pairing.scored) >= rule.max_runs
    return state


def _judged(names: tuple[str, str], pairs: Sequence[Pair], rule: DecisionRule, tests: float) -> Standing:
    state = Standing(pairs, trends.find(pairs, thresholds.by_metric(rule)) if len(pairs) >= MIN_PAIRS else ())
    long_enough = [pair for pair in pairs if pair.steps.stop >= state.steps_needed or pair.is_whole]
    state.pairs = _steadiest(long_enough or pairs)
    before, after = (figures.of_one_side(side) for side in ([p.before for p in pairs], [p.after for p in pairs]))
    before, after = _with_warm_start(before), _with_warm_start(after)
    chosen = set(state.pairs)
    before, after = ([run for pair, run in zip(pairs, side, strict=True) if pair in chosen] for side in (before, after))
    for trend in state.trends:
        after = [trend.applied(pair, run) for pair, run in zip(state.pairs, after, strict=True)]
    state.sides = before, after
    same_work = all(pair.same_work for pair in state.pairs)
    judged = metrics.judge(before, after, rule, tests, same_work=same_work, unjudged_runs=len(pairs) - len(chosen))
    state.changes = {name: change for name, (change, _) in judged.items()}
    state.more_pairs = max((decision.more_pairs or 0 for _, decision in judged.values()), default=MIN_PAIRS)
    state.verdict = worst(change.verdict for change in state.changes.values())
    state.settled = state.verdict != "inconclusive"

    if name := next((name for name in ("step_time", "run_time") if name in state.changes), None):
        if all(pair.took_turns for pair in state.pairs) and not modes.find(_ratios(state.changes[name])):
            return state  # Whatever modes there are, both sides met them at once, so they are the machine's.
        forgiving = len(state.pairs) >= PAIRS_AFTER_AN_ACCIDENT
        two_modes = modes.instability(names, state.changes[name], units.label(name), forgive_one=forgiving)
        state.findings += two_modes.findings
        if two_modes.casts_doubt:
            state.changes[name] = state.changes[name].model_copy(update={"verdict": "inconclusive"})
        if two_modes.casts_doubt or (two_modes.is_hopeless and not state.settled):
            state.withhold_a_pass(
                "the runs are either fast or slow", for_good=two_modes.is_hopeless and state.hangs_on_step_time
            )
    return state


def _ratios(metric: MetricChange) -> list[float]:
    return [after / before for before, after in zip(metric.baseline_runs, metric.candidate_runs, strict=True)]


def _with_warm_start(side: list[Figures]) -> list[Figures]:
    """Whichever side ran first found the caches cold. Once there are enough others, its start-up is taken from them."""
    later = [run.startup_time for run in side[1:] if run.startup_time]
    if len(later) < MIN_PAIRS or not side[0].startup_time:
        return side
    return [side[0].projected_as(side[0].projection.with_timed(startup=statistics.median(later))), *side[1:]]


def _steadiest(pairs: Sequence[Pair]) -> Sequence[Pair]:
    """Once enough pairs have taken turns, the others would only add noise, unless they show another mode."""
    in_turns = [pair.own_ratio for pair in pairs if pair.took_turns]
    if len(in_turns) < MIN_PAIRS:
        return pairs
    usual = statistics.median(in_turns)
    return [pair for pair in pairs if pair.took_turns or not 1 / modes.GAP < pair.own_ratio / usual < modes.GAP]


def compare(names: tuple[str, str], pairing: Pairing, rule: DecisionRule, tests: float = 1) -> Comparison:
    state = standing(names, pairing, rule, tests)
    sides = [pair.baseline for pair in state.pairs], [pair.candidate for pair in state.pairs]
    every_run = [pair.baseline for pair in pairing.scored], [pair.candidate for pair in pairing.scored]
    gpu_figures = [figure for trials in every_run for figure in gpu.summarise(trials)]
    projected = full_run.summary(state.pairs, state.sides, state.trends)
    whole = state.changes.get("full_run_time")
    return Comparison(
        baseline=names[0],
        candidate=names[1],
        verdict=state.verdict,
        reason=state.reason,
        pairs=len(state.pairs),
        final=state.final,
        more_pairs=None if state.settled else max(1, state.more_pairs),
        outcomes=pairing.outcomes,
        metrics=state.changes,
        projected_run_time=whole and (whole.baseline, whole.candidate),
        full_run=projected,
        counts=counts.that_differ(pairing.scored),
        not_covered=full_run.not_covered(pairing.scored),
        findings=[
            *pairing.findings,
            *state.findings,
            *(trend.finding(names[1]) for trend in state.trends if _is_worth_saying(trend, state)),
            *findings.different_work(state.pairs),
            *gpu.findings(gpu_figures),
            *(finding for name, trials in zip(names, sides, strict=True) for finding in findings.about(name, trials)),
        ],
        gpu=gpu_figures,
    )


def _is_worth_saying(trend: Trend, state: Standing) -> bool:
    """Growth that was not followed is only a suspicion, unless the verdict rests on it."""
    own = state.changes.get(trend.metric)
    decides = state.verdict == "inconclusive" or (own is not None and own.verdict == "regression" and not trend.is_open)
    return bool(trend.lasting_slope or (trend.slope and decides))


def what_differs(baseline: Measurement, candidate: Measurement) -> dict[str, Any]:
    """The fields of a Comparison that say how the two sides' software differs."""
    both_list_packages = baseline.packages and candidate.packages
    return {
        "packages": differences.packages(baseline.packages, candidate.packages) if both_list_packages else {},
        "environment": differences.environment(baseline.environment, candidate.environment),
        "arguments": differences.arguments(baseline.arguments, candidate.arguments),
    }
