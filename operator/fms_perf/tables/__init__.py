"""Benchmark tables: CSV, TSV and Markdown, as people save and paste them."""

from fms_perf.tables.reading import NoHeader, read, read_all
from fms_perf.tables.table import Table, header_of, of

__all__ = ["NoHeader", "Table", "header_of", "of", "read", "read_all"]
