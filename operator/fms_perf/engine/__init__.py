"""The one loop: ask the plan, run a round, store its trials."""

from fms_perf.engine.loop import Progress, measure

__all__ = ["Progress", "measure"]
