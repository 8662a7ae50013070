"""What is run after a regression to find its cause: one profiled pair, and experiments on settings."""
