"""From trials to the table of evidence. Every reason to leave a figure out is given here."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from fms_perf import units
from fms_perf.judge.measuring import figures, gpu, projection, run_queue
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.measuring.projection import LATER_STEPS
from fms_perf.judge.paired import coverage, failures, precedents, trends
from fms_perf.judge.paired.evidence import Evidence, Exclusion, Row
from fms_perf.judge.paired.failures import REPEATS
from fms_perf.judge.rules import findings, modes, thresholds
from fms_perf.judge.rules.noise import Precedent
from fms_perf.judge.rules.sequential import MIN_PAIRS, RUNS_TO_FORGIVE_ONE
from fms_perf.result.changes import PASSES, SPEED_METRICS, Finding, LeftOut
from fms_perf.spec.benchmark import DecisionRule
from fms_perf.trial import Trial

_TIMES = (*SPEED_METRICS, "startup_time")
_MOST_UNSCORED = 20
"""Ends a comparison whose pairs keep being lost for changing reasons."""
_FIRST_SIGHT = 1.3
"""A new shape that makes a step this many times as long is warm-up. The noise of four repeated steps stays below it."""
_DISTURBED, _RARE = 1.4, 0.25
"""Both sides this many times slower than usual is the machine's doing. In over this share of pairs, it is the norm."""

_NEW_SHAPES = Exclusion("its steps include the warm-up for new shapes", _TIMES)
_WARMING_UP = Exclusion("it was still warming up when it was stopped", _TIMES)
_SLOW_MACHINE = Exclusion("the machine slowed both sides")
_COLD = Exclusion("the first pair finds the caches cold", _TIMES)
_TOO_SHORT = Exclusion("it is too short to show what longer pairs show")
_DID_NOT_RUN_ON = Exclusion("it did not run on to the later steps, which differ in other pairs")
_NO_TURNS = Exclusion("it took no turns, and those that did are more exact")
_IN_TURNS = Exclusion("it took turns, and the pairs that took none show otherwise", _TIMES)


class Match(Pair):
    """A pair of trials that both ended well."""

    @cached_property
    def idle(self) -> list[Finding]:
        return [finding for trial in self.trials if (finding := findings.nothing_trained(trial.slot.variant, trial))]

    def unfairness(self, threshold: float) -> Finding | None:
        differences = findings.different_method(*self.trials) or findings.different_hardware(*self.trials)
        return differences or gpu.disturbance(*self.trials, threshold)


Matches = dict[tuple[int, int], tuple[Trial, Trial, Match]]
"""By the identity of their trials, which it keeps alive. A plan has one, so that each pair is worked out once."""


def tabulate(
    names: tuple[str, str],
    trials: Sequence[Sequence[Trial]],
    rule: DecisionRule,
    tests: float = 1,
    known: Matches | None = None,
    history: Sequence[Precedent] | None = None,
) -> Evidence:
    """`trials` are the baseline's and the candidate's. They are matched by their pair number.

    With a `history`, even an empty one, the noise has a prior.
    """
    sides = failures.with_empty_ones_failed(*(sorted(side, key=lambda trial: trial.slot.pair) for side in trials))
    sides = list(coverage.with_shared_failures_excused(sides))
    matches, omissions = _match_up(sides, rule, {} if known is None else known)
    rows = [Row(match, match.before, match.after) for match in matches]
    table = Evidence(names, rule, tests, failures.account(*sides), rows, omissions=omissions)
    _repeat_the_invalid(table, matches)
    table.expected = _expected(table.scored)
    _repeat_the_disturbed(table)
    _project_full_runs(table)
    _leave_out_single_figures(table)
    if history:
        _warm_the_first_start(table)
    if history is not None:
        precedents.apply(table, history)
    _prefer_turns(table)
    _restore_what_contradicts(table)
    table.instability = _instability(table)
    if disturbed := sum(row.left_out.get(table.speed) == _SLOW_MACHINE for row in rows):
        message = f"In {units.count(disturbed, 'pair')}, not scored, {_SLOW_MACHINE.reason}."
        table.findings.append(Finding(kind="disturbed", message=message))
    if max(map(len, sides)) >= len(table.scored) + _MOST_UNSCORED:
        table.dead_end = "too many pairs could not be scored"
    return table


def _match_up(
    sides: Sequence[Sequence[Trial]], rule: DecisionRule, known: Matches
) -> tuple[list[Match], list[LeftOut]]:
    matches, omissions = [], []
    baseline, candidate = ({trial.slot.pair: trial for trial in side} for side in sides)
    for number in sorted(baseline | candidate):
        before, after = baseline.get(number), candidate.get(number)
        if lost := [why for trial in (before, after) if trial and (why := failures.why_lost(trial))]:
            omissions.append(LeftOut(pair=number + 1, reason=", and ".join(lost)))
        elif before and after:
            if (key := (id(before), id(after))) not in known:
                known[key] = before, after, Match(*run_queue.without_wait(before, after))
            matches.append(match := known[key][-1])
            if run_queue.share_of_wait((before, after), match.trials) > rule.threshold:
                reason = "other programs held the core, so the steps took longer than is scored"
                omissions.append(LeftOut(pair=number + 1, figures={"run_queue_wait": None}, reason=reason))
    return matches, omissions


