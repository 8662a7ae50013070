"""Memory that a trainer prints, in its records or on lines of their own."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from fms_perf.logs import environment, fields, lines
from fms_perf.logs.fields import Field

Kind = Literal["allocated", "reserved", "used", "host"]

_MENTION = re.compile("mem|Mem|MEM|VRAM|vram|RSS|rss")
_NOT_IN_USE = re.compile(
    r"(^|_)(free|avail\w*|capacity|limit|delta|init|virtual|shared|tried|estimated|theoretical|requested|retries"
    r"|inactive|fraction|util\w*|model|weights?|params?|out_of)(_|$)|^(?!.*(peak|alloc|used|reserv))(.*_)?total(_|$)"
)
_KINDS: dict[Kind, re.Pattern[str]] = {
    "host": re.compile(r"(^|_)(cpu|host|ram|rss|system)(_|$)"),
    "reserved": re.compile("reserv|cached"),
    "allocated": re.compile("alloc|active"),
}
# Megatron names the unit once, in front of several values. Its MB are MiB.
_HEADING = "memory (MB) |"
_MOST_LINES = 3000


class Reading(NamedTuple):
    kind: Kind
    size: float
    position: int = 0


def in_text(text: str, offset: int) -> list[Reading]:
    """Outside records, only a figure with a unit counts."""
    readings: list[Reading] = []
    mentions = [mention.start() for mention in islice(_MENTION.finditer(text), 20 * _MOST_LINES)]
    written = {lines.around(text, position): position for position in mentions[:_MOST_LINES] + mentions[-_MOST_LINES:]}
    for line, position in written.items():
        line = line.rpartition("%|")[2]
        if not environment.gpu_in(line):  # whose memory is its capacity
            sizes = _sizes(fields.shape(line), in_record=False)
            readings += (Reading(kind, field.value(line), offset + position) for kind, field in sizes)
    return readings


def in_records(records: Iterable[str]) -> Iterator[Reading]:
    for record in records:
        for kind, field in _sizes(fields.shape(record), in_record=True):
            size = field.value(record)
            yield Reading(kind, size if field.unit else size * _likely_unit(size))


def _likely_unit(size: float) -> int:
    """Trainers that name none print GiB, MiB or bytes."""
    return 2**30 if size < 300 else 2**20 if size < 1e6 else 1


@lru_cache(maxsize=4096)
def _sizes(shape: str, *, in_record: bool) -> list[tuple[Kind, Field]]:
    sizes = []
    for field in fields.of(shape):
        words = field.name.words
        if _HEADING in shape and re.search("allocated|reserved", words):
            field = field._replace(scale=2**20)
        elif not (
            field.name.kind == "memory"
            and (field.unit.kind == "memory" if field.unit else in_record)
            and (in_record or _MENTION.search(words))
            and not _NOT_IN_USE.search(words)
        ):
            continue
        kind: Kind = next((kind for kind, pattern in _KINDS.items() if pattern.search(words)), "used")
        sizes.append((kind, field))
    return sizes


def peaks(readings: Iterable[Reading]) -> dict[str, int]:
    """Fields of a Rank. What tensors took is the GPU's figure where it is printed, and otherwise what was reserved."""
    most: dict[Kind, int] = {}
    for kind, size, _ in readings:
        if 0 < size < math.inf:
            most[kind] = max(most.get(kind, 0), int(size))
    named = {
        "peak_gpu_memory": most.get("allocated") or most.get("used") or most.get("reserved"),
        "peak_gpu_reserved": most.get("reserved"),
        "peak_host_memory": most.get("host"),
    }
    return {name: size for name, size in named.items() if size}


def of_trainer(metrics: dict[str, float]) -> dict[str, int]:
    """Fields of a Rank, from the keys that `skip_memory_metrics: false` adds to the Trainer's summary."""
    sizes = {}
    for device, name in ("gpu", "peak_gpu_memory"), ("cpu", "peak_host_memory"):
        keys = f"before_init_mem_{device}", f"init_mem_{device}_alloc_delta", f"train_mem_{device}_alloc_delta"
        if (peak := metrics.get(f"train_mem_{device}_peaked_delta")) is not None:
            sizes[name] = int(peak + sum(metrics.get(key, 0) for key in keys))
    return sizes
