"""Readings of the machine and of its processes."""
