"""Runs that were made in pairs."""
