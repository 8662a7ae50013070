"""Training records: their values, and how many of them differ."""

import math
import re
import struct
from array import array
from collections import deque
from itertools import islice

from fms_perf.trial import Record

NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+|(?i:nan|inf(?:inity)?)\b)"
# The value is bare, quoted (transformers 5), or wrapped as in np.float64(1.5) and tensor([1.5], device='cuda:0').
_FIELD = re.compile(rf"""['"]([\w./-]+)['"]: *(?:[\w.]+\(\[?)?(['"]?)({NUMBER})\2(?=\s*(?:[,)\]}}]|$))""", re.MULTILINE)
MOST_STEPS = 100_000
"""Times and losses are kept for this many steps from the start. Later ones are only counted."""
_KEPT_TEXT = 12_000_000
_HASHES, _RECENT = 4_000_000, 100_000


def fields(record: str) -> dict[str, float]:
    """The numbers in a flat Python or JSON dictionary."""
    return {name: float(value) for name, _, value in _FIELD.findall(record)}


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


class Loss(Record):
    """What one record says about the health of the run."""

    value: float | None
    gradient: float | None
    record: str


class Series:
    """The records of one format, without the copies that other ranks and pods print, in bounded memory."""

    def __init__(self, *, keep: bool) -> None:
        self.first: dict[str, None] = {}
        self.last: deque[str] = deque(maxlen=20)
        self.positions: deque[int] = deque(maxlen=2)
        """Where in the log the last two new records are."""
        self._room = _KEPT_TEXT if keep else _KEPT_TEXT // 10
        self._hashes = array("q")
        self._counted = 0

    def add(self, records: list[str], block: str, offset: int) -> None:
        new = dict.fromkeys(records)
        self._hashes.frombytes(struct.pack(f"{len(new)}q", *map(hash, new)))
        if self.kept_all:
            new = {record: None for record in new if record not in self.first}
            self.first |= new
            self._room -= sum(map(len, new))
        newest = list(islice(reversed(new), 20))[::-1]
        self.last += newest
        copied = len(new) < len(records)
        self.positions += [offset + (block.find(record) if copied else block.rfind(record)) for record in newest[-2:]]
        if len(self._hashes) > _HASHES:
            recent = self._hashes[-_RECENT:]
            self._counted = self.count() - len(set(recent))
            self._hashes = recent

    @property
    def kept_all(self) -> bool:
        return self._room > 0

    def count(self) -> int:
        if self.kept_all:
            return len(self.first)
        import numpy

        hashes = numpy.frombuffer(self._hashes, numpy.int64)
        hashes.sort()
        return self._counted + 1 + int(numpy.count_nonzero(hashes[1:] != hashes[:-1]))
