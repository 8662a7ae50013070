"""Finds the lines that take the time and the memory."""
