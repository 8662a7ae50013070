"""The fewest of the baseline's settings that cure a candidate, found and confirmed by experiment."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from fms_perf.judge.causes import settings
from fms_perf.plan.experiments.ends import Ends
from fms_perf.plan.experiments.search import Names, SetSearch
from fms_perf.protocol import Variable
from fms_perf.result.bisection import Answer
from fms_perf.result.model import Comparison
from fms_perf.spec.variant import Variant

_VARIABLE = Variable.ARGUMENTS
_LONGEST_NAME = 100
# The search looks for the changes that are `bad`. Here those are the ones that make the candidate good.
_CURES: dict[Answer, Answer] = {"good": "bad", "bad": "good"}


def cure(ends: Ends, values: Mapping[str, Any], stage: str) -> tuple[dict[str, Any], Comparison] | None:
    """Those that are needed, and the candidate with them against the baseline. Raises TrialsNeeded until it knows."""
    if ends.comparison.outcomes[1] != "ok" and any(run.outcome == "ok" for run in ends.runs[1]):
        return None  # it fails only now and then, so a few good runs would prove nothing
    answers: dict[frozenset[str], Answer] = {}

    def ask(names: Names) -> Answer:
        if frozenset(names) not in answers:
            variant = _with_values(ends.bad, {name: values[name] for name in names})
            step, _ = ends.judge(variant, f"{stage}.{len(answers) + 1}", careful=False)
            answers[frozenset(names)] = _CURES.get(step.answer, step.answer)
        return answers[frozenset(names)]

    # With one setting there is nothing to narrow, and a search would only repeat its confirmation.
    direct = len(values) == 1 and not ends.one_run_tells
    if not (names := list(values) if direct else SetSearch(ask, refused=lambda _: []).within(list(values))):
        return None
    needed = {name: values[name] for name in names}
    comparison = ends.confirm_good(_with_values(ends.bad, needed), f"{stage} confirmation")
    return (needed, comparison) if comparison else None


def _with_values(variant: Variant, values: Mapping[str, Any]) -> Variant:
    """They are not given as `args`, which reach a user's own script only as flags that it may not know."""
    text = settings.describe(values)
    if len(text) > _LONGEST_NAME:
        text = f"{len(values)} settings ({hashlib.sha256(text.encode()).hexdigest()[:6]})"
    env = variant.env | {_VARIABLE: json.dumps(values)}
    return variant.model_copy(update={"name": f"{variant.name} with {text}", "env": env})
