"""The one decision on which of the values that a user gives may be secret.

Anywhere, that is a credential by its shape. In arguments and commands it is also any value under a secret's name. In
`env` it is every value that is not plainly a setting.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import unquote

from fms_perf.redaction import shapes

Holds = Literal["env", "args", "command", "files", "structure", "text"]

_FIELDS: dict[Holds, str] = {
    "env": "env",
    "args": "args modelConfig model_config annotations",
    "command": "command words",
    "files": "files configMaps",
    "structure": "apiVersion kind backend repository image trainer decision bisect valueFrom hubTokenSecret",
}
_HOLDS = {field: holds for holds, fields in _FIELDS.items() for field in fields.split()}
_OWN = {"command", "files", "configMaps", "config_maps", "podTemplate", "pod_template"}
_LABELS = {"name", "image", "repository", "python", "packages", "model", "source"}
_DEEPEST = 64
_LONGEST_SCRIPT = 2**17
"""Linux starts no program with a longer argument, and shlex takes quadratic time on a long word."""

_SWITCH = re.compile(r"(?i)|true|false|yes|no|on|off|none|null|auto|default|(en|dis)abled?|o(n|ff)line|-?\d{1,3}")
_SPECIAL_TOKEN = re.compile(r"<[\w/|]+>|\[[A-Z]+\]")
_PATH = re.compile(r"[~.]{0,2}/[a-z0-9_./:@+~-]*")
_PLAIN_SETTING = re.compile(
    r"(?s).{1,5}|[A-Za-z]{1,7}|v?[\d.,]{1,15}(e-?\d+|[kKmMgG]i?B?|(rc|dev|post|\+)\w{1,8})?"
    r"|training|evaluation|baseline|candidate|production|transformers|huggingface|fms-hf-tuning"  # our reports' words
)
_TUNES_A_LIBRARY = re.compile(
    r"(NCCL|RCCL|CUDA|CUBLAS|CUDNN|NVIDIA|NVTE|HIP|ROCR|OMP|MKL|KMP|GLOO|UCX|FI|TRITON|MALLOC|LD|LC|ACCELERATE|FSDP"
    r"|TOKENIZERS|TRANSFORMERS|FMS_PERF)_|(PY)?TORCH|PYTHON|LANG$"
)
_NAMES_A_PATH = re.compile(r"(PATH|DIR|HOME|FILE|CACHE|ROOT)$")
_ADDRESS = re.compile(r"[a-z][a-z+]*://\S+")
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s.(\[]{8,}")
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=(?:\D*\d+){3}\D)[A-Za-z\d]{20,}")


class Secret(NamedTuple):
    value: str
    certain: bool = True
    """By its name or shape, and not merely for standing in `env`."""
    varied: bool = False
    """It tells cells of a matrix or variations of a sweep apart."""
    inner: bool = False
    """It is part of another, as a password is of a login."""


@dataclass(frozen=True)
class Place:
    """Where in a Benchmark document a value stands."""

    holds: Holds = "text"
    name: str = ""
    varied: bool = False
    own: bool = False
    """In the user's command, files or pod."""

    @property
    def is_text_of_user(self) -> bool:
        """In a part of those that a program may quote."""
        return self.own and self.holds in ("command", "files", "args")

    def below(self, key: Any, parent: Mapping[Any, Any]) -> Self:
        """The place of a mapping's value. A key may be a path, as in a matrix."""
        if "name" in parent and (self.varied and parent.keys() & {"set", "matrix", "skip"}):
            return type(self)(name=str(key), varied=True)  # a named group of settings, whatever its dimension's label
        if self.holds == "env" and self.name == "env" and "name" in parent:  # an entry of a container's list
            return replace(self, name=str(parent["name"])) if key == "value" else replace(self, holds="structure")
        place = self
        for part in str(key).split(".")[:_DEEPEST]:
            holds = _HOLDS.get(part, "text") if place.holds == "text" else place.holds
            own = place.own or (place.holds == "text" and part in _OWN)
            place = type(self)(holds, part, place.varied or part in ("matrix", "words"), own)
        return place


def secrets_in(document: Any) -> Iterator[Secret]:
    for place, value in values(document):
        secrets = _in_words(value) if isinstance(value, list) else _in_value(place, str(value))
        for secret in secrets:
            if not _SWITCH.fullmatch(secret.value) and not shapes.is_stand_in(secret.value):
                yield secret._replace(varied=place.varied and not secret.inner)


def lost_settings(document: Any) -> list[str]:
    """What a stored Benchmark lacks: private texts, and the variables whose names do not call them secrets."""
    return [
        place.name
        for place, value in values(document)
        if str(value).startswith(shapes.PRIVATE)
        or (place.holds == "env" and re.fullmatch(r"\*\*\*\d*", str(value)) and not shapes.names_a_secret(place.name))
    ]


