"""A user's own commands, files and pod. They may hold any secret, so only what is plainly none is shown of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fms_perf.redaction import given
from fms_perf.redaction.shapes import BLANK, PRIVATE

_PLAIN = re.compile(
    r"""(?x) .{0,4} | (?i:true|false) | -?\d{0,4}(\.\d+)?(e-?\d+)? | --[A-Za-z][\w.-]* | \*\*\*\d*
    | \{\w+\} | \$[({]?[A-Z_]+[)}]?                                         # a placeholder, or a variable
    | (\{\w+\}|[~.]{0,2})/[a-z0-9_./-]* | [\w./-]+\.(py|sh|jsonl?|ya?ml|toml)  # a path"""
)
_PROGRAM = re.compile(r"[a-z][a-z_.-]*(3[\d.]*)?")
_ASSIGNMENT = re.compile(r"(--[\w.-]+|[A-Z][A-Z_]+|[a-z]+([_.][a-z]+)+)=(?!=|$)")
_LITERAL = re.compile(r"""(?P<quote>'{3}|"{3}|['"])(?:\\.?|(?!(?P=quote))[^\\])*+(?P<end>(?P=quote))?|#.*""")
_IMPORT = re.compile(r"(?m)^[ \t]*+(from|import) .*")
_CHARACTER = r"[\w+/@!#%^*~-]"
_WORD = re.compile(rf"(?<!{_CHARACTER}){_CHARACTER}{{4,}}+")


def outline(command: Sequence[str]) -> list[str]:
    """The words of a command, with blanks for all but its program, flags, small numbers and paths."""
    shown, is_program = [], True
    for before, word in zip(["", *command], command, strict=False):
        is_program = (is_program or before == "-m") and ("." not in before or before.startswith("python"))
        is_program = is_program and bool(_PROGRAM.fullmatch(word))
        name = assignment[0] if (assignment := _ASSIGNMENT.match(word)) else ""
        shown.append(word if is_program or _PLAIN.fullmatch(word.removeprefix(name)) else name + BLANK)
    return shown


def without_literals(line: str) -> str:
    """A line of Python without its comment and the contents of its strings."""
    parts = [part for part in _LITERAL.finditer(line) if part["quote"]]
    if any(len(part["quote"]) == 3 and not part["end"] for part in parts):  # the string may be on either side of it
        return BLANK
    return _LITERAL.sub(lambda part: f"{part['quote']}{BLANK}{part['quote']}" if part["quote"] else "", line).rstrip()


def odd_words(document: Any) -> Iterator[str]:
    """Those in its commands and files that could be a password: no name in code, and no ordinary word or path."""
    for place, value in given.values(document):
        if place.is_text_of_user and isinstance(value, str):
            text = _IMPORT.sub("", value)
            for match in _WORD.finditer(text):
                word, before, after = (
                    match[0],
                    text[match.start() - 1 : match.start()],
                    text[match.end() : match.end() + 1],
                )
                mixed = len(word) >= 8 and re.search(r"\d", word) and re.search("[A-Za-z]", word)
                if (
                    (mixed or before == ":")
                    and before != "."
                    and after not in tuple(".([")
                    and not _PLAIN.fullmatch(word)
                ):
                    yield word


def without_words(text: str, words: set[str]) -> str:
    return _WORD.sub(lambda word: BLANK if word[0] in words else word[0], text) if words else text


def withheld(document: Any) -> tuple[Any, dict[str, str]]:
    """A Benchmark document with marks in place of these texts, and the text of each mark."""
    marks: dict[str, str] = {}

    def mark(text: str) -> str:
        return marks.setdefault(text, f"{PRIVATE}{len(marks) + 1}")

    def public(value: Any, place: given.Place) -> Any:
        if isinstance(value, dict):
            return {key: public(item, place.below(key, value)) for key, item in value.items()}
        is_own = place.own and place.holds != "structure"
        if not isinstance(value, list):
            return mark(value) if is_own and isinstance(value, str) and not _PLAIN.fullmatch(value) else value
        if is_own and place.holds == "command" and all(isinstance(word, str) for word in value):
            return [word if word == shown else mark(word) for word, shown in zip(value, outline(value), strict=True)]
        return [public(item, place) for item in value]

    return public(document, given.Place()), {name: text for text, name in marks.items()}


def restored(value: Any, texts: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: restored(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [restored(item, texts) for item in value]
    return texts.get(value, value) if isinstance(value, str) else value
