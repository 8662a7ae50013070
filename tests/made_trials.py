"""Trials made to order, and an engine in miniature that runs a plan on them."""

import random
from itertools import accumulate

from fms_perf.plan import for_spec
from fms_perf.protocol import METHOD
from fms_perf.spec.files import validate
from fms_perf.trial import Coverage, Environment, Placement, Rank, Slot, Trial

MIB, PLANNED = 2**20, 3250


def make(
    variant="a",
    pair=0,
    *,
    step=0.1,
    steps=25,
    seconds=None,
    tokens=100,
    loss=2.0,
    memory=500 * MIB,
    startup=5.0,
    planned=PLANNED,
    gpu_name=None,
    began=1000.0,
    lingers=0,
    sides=1,
    slot=None,
    rank=None,
    **fields,
):
    seconds = seconds or [step] * max(1, steps)
    count = len(seconds)
    tokens = tokens if isinstance(tokens, list) else [tokens] * count
    slot = slot or Slot(variant=variant, pair=pair)
    ended = [began + startup + elapsed for elapsed in accumulate(seconds)]
    first = {
        "seconds": seconds,
        "ended": ended,
        "tokens": tokens,
        "padded_tokens": tokens,
        "loss": [loss] * count,
        "host_memory": [memory] * count,
        "peak_host_memory": memory,
    }
    return Trial(
        **{
            "name": f"{slot.variant}-{slot.cell}-{slot.stage}-{slot.pair}-{slot.job}",
            "slot": slot,
            "probed": True,
            "method": METHOD,
            "steps": count if steps else 0,
            "step_limit": count,
            "planned_steps": planned,
            "phases": {"imports": startup},
            "ranks": [Rank(**first | (rank or {}))],
            "environment": Environment(gpu=gpu_name),
            "placement": Placement(
                nodes=["node"],
                created=began,
                scheduled=began,
                started=began,
                finished=began + (ended[-1] + lingers - began) * sides,
                sides=sides,
            ),
        }
        | fields
    )


def ran_on(launch, steps=PLANNED):
    return {"coverage": Coverage(steps=steps, end="ended")} if launch.whole_run else {}


def spec_of(*names, **fields):
    return validate({"spec": {"variants": [{"name": name} for name in names], **fields}}).spec


def play(spec, behave, *, noise=0.005, seed=0, history=None):
    """Runs the spec's plan. `behave(launch)` gives the arguments of `make`. Returns the result, trials and launches.

    It puts what it leaves to later runs at the front of `history`.
    """
    plan, trials, launches, luck = for_spec(spec, history=list(history or ())), [], [], random.Random(seed)
    while round_ := plan.next_round(trials):
        assert len(trials) < 2000, "the plan does not end"
        began = 1000.0 * len(trials)
        for launch in round_:
            fields = {"step": 0.1, "steps": launch.steps or 200, "step_limit": launch.steps} | behave(launch)
            fields["step"] *= luck.lognormvariate(0, noise)
            fields = ran_on(launch, fields.get("planned") or PLANNED) | fields
            fields.setdefault("sides", len(launch.sides) or 1)
            trials.append(make(**{"slot": launch.slot, "began": began, "lingers": 20 * bool(launch.gate)} | fields))
            launches.append(launch)
    if history is not None:
        history[:0] = plan.precedents(trials)
    return plan.result(trials), trials, launches


def kinds(result):
    return {finding.kind for part in (result, *result.comparisons) for finding in part.findings}
