"""The paths that a spec names. Nothing here reads one: the operator must never."""

import re
from collections.abc import Iterator
from typing import Any

from fms_perf.spec.benchmark import Spec


def candidates(spec: Spec) -> list[str]:
    """Each word of the command, the arguments and the dataset that could be a path, in any variant or cell."""
    workload = spec.workload
    values = [workload.command, workload.args, workload.dataset.source, spec.matrix]
    values += [variant.args for variant in spec.variants]
    for env in workload.env, *(variant.env for variant in spec.variants):
        values += [value for name, value in env.items() if re.search("CONFIG_(FILE|JSON_PATH)$", name)]
    return words(values)


def words(document: Any) -> list[str]:
    """Each text in a document, whole and in the parts that a shell or a flag parser would see."""
    parts = (word for text in _texts(document) for word in (text, *re.split(r"""[\s='";]+""", text)))
    return [word for word in dict.fromkeys(parts) if 0 < len(word) <= 1024 and "\0" not in word]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
