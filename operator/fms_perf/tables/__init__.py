"""Benchmark tables: CSV, TSV and Markdown, as people save and paste them."""

from fms_perf.tables.reading import NoHeader, read
from fms_perf.tables.table import Table, of

__all__ = ["NoHeader", "Table", "of", "read"]
