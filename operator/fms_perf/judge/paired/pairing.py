"""Which pairs of trials can be scored, and what the others mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fms_perf.judge.measuring import figures, gpu, steady
from fms_perf.judge.measuring.figures import Pair
from fms_perf.judge.rules import findings
from fms_perf.result.changes import Finding
from fms_perf.trial import INTERRUPTED, NOT_STARTED, Outcome, Trial

REPEATS = 3
"""How often in a row a pair is repeated for one reason."""
_MOST_SET_ASIDE = 20


@dataclass
class Pairing:
    scored: list[Pair] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    outcomes: tuple[Outcome, Outcome] = ("ok", "ok")
    """For a side that has been shown not to run, why."""
    closed: bool = False
    """No further pair can help."""


def is_cut_short_of_steady(trial: Trial) -> bool:
    """Whether a longer trial would show more: it was stopped while still warming up."""
    stopped = trial.probed and trial.step_limit is not None and trial.step_limit < (trial.planned_steps or 0)
    return stopped and not steady.is_steady(figures.step_costs(trial))


def fails_for_certain(trials: Sequence[Trial]) -> bool:
    """Whether the last of one variant's trials shows that it does not run: it cannot pass, or has failed twice."""
    outcomes = [trial.outcome for trial in trials if trial.outcome not in INTERRUPTED]
    if outcomes and (outcomes[-1] in NOT_STARTED or outcomes[-1] == "invalid-config"):
        return True
    return len(outcomes) >= 2 and "ok" not in outcomes[-2:]


def match_up(baseline: Sequence[Trial], candidate: Sequence[Trial], *, adaptive: bool = True) -> Pairing:
    """Matches trials by their pair number. `adaptive` says that a pair which was too short will be run for longer."""
    pairing = Pairing()
    sides = [sorted(side, key=lambda trial: trial.slot.pair) for side in (baseline, candidate)]
    partners = {trial.slot.pair: trial for trial in sides[1]}
    in_a_row = too_short = 0
    for before in sides[0]:
        after = partners.get(before.slot.pair)
        if not after or (before.outcome, after.outcome) != ("ok", "ok"):
            continue
        if idle := [found for t in (before, after) if (found := findings.nothing_trained(t.slot.variant, t))]:
            return Pairing(findings=idle, closed=True)
        if adaptive and too_short < REPEATS and any(map(is_cut_short_of_steady, (before, after))):
            too_short += 1
            continue
        unlike, disturbed = findings.different_hardware(before, after), gpu.disturbance(before, after)
        in_a_row = in_a_row + 1 if unlike or disturbed else 0
        if found := unlike or disturbed:
            pairing.findings.append(found.model_copy(update={"message": f"{found.message} It was not scored."}))
            pairing.closed = in_a_row > REPEATS
        else:
            pairing.scored.append(Pair(before, after))
    _explain_failures(pairing, sides)
    pairing.closed |= max(map(len, sides)) >= len(pairing.scored) + _MOST_SET_ASIDE
    return pairing


def _explain_failures(pairing: Pairing, sides: Sequence[Sequence[Trial]]) -> None:
    before, after = ([trial for trial in side if trial.outcome not in INTERRUPTED] for side in sides)
    # The candidate is blamed only for failures in pairs where the baseline ran.
    ran = {trial.slot.pair for trial in before if trial.outcome == "ok"}
    broken = fails_for_certain(before)
    blamed = [trial for trial in after if broken or trial.slot.pair in ran or trial.outcome in NOT_STARTED]
    failing = (broken, bool(blamed) and (blamed[-1].outcome != "ok" if broken else fails_for_certain(blamed)))
    pairing.outcomes = (before[-1].outcome if failing[0] else "ok", blamed[-1].outcome if failing[1] else "ok")
    pairing.closed |= any(failing)
    for trials, fails in zip((before, blamed), failing, strict=True):
        failed = [trial for trial in trials if trial.outcome != "ok"]
        if fails:
            pairing.findings.insert(0, findings.failure("failure", failed[-1]))
        elif failed:
            pairing.findings.append(findings.failure("flaky", failed[-1], f" in {len(failed)} of {len(trials)} runs"))
    evicted = sorted((t for side in sides for t in side if t.outcome == "evicted"), key=lambda trial: trial.slot.pair)
    if evicted:
        pairing.findings.append(findings.failure("discarded", evicted[-1], f" ({len(evicted)} discarded in all)"))
        last_scored = pairing.scored[-1].baseline.slot.pair if pairing.scored else -1
        if len({trial.slot.pair for trial in evicted if trial.slot.pair > last_scored}) > REPEATS:
            pairing.outcomes, pairing.closed = ("evicted", "evicted"), True