def _repeat_the_invalid(table: Evidence, matches: Sequence[Match]) -> None:
    checked = [match for match in matches if match.is_repeated] or matches
    first_sight = [match.first_sight_ratio for match in checked if match.first_sight_ratio]
    table.warms_up_by_shape = statistics.median(first_sight or [1]) > _FIRST_SIGHT
    unfair_in_a_row = lengthened = 0
    for row, match in zip(table.rows, matches, strict=True):
        if match.idle:
            why = Exclusion("a side did not train", thresholds.METRICS)
            table.findings, table.dead_end = list(match.idle), why.reason
        elif table.warms_up_by_shape and not (match.is_repeated or match.is_whole):
            why = _NEW_SHAPES
        elif match.is_warming_up and not table.rule.steps and lengthened < REPEATS:
            why, lengthened = _WARMING_UP, lengthened + 1
        elif unfair := match.unfairness(table.rule.threshold):
            why, unfair_in_a_row = Exclusion(unfair.message.rstrip("."), _TIMES), unfair_in_a_row + 1
            table.findings.append(unfair.model_copy(update={"message": f"{unfair.message} It was not scored."}))
            if unfair_in_a_row > REPEATS:
                table.dead_end = f"its sides were not measured alike in {unfair_in_a_row} pairs in a row"
        else:
            unfair_in_a_row = 0
            continue
        row.is_scored = False
        table.leave_out([row], why)


def _expected(pairs: Sequence[Pair]) -> list[str]:
    """What any trial has, and what the probe measures in every trial of its kind."""
    runs = [run for pair in pairs for run in (pair.before, pair.after)]
    # Whether a program reaches its end depends on the trial's length, so the whole run is expected as of the last pair.
    names = {name for run in runs for name in run.known()} - {"run_time", "full_run_time"}
    names |= {name for run in runs[-2:] for name in run.known()}
    for rank in (rank for pair in pairs for trial in pair.trials if trial.probed for rank in trial.ranks):
        names |= {"step_time", "startup_time", "host_memory"}
        names |= {"gpu_memory"} if rank.device == "cuda" or rank.gpu_memory else set()
        names |= {"full_run_time"} if rank.parts else set()
    covered = any(run.projection.covered for run in runs)
    if all(run.step_time and (covered or not run.startup_time) for run in runs):
        names.discard("run_time")  # the steps and the other parts make up all of it
    return [name for name in thresholds.METRICS if name in names]


def _repeat_the_disturbed(table: Evidence) -> None:
    times = {row: both for row in table.column(table.speed) if (both := row.pair.values(table.speed))}
    if len(times) < MIN_PAIRS:
        return
    slow = [_DISTURBED * statistics.median_low(side) for side in zip(*times.values(), strict=True)]
    disturbed = [row for row, (before, after) in times.items() if before > slow[0] and after > slow[1]]
    for row in disturbed if len(disturbed) <= max(1, _RARE * len(times)) else ():
        row.is_scored = False
        table.leave_out([row], _SLOW_MACHINE)


def _project_full_runs(table: Evidence) -> None:
    """Gives every scored run the parts that both sides have covered in any pair, and the cost of its trend."""
    if not (rows := [row for row in table.rows if row.is_scored]):
        return
    _give_all_one_length(table)
    # What follows the timed steps holds even where those are not scored.
    shown = [row for row in table.rows if row.pair.is_covered]
    shown = shown or [row for row in table.rows if not coverage.failure_of_skipping(row.pair)]
    _settle_later_steps(table, shown)
    before, after = map(projection.samples, ([r.before.projection for r in shown], [r.after.projection for r in shown]))
    table.one_sided_parts = before.keys() ^ after.keys()
    usual = [projection.usual_parts(own, without=table.one_sided_parts) for own in (before, after)]
    stalls = [projection.stalls(own, RUNS_TO_FORGIVE_ONE) for own in (before, after)]
    for row in table.rows:
        runs = row.before.projection, row.after.projection
        if row not in shown:
            runs = replace(runs[0], covered={}), replace(runs[1], covered={})
        for name, other, run, stalled in zip(table.names, table.names[::-1], runs, stalls, strict=True):
            for part, own in run.covered.items():
                if own is stalled.get(part) or part in table.one_sided_parts:
                    reason = f"it stalled once under {name}" if own is stalled.get(part) else f"{other} never showed it"
                    table.omissions.append(LeftOut(pair=row.pair.number, figures={part: None}, reason=reason))
        row.before = row.before.projected_as(runs[0].completed(usual[0], stalls[0]))
        row.after = row.after.projected_as(runs[1].completed(usual[1], stalls[1]))
    first, *later = rows
    if len(later) >= MIN_PAIRS and all(row.change("startup_time") is not None for row in rows):
        table.leave_out([first], _COLD, ["startup_time"])
        first.before = figures.with_usual_startup(first.before, [row.before for row in later])
        first.after = figures.with_usual_startup(first.after, [row.after for row in later])
    table.trends = trends.find(table.scored, thresholds.by_metric(table.rule)) if len(rows) > 1 else ()
    for trend in table.trends:
        for row in rows:
            row.after = trend.applied(row.pair, row.after)


