"""Text to measurements: a module for each format, and the causes of failures."""

from fms_perf.logs.reading import read, read_file

__all__ = ["read", "read_file"]
