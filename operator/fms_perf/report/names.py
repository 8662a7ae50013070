"""Long names of variants, shortened to what tells them apart."""

import re
from collections.abc import Mapping

from fms_perf.result.model import Result

_LONGEST = 32


def short(result: Result) -> Mapping[str, str]:
    """By full name. Empty if they are short enough, or would no longer differ."""
    names = [name for each in result.comparisons for name in (each.baseline, each.candidate)]
    if result.kind != "comparison" or max(map(len, names), default=0) <= _LONGEST:
        return {}
    words = {name: re.split(r"[/:@, ]+", re.sub(r"([0-9a-f]{12})[0-9a-f]{28,}", r"\1", name)) for name in names}
    common = set.intersection(*map(set, words.values()))
    own = {name: " ".join(word for word in each if word not in common) or name for name, each in words.items()}
    return own if len(set(own.values())) == len(own) else {}


def shortened(result: Result) -> Result:
    """For people to read. The full names then stand under "What ran"."""
    if not (names := short(result)):
        return result
    comparisons = [
        each.model_copy(update={"baseline": names[each.baseline], "candidate": names[each.candidate]})
        for each in result.comparisons
    ]
    ran = {own: {"name": full} | result.ran.get(full, {}) for full, own in names.items()}
    return result.model_copy(update={"comparisons": comparisons, "ran": ran})