def _warm_the_first_start(table: Evidence) -> None:
    """Cold caches would keep a full run from an early pass. Start-up itself is still judged as it was."""
    rows = [row for row in table.rows if row.is_scored and row.change("startup_time") is not None]
    if 1 < len(rows) <= MIN_PAIRS:
        first, second = rows[:2]
        first.before, first.after = (
            figures.with_usual_startup(cold, [min(cold, warm, key=lambda run: run.startup_time or 0)])
            for cold, warm in ((first.before, second.before), (first.after, second.after))
        )


def _settle_later_steps(table: Evidence, shown: Sequence[Row]) -> None:
    """They are a few real steps, too noisy for one pair to speak for others. So a difference counts either not at all,
    or only in the pairs that measured it."""
    rows = [row for row in shown if all(LATER_STEPS in run.projection.covered for run in (row.before, row.after))]
    if not coverage.later_steps_agree(table, [row.pair for row in rows]):
        table.leave_out((row for row in table.rows if row not in rows), _DID_NOT_RUN_ON, ["full_run_time"])
        return
    for row in rows:
        mean = statistics.fmean(run.projection.covered[LATER_STEPS].seconds for run in (row.before, row.after))
        row.before, row.after = (
            run.projected_as(run.projection.with_seconds(LATER_STEPS, mean)) for run in (row.before, row.after)
        )


def _give_all_one_length(table: Evidence) -> None:
    """A side's run is as long as it was last seen to be, or else as the other side's."""
    seen = [
        [
            steps
            for trial in side
            if (trial.coverage or figures.ran_to_its_end(trial)) and (steps := figures.full_steps(trial))
        ]
        for side in zip(*(row.pair.trials for row in table.rows), strict=True)
    ]
    endless = [row.before.projection.priced_steps for row in table.rows if coverage.is_endless(row.pair)]
    if lengths := seen[0] or seen[1] or endless:
        for row in table.rows:
            own = seen[1] if seen[1] and row.pair.same_work else lengths
            row.before = row.before.projected_as(row.before.projection.lasting(lengths[-1]))
            if row.pair.same_work or not row.after.projection.steps:
                row.after = row.after.projected_as(row.after.projection.lasting(own[-1]))


def _leave_out_single_figures(table: Evidence) -> None:
    rows = [row for row in table.rows if row.is_scored]
    for metric in table.expected:
        for row in rows:
            lacking = [
                name for name, run in zip(table.names, (row.before, row.after), strict=True) if not getattr(run, metric)
            ]
            if lacking:
                table.leave_out([row], Exclusion(f"it was not measured for {' or '.join(lacking)}"), [metric])
    if "loss" in table.expected and not all(row.pair.same_work for row in rows):
        table.leave_out(rows, Exclusion("the sides trained on different batches"), ["loss"])
        table.expected.remove("loss")
    needed = math.inf if coverage.full_runs_differ(table) else table.steps_needed
    short = [row for row in rows if row.pair.steps.stop < needed and not row.pair.is_whole]
    if len(short) < len(rows):
        table.leave_out(short, _TOO_SHORT)


def _prefer_turns(table: Evidence) -> None:
    """Taking turns may sharpen what the other pairs show, and never overrule it: loaders get ahead in a pause."""
    turns, others = (
        [row for row in table.column(table.speed) if row.pair.took_turns == took] for took in (True, False)
    )
    if len(turns) < MIN_PAIRS or not others:
        return
    sharp, plain = (table.judge(table.speed, rows)[0] for rows in (turns, others))
    limit = table.rule.threshold
    hidden = sharp.verdict in PASSES and plain.change > limit
    made_up = sharp.verdict == "regression" and plain.change < min(limit, sharp.change - limit)
    table.turns_mislead = hidden or made_up
    table.leave_out(*((turns, _IN_TURNS) if table.turns_mislead else (others, _NO_TURNS)), SPEED_METRICS)


def _instability(table: Evidence) -> modes.Instability | None:
    rows = table.column(table.speed)
    if all(row.pair.took_turns for row in rows) and not modes.find([1 + (r.change(table.speed) or 0) for r in rows]):
        return None  # Whatever modes there are, both sides met them at once, so they are the machine's.
    speed, forgiving = table.judge(table.speed, rows)[0], len(rows) >= RUNS_TO_FORGIVE_ONE
    found = modes.instability(table.names, speed, units.label(table.speed), forgive_one=forgiving)
    table.findings += found.findings
    return found if found.casts_doubt or (found.findings and speed.verdict == "inconclusive") else None


def _restore_what_contradicts(table: Evidence) -> None:
    """Nothing stays out that speaks against a pass, unless its reason explains that."""
    for metric in table.expected:
        for why in dict.fromkeys(row.left_out[metric] for row in table.rows if metric in row.left_out):
            for row in table.contradicting(metric, why):
                del row.left_out[metric]
                row.is_scored |= metric == table.speed