def labels_in(document: Any) -> list[str]:
    """The names of variants, images, packages and models, which every report shows."""
    return [
        value
        for place, value in values(document)
        if isinstance(value, str) and place.holds in ("text", "structure") and place.name in _LABELS
    ]


def values(document: Any) -> Iterator[tuple[Place, Any]]:
    """Each text and whole number, and each list of words that is a command line, in order. It does not recurse, and
    passes a shared part once for each place, so it bears a document that has not been checked."""
    pending, seen = [(Place(), document)], set()
    while pending:
        place, value = pending.pop()
        if isinstance(value, dict | list | tuple):
            if (id(value), place) in seen:
                continue
            seen.add((id(value), place))
        if isinstance(value, dict):
            pending += [(place.below(key, value), item) for key, item in reversed(value.items())]
        elif isinstance(value, list | tuple):
            if place.holds in ("command", "args"):
                yield place, [item for item in value if isinstance(item, str)]
            pending += [(place, item) for item in reversed(value)]
        elif isinstance(value, str) or (type(value) is int and abs(value) < 10**100):
            yield place, value


def _in_value(place: Place, value: str) -> Iterator[Secret]:
    if place.holds == "structure":
        return
    yield from _in_text(value, code=place.holds in ("files", "command"))
    if place.holds not in ("env", "args") or _PATH.fullmatch(value):
        return
    if shapes.names_a_secret(place.name) and not _SPECIAL_TOKEN.fullmatch(value):
        yield Secret(value)
        yield from (Secret(part, inner=True) for part in _tokens_in_path(value))
    elif _RANDOM.fullmatch(value):
        yield Secret(value, certain=False)
    elif place.holds == "env" and _ADDRESS.fullmatch(value):
        yield from (Secret(part, certain=False) for part in _tokens_in_path(value))
    elif place.holds == "env" and not _is_setting(place.name, value):
        yield Secret(value, certain=False)


def _tokens_in_path(value: str) -> list[str]:
    """Webhooks and some package indexes carry their token in the path of their address."""
    parts = value.partition("?")[0].split("/")[3:] if _ADDRESS.fullmatch(value) else []
    return [part for part in parts if len(part) >= 16 or _LETTERS_AND_DIGITS.fullmatch(part)]


def _is_setting(name: str, value: str) -> bool:
    is_path = _NAMES_A_PATH.search(name) and value.startswith(("/", ".", "~", "{", "$"))
    return bool(is_path or _TUNES_A_LIBRARY.match(name) or _PLAIN_SETTING.fullmatch(value))


def _in_text(text: str, *, code: bool) -> Iterator[Secret]:
    """In code, `token=args.token` names no secret, so only what looks like a literal counts."""
    for match in shapes.credentials(text):
        value = match[match.lastgroup or 0]
        if code and re.search(r"\{\w*\}|%s", value):
            continue
        yield Secret(value)
        if match["login"] and (password := value.partition(":")[2]):
            yield from (Secret(password, inner=True), Secret(unquote(password), inner=True))
        if match["query"]:
            parameters = (pair.partition("=")[2] for pair in value.split("&"))
            yield from (Secret(parameter, inner=True) for parameter in parameters if len(parameter) >= 12)
    for match in shapes.named_values(text):
        value = match["value"].strip("'\"")
        quoted_password = value != match["value"] and not re.search("(?i)key|token", match["flag"] or match["name"])
        if (not code or quoted_password or _LETTERS_AND_DIGITS.fullmatch(value)) and not _SPECIAL_TOKEN.fullmatch(
            value
        ):
            yield Secret(value)


def _in_words(words: Sequence[str]) -> Iterator[Secret]:
    """Those in `--name value`, `--name=value`, `--set path=value`, `NAME=value` and `sh -c SCRIPT`."""
    for before, word in pairwise(["", *words]):
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"--[\w.-]+", name):
            before, word = name, value
            name, equals, value = word.partition("=")
        if re.fullmatch("-[a-z]{0,3}c", before):
            yield from _in_words(split(word))
        elif before == "--set":
            if not value.startswith(("[", "{")):  # a list or a mapping is seen once it has been parsed
                yield from _in_value(Place().below(name, {}), value)
        elif before.startswith("--") and "=" not in before and not word.startswith("--") and _is_named(before):
            yield from _in_value(Place("args", before), word)
        elif equals and re.fullmatch(r"[A-Z][A-Z0-9_]+", name):
            yield from _in_value(Place("env", name), value)


def _is_named(flag: str) -> bool:
    """`--key` names columns, in our own `compare` too."""
    return flag != "--key" and shapes.names_a_secret(flag)


def split(script: str) -> list[str]:
    with suppress(ValueError):
        if len(script) <= _LONGEST_SCRIPT:
            return [word.rstrip(";") for word in shlex.split(script)]
    return script.split()
