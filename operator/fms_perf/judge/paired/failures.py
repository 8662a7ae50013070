"""What the failed trials of a comparison say about each side."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fms_perf import units
from fms_perf.judge.measuring import figures
from fms_perf.judge.rules import findings
from fms_perf.result.changes import Finding
from fms_perf.trial import INTERRUPTED, NOT_STARTED, Outcome, Trial

REPEATS = 3
"""How often in a row a pair is repeated for one reason."""
_TELLING: frozenset[Outcome] = frozenset({"gpu-oom", "host-oom", "diverged"})
"""The trainer's own doing. Any other failure may be the cluster's, and counts only if it is `_FREQUENT`."""
_FREQUENT = 0.2
_NEVER_FROM_SHARING: frozenset[Outcome] = NOT_STARTED | {"ok", "invalid-config", "dependency", "access", "diverged"}
# A command that shows no sign of training has done nothing if it ends this soon, or in this share of another's time.
_AT_ONCE, _SHARE_OF_ANOTHER = 0.15, 0.1


@dataclass
class Account:
    outcomes: tuple[Outcome, Outcome] = ("ok", "ok")
    """For a side that has been shown not to run, why."""
    in_doubt: bool = False
    """The candidate has failed more often than the baseline, which a few good runs do not make up for."""
    is_suspect: bool = False
    """Its failures would be a regression, if those in a shared job counted."""
    our_error: str | None = None
    """The probe keeps failing."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_final(self) -> bool:
        return self.outcomes != ("ok", "ok") or bool(self.our_error)


def why_lost(trial: Trial) -> str | None:
    """None if its figures can be used."""
    if trial.probe_error:
        return f"the probe failed under {trial.slot.variant}"
    if trial.probed and trial.outcome == "ok" and not (trial.ranks and all(rank.seconds for rank in trial.ranks)):
        return f"steps of {trial.slot.variant} are missing"
    shared = " in a shared job, which counts against nobody" * _may_be_from_sharing(trial)
    return None if trial.outcome == "ok" else f"{trial.slot.variant} ended with {trial.outcome}{shared}"


def _may_be_from_sharing(trial: Trial) -> bool:
    return trial.placement.sides > 1 and trial.outcome not in _NEVER_FROM_SHARING | INTERRUPTED


def speaks_for_its_variant(trial: Trial) -> bool:
    return not (trial.outcome in INTERRUPTED or trial.probe_error or _may_be_from_sharing(trial))


def fails_for_certain(trials: Sequence[Trial]) -> bool:
    """Whether the last of one variant's trials shows that it does not run: it cannot pass, or has failed twice."""
    outcomes = [trial.outcome for trial in trials if speaks_for_its_variant(trial)]
    if outcomes and (outcomes[-1] in NOT_STARTED or outcomes[-1] == "invalid-config"):
        return True
    return len(outcomes) >= 2 and "ok" not in outcomes[-2:]


def with_empty_ones_failed(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> list[Sequence[Trial]]:
    """A command can exit with 0 and have trained nothing. Its other runs, and the baseline's, show what to expect."""
    if all(map(_shows_training, (*baseline, *candidate))):
        return [baseline, candidate]
    everything = [*baseline, *candidate]
    return [_emptied(baseline, baseline, everything), _emptied(candidate, everything, everything)]


def _shows_training(trial: Trial) -> bool:
    return trial.outcome != "ok" or bool(trial.steps or trial.metrics or trial.probe_error)


def _emptied(side: Sequence[Trial], timed_against: Sequence[Trial], everything: Sequence[Trial]) -> list[Trial]:
    others_train = any(trial.outcome == "ok" and (trial.steps or trial.metrics) for trial in everything)
    usual = max((_seconds(trial) for trial in timed_against if trial.outcome == "ok"), default=0)
    judged = []
    for trial in side:
        if not _shows_training(trial) and (others_train or _seconds(trial) < max(_AT_ONCE, _SHARE_OF_ANOTHER * usual)):
            evidence = f"it exited with 0 after {units.duration(_seconds(trial))}, with no sign of training."
            trial = trial.model_copy(update={"outcome": "incomplete", "evidence": evidence})
        judged.append(trial)
    return judged


def _seconds(trial: Trial) -> float:
    return 0 if trial.steps else figures.of(trial).run_time or 0


def account(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> Account:
    before, after = (list(filter(speaks_for_its_variant, side)) for side in (baseline, candidate))
    broken = fails_for_certain(before)
    # The candidate is blamed only for failures in pairs where the baseline ran.
    ran = {trial.slot.pair for trial in before if trial.outcome == "ok"}
    blamed = [trial for trial in after if broken or trial.slot.pair in ran or trial.outcome in NOT_STARTED]
    failed = [[trial for trial in side if trial.outcome != "ok"] for side in (before, blamed)]
    if broken:
        failing = True, bool(blamed) and blamed[-1].outcome != "ok"
    else:
        failing = False, fails_for_certain(blamed) or fails_now_and_then(failed[1], len(blamed), len(failed[0]))
    shared = [trial for trial in candidate if _may_be_from_sharing(trial) and not trial.probe_error]
    result = Account(
        outcomes=(failed[0][-1].outcome if failing[0] else "ok", failed[1][-1].outcome if failing[1] else "ok"),
        in_doubt=len(failed[1]) + sum(trial.slot.pair in ran for trial in shared) > len(failed[0]),
        is_suspect=bool(shared) and fails_now_and_then([*failed[1], *shared], len(candidate), len(failed[0])),
    )
    for trials, own, fails in zip((before, blamed), failed, failing, strict=True):
        among = f" in {len(own)} of {len(trials)} runs" if len(own) < len(trials) or not fails else ""
        if own:
            finding = findings.failure("failure" if fails else "flaky", own[-1], among)
            result.findings.insert(0 if fails else len(result.findings), finding)
    if shared and result.outcomes == ("ok", "ok"):
        result.findings.append(findings.failure("flaky", shared[-1], " in a job that it shared"))
    both = sorted((*baseline, *candidate), key=lambda trial: trial.slot.pair)
    last_good = max(ran & {trial.slot.pair for trial in after if trial.outcome == "ok"}, default=-1)
    if evicted := [trial for trial in both if trial.outcome == "evicted"]:
        result.findings.append(findings.failure("discarded", evicted[-1], f" ({len(evicted)} discarded in all)"))
        if len({trial.slot.pair for trial in evicted if trial.slot.pair > last_good}) > REPEATS:
            result.outcomes = "evicted", "evicted"
    if len(ours := {trial.slot.pair: trial for trial in both if trial.probe_error and trial.slot.pair > last_good}) > 1:
        last = ours[max(ours)]
        result.our_error = (
            f"fms-perf's own probe failed under {last.slot.variant}, which is no fault of the variant: "
            f"{last.probe_error} Please report this, with the log {last.name}.0.log."
        )
    return result


def fails_now_and_then(failed: Sequence[Trial], runs: int, baseline_failures: int) -> bool:
    """Whether the candidate's failures among so many runs are its own, though it also runs well."""
    counted = failed if len(failed) >= _FREQUENT * runs else [trial for trial in failed if trial.outcome in _TELLING]
    return len(counted) >= 2 + 2 * baseline_failures
