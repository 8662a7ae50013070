"""The step records of one rank, from the readings to the log.

They are written a few at a time. Between two steps the CPU's caches are cold, and there one record costs ten times
what it costs in a row of them.
"""

from __future__ import annotations

import itertools
from typing import Any, Callable

from fmsperf import protocol
from fmsperf.channel import emit
from fmsperf.guards import optional
from fmsperf.probe.meters import HostMeter
from fmsperf.system import memory
from fmsperf.system.run_queue import OtherThreads

INTERVAL_SECONDS = 0.5
FIRST_STEPS = 3
"""These are written at once, as a sign of life."""
# Every so many steps, the dearer readings are taken.
IN_USE_STEPS, DETAILED_STEPS, LATER_IN_USE_STEPS, CHILDREN_STEPS = 3, 100, 10, 200
Entry = tuple[dict[str, Any], dict[str, list[Any]]]
"""A record, and the terms of the sums that it still lacks."""


class Ledger:
    def __init__(self, rank: int, meter: HostMeter, entrypoint: int) -> None:
        self._rank, self._meter, self._entrypoint = rank, meter, entrypoint
        self._helpers: OtherThreads | None = None
        self._entries: list[Entry] = []
        self._requested: tuple[list[Entry], Any] = [], None
        self._due = 0.0

    def add(self, record: dict[str, Any], tokens: list[Any], losses: list[Any]) -> None:
        record.update(self._memory(record["step"]) or ())
        self._entries.append((record, {"tokens": tokens, "loss": losses}))
        if record["ended"] >= self._due or record["step"] <= FIRST_STEPS:
            self._due = record["ended"] + INTERVAL_SECONDS
            self.write(wait=not self._meter.queued)

    def write(self, wait: bool = True) -> None:
        """Unless told to wait, leaves the newest entries for the next time, when the device has caught up."""
        entries, readers = self._requested
        self._requested, self._entries = (self._entries, self._request(self._entries)), []
        if readers:
            self._sums(entries, readers)
        emit(*(protocol.Step(rank=self._rank, **record) for record, _ in entries))
        if wait and self._requested[0]:
            self.write()

    @optional
    def peaks(self) -> None:
        self._meter.look_at_children()
        beside: dict[str, Any] = {
            "spare_host_memory": memory.spare(),
            "helper_share": self._helpers and self._helpers.share(),
        }
        emit(protocol.Peaks(rank=self._rank, **beside, **self._meter.peaks()))

    @optional
    def _memory(self, step: int) -> dict[str, Any]:
        if step == 1:
            self._helpers = OtherThreads(self._entrypoint)
        # Workers end with their epoch, so a long trial cannot leave them all to its end.
        if step == FIRST_STEPS or step % CHILDREN_STEPS == 0:
            self._meter.look_at_children()
        often = step <= DETAILED_STEPS and step % IN_USE_STEPS == 0
        in_use = {"in_use": memory.in_use()} if often or step % LATER_IN_USE_STEPS == 0 else {}
        return {**self._meter.memory(), **in_use}

    @optional
    def _request(self, entries: list[Entry]) -> dict[str, Callable[[], list[float]]]:
        fetch = self._meter.fetch
        return {name: fetch([term for _, terms in entries for term in terms[name]]) for name in ("tokens", "loss")}

    @optional
    def _sums(self, entries: list[Entry], readers: dict[str, Callable[[], list[float]]]) -> None:
        for name, read in readers.items():
            values = iter(read())
            for record, terms in entries:
                if terms[name]:
                    total = sum(itertools.islice(values, len(terms[name])))
                    record[name] = round(total) if name == "tokens" else total
