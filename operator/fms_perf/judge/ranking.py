"""The variants of a sweep, ranked."""

from fms_perf.trial import Record


class Ranking(Record):
    pass
