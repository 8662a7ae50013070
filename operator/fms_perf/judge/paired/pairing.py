"""Which pairs of trials can be scored, and what the others mean."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fms_perf import units
from fms_perf.judge.measuring import figures, gpu, neighbours, steady
from fms_perf.judge.measuring.pair import Pair
from fms_perf.judge.paired import failures
from fms_perf.judge.paired.failures import REPEATS, fails_for_certain
from fms_perf.judge.rules import findings, modes
from fms_perf.result.changes import Finding
from fms_perf.trial import Outcome, Trial

__all__ = ["REPEATS", "Matches", "Pairing", "fails_for_certain", "is_cut_short_of_steady", "match_up"]

_MOST_SET_ASIDE = 20
# A new shape that makes a step this many times as long is warm-up. A few repeated steps are noisier than all of them.
_FIRST_SIGHT, _FIRST_SIGHT_IN_A_CHECK = 1.15, 1.3


@dataclass
class Pairing:
    scored: list[Pair] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    outcomes: tuple[Outcome, Outcome] = ("ok", "ok")
    """For a side that has been shown not to run, why."""
    closed: bool = False
    """No further pair can help."""
    in_doubt: bool = False
    """The candidate has failed more often than the baseline, which a few good runs do not make up for."""
    warms_up_by_shape: bool = False
    unsteady_steps: int = 0
    """The length of the longest trial that was still warming up when it was stopped."""


class Match(Pair):
    """A pair of trials that both ended well, with what may keep it from being scored."""

    @cached_property
    def idle(self) -> list[Finding]:
        trials = self.baseline, self.candidate
        return [finding for trial in trials if (finding := findings.nothing_trained(trial.slot.variant, trial))]

    @cached_property
    def is_too_short(self) -> bool:
        return any(map(is_cut_short_of_steady, (self.baseline, self.candidate)))

    @cached_property
    def unfairness(self) -> Finding | None:
        sides = self.baseline, self.candidate
        return findings.different_hardware(*sides) or gpu.disturbance(*sides)


Matches = dict[tuple[int, int], tuple[Trial, Trial, Match]]
"""By the identity of their trials, which it keeps alive. A plan has one, so that each pair is worked out once."""


def is_cut_short_of_steady(trial: Trial) -> bool:
    """Whether a longer trial would show more: it was stopped while still warming up."""
    return trial.probed and not figures.ran_to_its_end(trial) and not steady.is_steady(figures.step_costs(trial))


def match_up(
    baseline: Sequence[Trial], candidate: Sequence[Trial], *, adaptive: bool = True, known: Matches | None = None
) -> Pairing:
    """Matches trials by their pair number. `adaptive` says that a pair which was too short will be run for longer."""
    sides = failures.with_empty_ones_failed(
        *(sorted(side, key=lambda t: t.slot.pair) for side in (baseline, candidate))
    )
    matches = _matches(sides, {} if known is None else known)
    if idle := next((match.idle for match in matches if match.idle), None):
        return Pairing(findings=idle, closed=True)
    pairing = Pairing(warms_up_by_shape=_warms_up_by_shape(matches))
    in_a_row = too_short = 0
    for match in matches:
        if pairing.warms_up_by_shape and not (match.is_repeated or match.is_whole):
            continue
        if match.is_too_short:
            pairing.unsteady_steps = max(pairing.unsteady_steps, match.baseline.step_limit or 0)
            if adaptive and too_short < REPEATS:
                too_short += 1
                continue
        in_a_row = in_a_row + 1 if match.unfairness else 0
        if unfair := match.unfairness:
            pairing.findings.append(unfair.model_copy(update={"message": f"{unfair.message} It was not scored."}))
            pairing.closed = in_a_row > REPEATS
        else:
            pairing.scored.append(match)
    _set_aside_disturbed(pairing)
    last_scored = pairing.scored[-1].baseline.slot.pair if pairing.scored else -1
    account = failures.account(sides[0], sides[1], last_scored)
    pairing.outcomes, pairing.in_doubt = account.outcomes, account.in_doubt
    pairing.findings = [*account.findings, *pairing.findings]
    pairing.closed |= account.outcomes != ("ok", "ok") or max(map(len, sides)) >= len(pairing.scored) + _MOST_SET_ASIDE
    return pairing


def _matches(sides: Sequence[Sequence[Trial]], known: Matches) -> list[Match]:
    partners = {trial.slot.pair: trial for trial in sides[1] if trial.outcome == "ok"}
    matches = []
    for before in sides[0]:
        if before.outcome == "ok" and (after := partners.get(before.slot.pair)):
            if (key := (id(before), id(after))) not in known:
                known[key] = before, after, Match(*neighbours.left_out(before, after))
            matches.append(known[key][-1])
    return matches


def _warms_up_by_shape(matches: Sequence[Match]) -> bool:
    thorough = [match for match in matches if match.is_repeated]
    ratios = [match.first_sight_ratio for match in thorough or matches if match.first_sight_ratio]
    return bool(ratios) and statistics.median(ratios) > (_FIRST_SIGHT if thorough else _FIRST_SIGHT_IN_A_CHECK)


def _set_aside_disturbed(pairing: Pairing) -> None:
    """Where both sides were slow at once, it was the machine. If that is frequent, it is how the runs are."""
    times = {pair: both for pair in pairing.scored if (both := pair.values("step_time") or pair.values("run_time"))}
    if len(times) < 3:
        return
    slow = [modes.GAP * statistics.median_low(side) for side in zip(*times.values(), strict=True)]
    disturbed = [pair for pair, (before, after) in times.items() if before > slow[0] and after > slow[1]]
    if 0 < len(disturbed) <= max(1, len(times) // 4):
        pairing.scored = [pair for pair in pairing.scored if pair not in disturbed]
        message = f"In {units.count(len(disturbed), 'pair')}, not scored, the machine slowed both sides."
        pairing.findings.append(Finding(kind="disturbed", message=message))
