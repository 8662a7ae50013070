"""YAML to plain values, read as its writer meant it and within limits.

PyYAML alone keeps the last of two equal keys, reads 5e-5 as text and the tag 0123456 as an octal number, and shares
one object between an anchor and its aliases.
"""

import math
import re
from typing import Any

import yaml

from fms_perf import decoding
from fms_perf.errors import UsageError

MAX_BYTES = 2 * 2**20
_MAX_DEPTH = 64
_MAX_DIGITS = 100
# Aliases can make a small file stand for a huge one. A value counts as its length, plus 16.
_MAX_EXPANDED = 4 * MAX_BYTES

# Fields that hold text, whatever it looks like: a tag may be 1.10, 0123456 or 12e3456.
_TEXT_FIELDS = {"name", "image", "python", "model", "source", "command", "packages", "env", "queue", "repository"}
_TEXT_FIELDS |= {"cacheClaim", "hubTokenSecret", "base", "words", "files", "configMaps", "origin"}
FREE_FORM = {"args", "modelConfig", "podTemplate", "arguments"}
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LONG_NUMBER = re.compile(rf"\s*[-+]?\d{{{_MAX_DIGITS + 1},}}[\d.]*\s*[%\w]{{0,2}}")
_TYPOGRAPHIC = re.compile("^[\u00a0\u2013\u2014\u2212]|\u00a0$|^[\u2018\u201c\u201e].*[\u2019\u201c\u201d]$")
_STRAYS = {
    "\t": "It holds tabs; indent with spaces.",
    "\u00a0": "It holds no-break spaces, as text from a web page does; retype them.",
    "```": "It holds a Markdown fence; remove that.",
}


def documents(text: str | bytes, source: str, path: tuple[str, ...] = ()) -> list[Any]:
    """The documents that are not empty. `path` says where in a Benchmark they belong."""
    if len(text) > MAX_BYTES:
        raise UsageError(f"{source} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    if len(path) > _MAX_DEPTH:
        raise UsageError(f"{source:.80}... is nested more than {_MAX_DEPTH} levels deep.")
    reader = _Reader(source)
    try:
        text = text if isinstance(text, str) else decoding.text(text)
        values = [reader.value(node, path, 0) for node in yaml.compose_all(text, yaml.SafeLoader)]
    except UnicodeDecodeError as error:
        raise UsageError(f"{source} is not UTF-8 text ({error.reason} at {error.start}). Save it as UTF-8.") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(
            f"{source} is not UTF-8 text ({error.reason} at {error.position}). Save it as UTF-8."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        held = (error.problem_mark and error.problem_mark.buffer) or ""
        advice = "".join(f" {hint}" for characters, hint in _STRAYS.items() if characters in held)
        raise UsageError(f"{source}{line} is not valid YAML: {problem}.{advice}") from None
    except RecursionError:
        raise UsageError(f"{source} is nested more than {_MAX_DEPTH} levels deep.") from None
    return [value for value in values if value is not None]


def check(document: Any) -> None:
    """Refuses what could not be stored or printed, wherever the document came from: a file, flags or the cluster."""
    waiting: list[tuple[Any, tuple[str, ...], int]] = [(document, (), 0)]
    while waiting:
        value, path, depth = waiting.pop()
        if problem := _problem(value, depth):
            raise UsageError(f"{'.'.join(path[:8]).encode(errors='backslashreplace').decode():.120}: {problem}.")
        if isinstance(value, dict):
            for key, child in value.items():
                below = (*path, key if isinstance(key, str) else "?")
                # The keys of a matrix are paths.
                levels = 1 + below[-1].count(".") * ("matrix" in path)
                waiting += (key, below, depth), (child, below, depth + levels)
        elif isinstance(value, list | tuple):
            waiting += ((item, path, depth + 1) for item in value)


def _problem(value: Any, depth: int) -> str | None:
    if depth > _MAX_DEPTH:
        return f"this is nested more than {_MAX_DEPTH} levels deep"
    if isinstance(value, str) and (half := _SURROGATE.search(value)):
        return f"{half[0]!a} is not a character, but a byte that is not UTF-8 or half of a UTF-16 pair; retype it"
    is_long = (
        _LONG_NUMBER.fullmatch(value)
        if isinstance(value, str)
        else isinstance(value, int) and abs(value) >= 10**_MAX_DIGITS
    )
    return f"this number has more than {_MAX_DIGITS} digits" if is_long else None


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.size = 0
        self.constructor = yaml.constructor.SafeConstructor()

    def value(self, node: yaml.Node, path: tuple[str, ...], depth: int) -> Any:
        self.size += 16 + len(node.value)
        if self.size > _MAX_EXPANDED:
            raise UsageError(f"{self.source} is too large once its aliases are written out: {_MAX_EXPANDED} bytes.")
        if depth > _MAX_DEPTH:
            raise self._error(node, f"this is nested more than {_MAX_DEPTH} levels deep, or holds an alias of itself")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise self._error(node, f"the YAML tag {node.tag} has no meaning here; quote the value")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, path, depth + 1) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        return self._scalar(node, path)

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...], depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a name; quote a value that starts with a brace")
            if key.tag.endswith(":merge"):
                parts = self.value(child, path, depth)
                for part in parts if isinstance(parts, list) else [parts]:
                    if not isinstance(part, dict):
                        raise self._error(key, "<< merges mappings only")
                    merged = part | merged
            elif (name := self._text(key)) in own:
                raise self._error(key, f"{name!r} appears twice; keep one")
            else:
                self.size += len(name)
                # In a matrix, the paths below `set` and `matrix` start again from the spec.
                below = ("matrix",) if name in ("set", "matrix") and "matrix" in path else (*path, *name.split("."))
                own[name] = self.value(child, below, depth)
        return merged | own

    def _scalar(self, node: yaml.ScalarNode, path: tuple[str, ...]) -> Any:
        kind, text = node.tag.rpartition(":")[2], self._text(node)
        if kind == "null":
            return None
        is_text_field = _TEXT_FIELDS.intersection(path) and not FREE_FORM.intersection(path)
        if is_text_field or (text == "no" and path and path[-1].endswith("_strategy")) or ":" in text:
            return text
        if kind == "str" and node.style is None and _EXPONENT.fullmatch(text):
            kind = "float"
        if kind == "int" and len(text) > _MAX_DIGITS:
            raise self._error(node, f"this number has more than {_MAX_DIGITS} digits")
        is_file_mode = "podTemplate" in path and path[-1] in ("defaultMode", "mode")
        if kind == "int" and re.fullmatch(r"[-+]?0\d+", text) and not is_file_mode:
            raise self._error(node, f"YAML reads {text} as an octal number; drop the leading zero, or quote it")
        if kind not in ("bool", "int", "float"):
            return text
        try:
            value = getattr(self.constructor, f"construct_yaml_{kind}")(node)
        except IndexError, KeyError, ValueError:
            raise self._error(node, f"{text!r:.80} cannot be read as {kind}") from None
        if kind == "float" and not math.isfinite(value):
            raise self._error(node, f"{text:.80} is not a finite number; quote it if it is text")
        return value

    def _text(self, node: yaml.ScalarNode) -> str:
        if node.style is None and _TYPOGRAPHIC.search(node.value):
            problem = f"{node.value!a:.80} has a word processor's quotes, dash or no-break space; retype it"
            raise self._error(node, problem)
        # JSON writes a character such as an emoji as two escapes, which PyYAML leaves apart.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def _error(self, node: yaml.Node, problem: str) -> UsageError:
        return UsageError(f"{self.source}, line {node.start_mark.line + 1}: {problem}.")
