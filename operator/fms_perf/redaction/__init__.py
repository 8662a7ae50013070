"""Keeps secrets out of all that leaves the program.

`given` decides which of the user's values may be secret. They are remembered as they come in, and removed by value
from stored runs and standard error, wherever they turn up. `shapes` finds those that nobody gave us, and `own` keeps
back the user's commands and files, in which no rule could find them all.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fms_perf.redaction import given, own, shapes
from fms_perf.redaction.known import KnownSecrets

# The default is shared on purpose: all threads of a command hide the same values.
_known: ContextVar[KnownSecrets] = ContextVar("known", default=KnownSecrets())  # noqa: B039


def remember(document: Any) -> None:
    """From now on, hides what may be secret in this Benchmark document, which need not be valid."""
    known, labels = _known.get(), given.labels_in(document)
    known.add(given.secrets_in(document), labels)
    known.odd_words |= set(own.odd_words(document)).difference(labels)


def remember_invocation(arguments: Sequence[str], environment: Mapping[str, str]) -> None:
    """The same for our own flags, and for the credentials in our environment, which a local trainer inherits."""
    inherited = [each for each in given.secrets_in({"args": dict(environment)}) if each.certain and len(each.value) > 7]
    _known.get().add([*given.secrets_in({"command": list(arguments)}), *inherited])


@contextmanager
def separately() -> Iterator[None]:
    """What this thread remembers inside is forgotten after, so that one Benchmark's values never blank another's."""
    outer = _known.set(_known.get().copy())
    try:
        yield
    finally:
        _known.reset(outer)


def masked(text: str) -> str:
    """Our own text, without the remembered values and without what can only be a credential."""
    return shapes.without_credentials(_known.get().removed_from(text))


def redacted(text: str) -> str:
    """Another program's text, which also loses whatever follows a name such as `password`. Call it before cutting."""
    return own.without_words(shapes.without_named_values(masked(text)), _known.get().odd_words)


def source_line(line: str) -> str:
    """A line that is blamed. It may be the user's own, so it loses its strings and its comment."""
    return masked(own.without_literals(line))


def command_line(arguments: Sequence[str]) -> list[str]:
    """Our own arguments, with only the outline of the user's command, and none of the texts that `--set` gives."""
    shown = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        flag, equals, value = word.partition("=") if word.startswith("--") else (before, "", word)
        lead, (path, _, setting) = (flag + equals) * bool(equals), value.partition("=")
        if flag.replace("_", "-") in ("--command", "--base-cmd") and value:
            words = given.split(value)
            outline = own.outline([masked(each) for each in words])
            word = word if outline == words else lead + " ".join(outline)
        elif flag == "--set" and (given.Place().below(path, {}).own or setting.startswith("{")):
            word = f"{lead}{path}={own.outline(['', setting])[1]}"
        shown.append(masked(word))
    return shown


def masked_value(value: Any, hide: Callable[[str], str] = masked) -> Any:
    """A setting or a cell's key. As a whole value, even a secret that is a number or a short word is hidden."""
    if isinstance(value, dict):
        is_own = {key: given.Place().below(key, {}).is_text_of_user for key in value}
        return {key: masked_value(item, redacted if is_own[key] else hide) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(masked_value(item, hide) for item in value)
    return _known.get().placeholder_for(value) or (hide(value) if isinstance(value, str) else value)


def redacted_document(document: dict[str, Any]) -> Any:
    """A Benchmark document without its secrets. It stays valid, and a matrix keeps all its cells."""
    remember(document)
    return _redacted_part(document, given.Place())


def _redacted_part(value: Any, place: given.Place) -> Any:
    if isinstance(value, dict):
        named = masked if place.name == "words" else str  # a sweep's words stand under the names of its variants
        return {named(key): _redacted_part(item, place.below(key, value)) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted_part(item, place) for item in value]
    if place.holds in ("env", "args", "command"):
        return masked_value(value)
    if not isinstance(value, str) or place.holds == "structure":
        return value
    return _known.get().removed_from(value) if place.holds == "files" else masked(value)
