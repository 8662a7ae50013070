"""Text to measurements: summaries, step lines, bars, versions, and the causes of failures."""

from fms_perf.logs.reading import read, read_file, read_records

__all__ = ["read", "read_file", "read_records"]
