"""Where the added time went, from one profiled pair."""

from fms_perf.trial import Measurement, Record


class ProfileDiff(Record):
    pass


def compare(baseline: Measurement, candidate: Measurement) -> ProfileDiff | None:
    return None
