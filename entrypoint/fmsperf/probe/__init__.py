"""Measures training from inside its processes."""
