"""Trials to verdicts and findings."""
