"""What is run after a regression to find its cause: experiments on settings, and one profiled pair."""
