"""Ranking the variations of a sweep."""
