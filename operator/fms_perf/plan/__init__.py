"""A spec and the trials so far, to the next trials."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from fms_perf.judge.rules.noise import Precedent
    from fms_perf.plan.bisect.overlays import Sources
    from fms_perf.plan.launch import Plan
    from fms_perf.spec.benchmark import Spec
    from fms_perf.spec.rules import ConfigOf


def for_spec(
    spec: Spec,
    config_of: ConfigOf | None = None,
    sources: Sources | None = None,
    history: Sequence[Precedent] = (),
) -> Plan:
    """`config_of` finds a model's config.json, for the rules that refuse impossible cells. Without `sources`, a
    bisection ends at the guilty package. `history` is what earlier runs have left, the latest first."""
    if spec.sweep:
        from fms_perf.plan.sweep import SweepPlan

        return SweepPlan(spec)
    if spec.bisect:
        from fms_perf.plan.bisect.plan import BisectPlan

        return BisectPlan(spec, sources)
    from fms_perf.plan.compare import ComparePlan

    return ComparePlan(spec, config_of, history)
