"""Runs a program on from its timed steps to its own end with the arithmetic skipped, and prices what that meets."""
