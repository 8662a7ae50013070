"""The one loop: ask the plan, run a round, store its trials."""
