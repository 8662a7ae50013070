"""Two benchmark tables, row by row."""

from fms_perf.trial import Record


class TableDiff(Record):
    pass
